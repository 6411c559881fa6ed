"""The event stream to one client, which may be fed by several sends in turn."""

import asyncio
from collections import deque
from collections.abc import Awaitable, Callable, Mapping

import aiohttp
from aiohttp import web

from skein_proxy.apis import usage
from skein_proxy.apis.base import Api, Json
from skein_proxy.backend import contract
from skein_proxy.http import errors, events
from skein_proxy.http.events import Aligner, Sign
from skein_proxy.http.relay import break_off

# How long the status waits for the first real event. Until then a refusal can still be retried, or
# answered with a 400, as though no stream had begun.
HOLD_SECONDS = 0.5
_MOST_HELD = 1000  # events


class Stream:
    def __init__(self, request: web.BaseRequest, api: Api, verbatim: bool) -> None:
        self._request = request
        self._api = api
        self._verbatim = verbatim
        self.response: web.StreamResponse | None = None  # set once the status has gone out
        self._aligner = Aligner()
        self._first = b""
        self._last: deque[bytes] = deque(maxlen=3)
        self._cut_off = False

    @property
    def ends(self) -> bytes:
        """The first and last events, which hold the usage."""
        return self._first + b"".join(self._last)

    @property
    def is_complete(self) -> bool:
        return bool(self._api.last_event.search(b"".join(self._last)))

    async def start(
        self,
        reply: aiohttp.ClientResponse,
        headers: Callable[[], Mapping[str, str]],
        on_error: Callable[[Json, bool], Awaitable[contract.Setback | None]],
    ) -> contract.Setback | None:
        """Read up to the model's first output, or up to an error, which `on_error` may take for a setback."""
        self._aligner, self._cut_off = Aligner(), False
        held: list[bytes] = []
        loading = False
        deadline = asyncio.get_running_loop().time() + HOLD_SECONDS
        while True:
            try:
                async with asyncio.timeout_at(deadline if self.response is None else None):
                    chunk = await self._read(reply)
            except TimeoutError:
                await self.commit(headers())
            else:
                fresh = events.split(
                    self._aligner.feed(chunk) if chunk else bytes(self._aligner.rest)
                )
                for number, event in enumerate(fresh):
                    sign = events.classify(event)
                    if isinstance(sign, dict) and (setback := await on_error(sign, loading)):
                        return setback
                    if sign not in (Sign.KEEP_ALIVE, Sign.LOADING):
                        self._first = b"".join(held + fresh[number:] if chunk else held)
                        return None
                    loading = loading or sign is Sign.LOADING
                    held += [event] if chunk else []
                if not chunk:
                    self._first = b"".join(held)
                    return None
            if len(held) > _MOST_HELD:
                await self.commit(headers())
            if self.response is not None and held:
                await self.response.write(b"".join(held))
                held.clear()

    async def commit(self, headers: Mapping[str, str]) -> web.StreamResponse:
        if self.response is None:
            self.response = web.StreamResponse(headers=headers)
            await self.response.prepare(self._request)
        return self.response

    async def finish(self, reply: aiohttp.ClientResponse, removed: int) -> bool:
        """Relay the rest, adding `removed` tokens to the usage. False if the backend broke off unexplained."""
        assert self.response is not None
        api, write, feed, keep = (
            self._api,
            self.response.write,
            self._aligner.feed,
            self._last.append,
        )
        whole = self._first
        while True:
            if whole:
                keep(whole)
                await write(
                    usage.restate_events(api, whole, removed)
                    if removed and b'"usage"' in whole
                    else whole
                )
            if self._cut_off or not (chunk := await self._read(reply)):
                return await self._end(bytes(self._aligner.rest), removed)
            whole = feed(chunk)

    async def fail(self, error: Json) -> web.StreamResponse:
        assert self.response is not None
        await self.response.write(self._api.error_event(error))
        return self.response

    async def _end(self, rest: bytes, removed: int) -> bool:
        """A stream that stops short of its last event gets an error event, which clients do notice."""
        assert self.response is not None
        if rest:
            self._last.append(rest)
        bare = contract.read_error(rest) if rest else None
        if (
            self.is_complete
            or events.ERROR_EVENT.search(b"".join(self._last))
            or (bare and self._verbatim)
        ):
            if rest:
                await self.response.write(
                    usage.restate_events(self._api, rest, removed) if removed else rest
                )
            return True
        if bare:
            await self.response.write(rest + b"\n\n")
        await self.fail(as_error(bare) if bare else errors.broken_reply().error)
        if self._cut_off:
            break_off(self._request)
        return bool(bare)

    async def _read(self, reply: aiohttp.ClientResponse) -> bytes:
        try:
            return await reply.content.readany()
        except aiohttp.ClientError:
            self._cut_off = True
            return b""


def as_error(fields: Json) -> Json:
    """A backend's error as an object. The front ends give some of theirs as plain strings."""
    error = fields.get("error")
    return error if isinstance(error, dict) else {"message": str(error), "type": "api_error"}
