"""Opening a result that is JSON, so that its text has real lines."""

from collections.abc import Iterator
from typing import Any

import msgspec

from skein_proxy.calls.agent import Result
from skein_proxy.calls.record import Status

_BODY = ("output", "stdout", "stderr", "result", "content")
_EXIT_CODE = ("exit_code", "exitCode", "returncode")
_LONGEST = 1 << 21  # characters. Parsed JSON can take a hundred times its size.


def parsed(text: str) -> Any:
    """Return the object or the list that the text is, or else None."""
    if len(text) > _LONGEST or not text.lstrip().startswith(("{", "[")):
        return None
    try:
        return msgspec.json.decode(text)
    except (msgspec.MsgspecError, RecursionError):
        return None


def open_envelope(value: Any) -> Result | None:
    """Open an object that has a text, and says how the call ended. Otherwise return None."""
    if not isinstance(value, dict):
        return None
    texts = [value[key] for key in _BODY if isinstance(value.get(key), str)]
    holders = [value, *(each for each in value.values() if isinstance(each, dict))]
    codes = [each[key] for each in holders for key in _EXIT_CODE if type(each.get(key)) is int]
    status = status_of(value)
    if not (texts and (codes or status is not Status.UNKNOWN)):
        return None
    body = "\n".join(filter(None, [*texts, *_lines("", value.get("error") or "")]))
    return Result(body, status, exit_code=codes[0] if codes else None)


def open_record(value: Any) -> Result:
    """Write any JSON as a line for each value.

    Only its top level says how the call ended, and not if that has an id, as a stored record does.
    """
    status = status_of(value) if isinstance(value, dict) and "id" not in value else Status.UNKNOWN
    return Result("\n".join(_lines("", value)), status)


def status_of(value: dict[str, Any]) -> Status:
    if value.get("error") or value.get("success") is False or value.get("isError") is True:
        return Status.FAILED
    return Status.OK if value.get("success") is True else Status.UNKNOWN


def _lines(key: str, value: Any) -> Iterator[str]:
    if isinstance(value, dict):
        for name, inner in value.items():
            yield from _lines(name, inner)
    elif isinstance(value, list):
        for inner in value:
            yield from _lines(key, inner)
    elif value is not None and value != "":
        text = value if isinstance(value, str) else msgspec.json.encode(value).decode()
        between = ":\n" if "\n" in text else ": "
        yield key + between + text if key else text
