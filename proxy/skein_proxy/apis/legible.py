"""Reading a body that has half a character in it.

An agent that cuts a JavaScript string inside an emoji sends the half as an escape. Strict parsers,
ours among them, refuse that. Lenient servers read it as U+FFFD, and go on to cut the prompt.
"""

import re

_HIGH, _LOW = rb"\\ud[89ab]\w\w", rb"\\ud[c-f]\w\w"
_HALF = re.compile(rb"%b(?!%b)|%b(?<!%b%b)" % (_HIGH, _LOW, _LOW, _HIGH, _LOW), re.IGNORECASE)
_HIDDEN = b"\0\0"  # valid JSON never holds these bytes


def as_lenient_servers_read(body: bytes) -> bytes:
    """Return the body with each lone surrogate escape replaced by U+FFFD.

    Escaped backslashes are hidden during the search, so that every backslash left begins an escape.
    """
    if _HIDDEN in body or not (b"\\ud" in body or b"\\uD" in body):
        return body
    return _HALF.sub(rb"\\ufffd", body.replace(b"\\\\", _HIDDEN)).replace(_HIDDEN, b"\\\\")
