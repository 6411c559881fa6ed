"""How a stream is split into events. Every API but Ollama's own uses server-sent events."""

import re
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any

import msgspec

Json = dict[str, Any]
Change = Callable[[Json], Json | None]  # returns an event's new object, or None to leave it alone

_object = msgspec.json.Decoder(Json)


def parse_object(payload: bytes) -> Json:
    """Return the JSON object in `payload`, or an empty dict if it holds anything else."""
    try:
        return _object.decode(payload)
    except (ValueError, RecursionError):
        return {}


class Framing(ABC):
    content_type: str
    ends: tuple[bytes, ...]  # the byte sequences that end an event
    mark: bytes  # occurs once in each event, and not in a comment
    error: re.Pattern[bytes]  # finds the start of an error event

    @abstractmethod
    def split(self, events: bytes) -> list[bytes]:
        """Return the events, each with its terminator. The last may be unterminated."""

    @abstractmethod
    def payload(self, event: bytes) -> bytes:
        """Return the data that an event carries, which is empty for a comment."""

    @abstractmethod
    def rewritten(self, events: bytes, change: Change) -> bytes: ...

    @abstractmethod
    def comment(self, name: str, text: str) -> bytes:
        """Return a comment for the stream, or no bytes if this framing has no comments."""

    def with_note(self, last_events: bytes, name: str, text: str) -> bytes:
        """Return a stream's last events with a note added, in place of a header that is late."""
        return last_events + self.comment(name, text)

    def objects(self, events: bytes) -> list[Json]:
        return list(filter(None, map(parse_object, map(self.payload, self.split(events)))))

    def lacks_only_its_end(self, event: bytes) -> bool:
        return bool(parse_object(self.payload(event)))


class ServerSentEvents(Framing):
    content_type = "text/event-stream"
    ends = (b"\n\n", b"\r\n\r\n", b"\r\r")
    mark = b"data:"
    error = re.compile(
        rb"^(?:error:|event: ?(?:error|response\.failed)"
        rb'|data: ?\{\s*(?:"error"|"type": ?"response\.failed"))',
        re.MULTILINE,
    )
    _EVENT = re.compile(rb".*?(?:\n\n|\r\n\r\n|\r\r)|.+", re.DOTALL)
    _DATA = re.compile(rb"^(?:(event: ?)[^\r\n]*(\r?\n))?(data: ?)([^\r\n]*)", re.MULTILINE)

    def split(self, events: bytes) -> list[bytes]:
        return self._EVENT.findall(events)

    def payload(self, event: bytes) -> bytes:
        lines = (line.partition(b":") for line in event.splitlines())
        return b"\n".join(value for name, _, value in lines if name in (b"data", b"error"))

    def rewritten(self, events: bytes, change: Change) -> bytes:
        def anew(lines: re.Match[bytes]) -> bytes:
            new = change(parse_object(lines[4]))
            if new is None:
                return lines[0]
            name = lines[0][: lines.start(3) - lines.start()]
            if name and str(kind := new.get("type")).isprintable() and kind:
                name = lines[1] + str(kind).encode() + lines[2]
            return name + lines[3] + msgspec.json.encode(new)

        return self._DATA.sub(anew, events)

    def comment(self, name: str, text: str) -> bytes:
        return f": {name}: {text}\n\n".encode()

    def lacks_only_its_end(self, event: bytes) -> bool:
        return self.payload(event).strip() in (b"", b"[DONE]") or super().lacks_only_its_end(event)


def named_event(event: Json) -> bytes:
    """A server-sent event that is named after its type."""
    return b"event: %b\ndata: %b\n\n" % (event["type"].encode(), msgspec.json.encode(event))
