"""Replacing half of a surrogate pair with U+FFFD.

An agent that cuts a JavaScript string inside an emoji sends the half as an escape. Strict parsers
refuse that, ours and some servers' among them.
"""

import re

from skein_proxy.apis.mending.patient import Patient

_HIGH, _LOW = rb"\\ud[89ab]\w\w", rb"\\ud[c-f]\w\w"
_HALF = re.compile(rb"%b(?!%b)|%b(?<!%b%b)" % (_HIGH, _LOW, _LOW, _HIGH, _LOW), re.IGNORECASE)
_HIDDEN = b"\0\0"  # valid JSON never holds these bytes


def replace_surrogates(patient: Patient) -> int:
    if not patient.has_surrogates:
        return 0
    patient.body, count = without_surrogates(patient.body)
    return count


def without_surrogates(json: bytes) -> tuple[bytes, int]:
    """Return the JSON text with each lone surrogate escape replaced, and how many there were.

    Escaped backslashes are hidden during the search, so that every backslash left begins an escape.
    """
    if _HIDDEN in json or not (b"\\ud" in json or b"\\uD" in json):
        return json, 0
    replaced, count = _HALF.subn(rb"\\ufffd", json.replace(b"\\\\", _HIDDEN))
    return replaced.replace(_HIDDEN, b"\\\\"), count
