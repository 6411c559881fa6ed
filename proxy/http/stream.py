"""The event stream to one client, which may be fed by several sends in turn."""

import asyncio
from collections import deque
from collections.abc import Awaitable, Callable, Mapping

import aiohttp
from aiohttp import web

from proxy.apis import usage
from proxy.apis.base import Api, Json
from proxy.backend import contract
from proxy.http import errors, events
from proxy.http.events import Aligner, Sign
from proxy.http.relay import break_off

# How long the status waits for the first real event. Until then a refusal can still be retried, or
# answered with a 400, as though no stream had begun.
HOLD_SECONDS = 0.5
_MOST_HELD = 1000  # events


class Stream:
    def __init__(self, request: web.BaseRequest, api: Api) -> None:
        self._request = request
        self._api = api
        self.response: web.StreamResponse | None = None  # set once the status has gone out
        self.broke = False
        self._aligner = Aligner()
        self._held = b""
        self._cut_off = False

    async def start(
        self,
        reply: aiohttp.ClientResponse,
        headers: Callable[[], Mapping[str, str]],
        will_retry: Callable[[Json, bool], Awaitable[bool]],
    ) -> bool:
        """Read up to the model's first output or an error. False if that error is to be retried.

        `will_retry` is given the error, and whether loading text came before it.
        """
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
                fresh = events.split(self._aligner.feed(chunk) if chunk else bytes(self._aligner.rest))
                for number, event in enumerate(fresh):
                    sign = events.classify(event)
                    if isinstance(sign, dict) and await will_retry(sign, loading):
                        return False
                    if sign not in (Sign.KEEP_ALIVE, Sign.LOADING):
                        self._held = b"".join(held + fresh[number:] if chunk else held)
                        return True
                    loading = loading or sign is Sign.LOADING
                    held += [event] if chunk else []
                if not chunk:
                    self._held = b"".join(held)
                    return True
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

    async def finish(self, reply: aiohttp.ClientResponse, removed: int) -> bytes:
        """Relay the rest, adding `removed` tokens to the usage. Returns the first and last events."""
        assert self.response is not None
        api, write, feed = self._api, self.response.write, self._aligner.feed
        first = whole = self._held
        last: deque[bytes] = deque(maxlen=3)
        while True:
            if whole:
                last.append(whole)
                await write(usage.restate_events(api, whole, removed) if removed and b'"usage"' in whole else whole)
            if self._cut_off or not (chunk := await self._read(reply)):
                break
            whole = feed(chunk)
        tail = b"".join(last)
        await self._end(tail, bytes(self._aligner.rest), removed)
        return first + tail

    async def fail(self, error: Json) -> None:
        assert self.response is not None
        self.broke = True
        await self.response.write(self._api.error_event(error))

    async def _end(self, tail: bytes, rest: bytes, removed: int) -> None:
        """A stream that stops short of its last event gets an error event, which clients do notice."""
        assert self.response is not None
        if self._api.last_event.search(tail + rest) or events.ERROR_EVENT.search(tail + rest):
            if rest:
                await self.response.write(usage.restate_events(self._api, rest, removed) if removed else rest)
            return
        bare = contract.read_error(rest)
        if bare:
            await self.response.write(rest + b"\n\n")
        await self.fail(as_error(bare) if bare else errors.broken_reply().error)
        if self._cut_off:
            break_off(self._request)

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
