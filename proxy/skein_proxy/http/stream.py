"""Passing on a stream of events, once the model has begun to answer."""

from collections import deque

from skein_proxy.apis import usage
from skein_proxy.apis.base import Api, Json
from skein_proxy.http import errors, events
from skein_proxy.http.outlet import Outlet
from skein_proxy.http.relay import break_off
from skein_proxy.http.reply import Reply


class Stream:
    """`removed` tokens are added to the usage. `verbatim` adds nothing to a backend's own error."""

    def __init__(
        self, reply: Reply, outlet: Outlet, api: Api, removed: int, verbatim: bool
    ) -> None:
        self._reply = reply
        self._outlet = outlet
        self._api = api
        self._removed = removed
        self._verbatim = verbatim
        self._last: deque[bytes] = deque(maxlen=3)

    @property
    def is_complete(self) -> bool:
        return bool(self._api.last_event.search(b"".join(self._last)))

    def ends(self) -> list[Json]:
        """The first and the last events, which hold the usage."""
        return usage.objects_in_events(self._reply.body + b"".join(self._last))

    async def pass_on(self) -> bool:
        """Returns False if the backend broke off unexplained."""
        whole = self._reply.body
        while True:
            await self._write(whole)
            chunk = await self._reply.read_chunk()
            if not chunk:
                return await self._end(bytes(self._reply.aligner.rest))
            whole = self._reply.aligner.feed(chunk)

    async def _write(self, whole: bytes) -> None:
        assert self._outlet.stream is not None
        if whole:
            self._last.append(whole)
            await self._outlet.stream.write(usage.restate_events(self._api, whole, self._removed))

    async def _end(self, rest: bytes) -> bool:
        """A stream that stops short of its last event gets an error event, which clients notice."""
        ending, bare = b"".join(self._last) + rest, events.read_error(rest)
        explained = self._api.last_event.search(ending) or events.ERROR_EVENT.search(ending)
        if explained or (bare and self._verbatim):
            await self._write(rest)
            return True
        if bare:
            await self._write(rest + b"\n\n")
        await self._outlet.end_with_error(as_error(bare) if bare else errors.broken_reply().error)
        if self._reply.was_cut_off:
            break_off(self._outlet.request)
        return bool(bare)


def as_error(fields: Json) -> Json:
    """A backend's error as an object. The front ends give some of theirs as plain strings."""
    error = fields.get("error")
    return error if isinstance(error, dict) else {"message": str(error), "type": "api_error"}
