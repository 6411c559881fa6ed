"""Passing on a stream of events, once the model has begun to answer."""

from collections import deque

from skein_proxy.apis import usage
from skein_proxy.apis.base import Api, Json
from skein_proxy.http import errors, events
from skein_proxy.http.ending import Endings
from skein_proxy.http.outlet import Outlet
from skein_proxy.http.relay import break_off
from skein_proxy.http.reply import Reply
from skein_proxy.http.turn import Turn


class Stream:
    """`removed` tokens are added to the usage. Without `endings`, it all goes as it came."""

    def __init__(
        self, reply: Reply, outlet: Outlet, api: Api, removed: int, endings: Endings | None
    ) -> None:
        self._reply = reply
        self._outlet = outlet
        self._api = api
        self._removed = removed
        self._endings = endings
        self._last: deque[bytes] = deque(maxlen=3)
        self.error: Json | None = None  # the backend's own, if the stream ended in one

    @property
    def is_complete(self) -> bool:
        return not self.error and bool(self._api.last_event.search(b"".join(self._last)))

    def ends(self) -> list[Json]:
        """The first and the last events, which hold the usage."""
        return usage.objects_in_events(self._reply.body + b"".join(self._last))

    async def pass_on(self, turn: Turn) -> None:
        whole = self._reply.body
        while True:
            turn.written += whole.count(b"data:")  # an event is about a token
            await self._write(whole)
            chunk = await self._reply.read_chunk()
            if not chunk:
                break
            whole = self._reply.aligner.feed(chunk)
        await self._end(bytes(self._reply.aligner.rest))

    async def _write(self, whole: bytes) -> None:
        assert self._outlet.stream is not None
        if whole:
            self._last.append(whole)
            if self._endings and b'"usage"' in whole:
                marked = self._endings.mark_events(whole)
                whole = usage.restate_events(self._api, marked, self._removed)
            is_comment = whole.startswith(b":") and b"data:" not in whole
            await (self._outlet.stream.write if is_comment else self._outlet.write_output)(whole)

    async def _end(self, rest: bytes) -> None:
        """A stream that stops short of its last event gets an error event, which clients notice."""
        self._outlet.heartbeat.stop()
        bare = events.read_error(rest)
        if not (bare or events.lacks_only_its_end(rest)):
            rest = b""  # half an event would garble ours
        ending = b"".join(self._last) + rest
        failed = events.ERROR_EVENT.search(ending)
        sign = events.classify(events.split(ending[failed.start() :])[0]) if failed else bare
        self.error = sign if sign and isinstance(sign, dict) else None
        if failed or self._api.last_event.search(ending) or (bare and not self._endings):
            await self._write(rest)
            return
        if bare:
            await self._write(rest + b"\n\n")
        broken = errors.broken_reply()
        await self._outlet.end_with_error(as_error(bare) if bare else broken.error, broken.status)
        if self._reply.was_cut_off:
            break_off(self._outlet.request)


def as_error(fields: Json) -> Json:
    """A backend's error as an object. The front ends give some of theirs as plain strings."""
    error = fields.get("error")
    return error if isinstance(error, dict) else {"message": str(error), "type": "api_error"}
