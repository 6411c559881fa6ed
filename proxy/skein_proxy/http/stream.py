"""Passing on a stream of events, once the model has begun to answer."""

from collections import deque
from collections.abc import Awaitable, Callable

from skein_proxy.apis.base import Api, Json
from skein_proxy.apis.framing import Change
from skein_proxy.http import errors, events
from skein_proxy.http.outlet import Outlet
from skein_proxy.http.record import Record
from skein_proxy.http.relay import break_off
from skein_proxy.http.reply import Reply


class Stream:
    """Relays one stream. `change` is applied to events with usage; if None, all goes as it came.

    `on_output` sees every event. `on_end` is given the first and the last events of a complete
    stream. If the last event has usage, `on_end` is called before that is written, so that a report
    can still go into it.
    """

    def __init__(
        self,
        reply: Reply,
        outlet: Outlet,
        api: Api,
        change: Change | None,
        on_output: Callable[[bytes], None],
        on_end: Callable[[list[Json]], Awaitable[None]],
    ) -> None:
        self._reply = reply
        self._outlet = outlet
        self._api = api
        self._framing = api.framing
        self._change = change
        self._on_output = on_output
        self._on_end = on_end
        self._last: deque[bytes] = deque(maxlen=3)
        self._has_closed = False  # properly, and not by a broken connection
        self.is_complete = False
        self.error: Json | None = None  # the backend's own, if the stream ended in one

    async def pass_on(self, record: Record) -> None:
        whole = self._reply.body
        try:
            while True:
                record.written += (count := whole.count(self._framing.mark))  # about a token each
                await self._write(whole, is_output=bool(count))
                chunk = await self._reply.read_chunk()
                if not chunk:
                    break
                whole = self._reply.aligner.feed(chunk)
            await self._end(bytes(self._reply.aligner.rest))
        finally:
            # Some clients hang up at the last event, before the backend has closed its reply.
            await self._note_end()

    async def _write(self, whole: bytes, is_output: bool = True) -> None:
        if not whole:
            return
        self._last.append(whole)
        self._on_output(whole)
        if self._change and self._api.usage_mark in whole:
            await self._note_end()
            whole = self._framing.rewritten(whole, self._change)
            whole = self._outlet.with_report(whole) if self.is_complete else whole
        await self._outlet.write(whole, is_output)

    async def _note_end(self) -> None:
        ending = b"".join(self._last)
        if self.is_complete or self._framing.error.search(ending):
            return
        if self._ends_reply(ending):
            self.is_complete = True
            self._outlet.heartbeat.stop()
            await self._on_end(self._framing.objects(self._reply.body + ending))

    def _ends_reply(self, ending: bytes) -> bool:
        api = self._api
        return bool(
            api.last_event.search(ending) or (self._has_closed and api.finish.search(ending))
        )

    async def _end(self, rest: bytes) -> None:
        """Finish the stream. If its last event is missing, add an error, so that clients notice."""
        framing = self._framing
        self._outlet.heartbeat.stop()
        bare = {} if framing.payload(rest) else events.read_error(rest)
        if not (bare or framing.lacks_only_its_end(rest)):
            rest = b""  # half an event would garble ours
        self._has_closed = not (bare or self._reply.was_cut_off)
        ending = b"".join(self._last) + rest
        failed = framing.error.search(ending)
        sign = (
            events.classify(framing, framing.split(ending[failed.start() :])[0]) if failed else bare
        )
        self.error = sign if sign and isinstance(sign, dict) else None
        if failed or self._ends_reply(ending) or (bare and not self._change):
            await self._write(rest)
            return
        if bare:
            await self._write(rest + framing.ends[0])
        broken = errors.broken_reply()
        await self._outlet.end_with_error(as_error(bare) if bare else broken.error, broken.status)
        if self._reply.was_cut_off:
            break_off(self._outlet.request)


def as_error(fields: Json) -> Json:
    """A backend's error as an object. Some servers give theirs as plain strings, or flat."""
    error = fields.get("error")
    if isinstance(error, dict):
        return error
    message = fields.get("message") or error or fields.get("detail") or fields
    return {"message": str(message), "type": "api_error"}
