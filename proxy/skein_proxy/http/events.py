"""Scanning a stream of server-sent events. No I/O."""

import re
from collections.abc import Callable
from enum import Enum, auto

from skein_proxy.apis.base import Json, named_event
from skein_proxy.apis.usage import objects_in_events, parse_object
from skein_proxy.backends import is_loading_text

LONGEST_EVENT = 32 << 20  # beyond this, bytes pass on without waiting for the event's end

_ENDS = (b"\n\n", b"\r\n\r\n", b"\r\r")
_EVENT = re.compile(rb".*?(?:\n\n|\r\n\r\n|\r\r)|.+", re.DOTALL)
_ERROR_NAME = rb"error:|event: ?(?:error|response\.failed)"
_ERROR_DATA = rb'data: ?\{\s*(?:"error"|"type": ?"response\.failed")'
ERROR_EVENT = re.compile(rb"^(?:%b|%b)" % (_ERROR_NAME, _ERROR_DATA), re.MULTILINE)


class Aligner:
    """Turns writes of any size into runs of whole events, so that ours can go in between."""

    def __init__(self) -> None:
        self.rest = bytearray()

    def feed(self, chunk: bytes) -> bytes:
        rest = self.rest
        if not rest and chunk.endswith(_ENDS):
            return chunk
        searched = max(len(rest) - 3, 0)
        rest += chunk
        ends = [at + len(end) for end in _ENDS if (at := rest.rfind(end, searched)) >= 0]
        cut = len(rest) if len(rest) > LONGEST_EVENT else max(ends, default=0)
        whole = bytes(rest[:cut])
        del rest[:cut]
        return whole


class Sign(Enum):
    KEEP_ALIVE = auto()
    LOADING = auto()
    OUTPUT = auto()


def split(events: bytes) -> list[bytes]:
    return _EVENT.findall(events)


def rewritten(events: bytes, change: Callable[[Json], Json | None]) -> bytes:
    """Named events, of which those that `change` returns an object for are replaced."""

    def one(event: bytes) -> bytes:
        new = next(filter(None, map(change, objects_in_events(event))), None)
        return named_event(new) if new and isinstance(new.get("type"), str) else event

    return b"".join(map(one, split(events)))


def read_error(payload: bytes) -> Json:
    """The error object in a JSON body or event, over any fields beside it."""
    body = parse_object(payload)
    error = body.get("error")
    return body | error if isinstance(error, dict) else body


def lacks_only_its_end(event: bytes) -> bool:
    """Whether what a stream ended with is a whole event, but for the blank line after it."""
    data = event.rstrip().rpartition(b"\n")[2].partition(b":")[2].strip()
    return not data or data == b"[DONE]" or event.startswith(b":") or bool(parse_object(data))


def classify(event: bytes) -> Sign | Json:
    """What an event from the start of a stream shows; for an error, its fields."""
    if event.lstrip().startswith(b"{"):
        return read_error(event) or Sign.OUTPUT  # a front end's error, after its loading text
    lines = [line.partition(b":") for line in event.splitlines()]
    payload = b"\n".join(value for name, _, value in lines if name in (b"data", b"error"))
    if not payload:
        return Sign.KEEP_ALIVE
    fields = read_error(payload)
    if fields.get("error") or ERROR_EVENT.search(event):
        return fields
    return Sign.LOADING if is_loading_text(fields) else Sign.OUTPUT
