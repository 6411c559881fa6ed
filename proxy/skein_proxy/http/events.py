"""Scanning a stream, in any API's framing. No I/O."""

from enum import Enum, auto

from skein_proxy.apis.base import Json
from skein_proxy.apis.framing import Framing, parse_object
from skein_proxy.backends import is_loading_text

LONGEST_EVENT = 32 << 20  # beyond this, bytes pass on without waiting for the event's end


class Aligner:
    """Turns writes of any size into runs of whole events, so that ours can go in between."""

    def __init__(self, framing: Framing) -> None:
        self._ends = framing.ends
        self.rest = bytearray()

    def feed(self, chunk: bytes) -> bytes:
        rest = self.rest
        if not rest and chunk.endswith(self._ends):
            return chunk
        searched = max(len(rest) - 3, 0)
        rest += chunk
        ends = [at + len(end) for end in self._ends if (at := rest.rfind(end, searched)) >= 0]
        cut = len(rest) if len(rest) > LONGEST_EVENT else max(ends, default=0)
        whole = bytes(rest[:cut])
        del rest[:cut]
        return whole


class Sign(Enum):
    KEEP_ALIVE = auto()
    LOADING = auto()
    OUTPUT = auto()


def read_error(payload: bytes) -> Json:
    """Return the fields of a JSON body or event, with those of its `error` object merged in."""
    body = parse_object(payload)
    error = body.get("error")
    return body | error if isinstance(error, dict) else body


def classify(framing: Framing, event: bytes) -> Sign | Json:
    """Return what kind of event this is, or the error's fields if it is an error."""
    payload = framing.payload(event)
    if not payload:
        is_bare = event.lstrip().startswith(b"{")  # a front end's error, after its loading text
        return read_error(event) or Sign.OUTPUT if is_bare else Sign.KEEP_ALIVE
    fields = read_error(payload)
    if fields.get("error") or framing.error.search(event):
        return fields
    return Sign.LOADING if is_loading_text(fields) else Sign.OUTPUT
