"""Passing a generation's reply to the client, whole or streamed, with our headers and usage."""

from functools import partial
from typing import Protocol

import aiohttp
from aiohttp import hdrs, web
from multidict import CIMultiDict

from skein_proxy.apis import usage
from skein_proxy.apis.base import Api, Json
from skein_proxy.backend import contract
from skein_proxy.backend.contract import Setback
from skein_proxy.http import errors, headers
from skein_proxy.http.errors import Failure
from skein_proxy.http.relay import relay
from skein_proxy.http.stream import Stream, as_error
from skein_proxy.status.activity import Record
from skein_proxy.window.limits import Limits


class Listener(Protocol):
    async def on_error(
        self, reply: aiohttp.ClientResponse, error: Json, after_loading: bool
    ) -> Setback | None:
        """An error before any output. A setback means a new send; None, that the client gets the error."""

    async def on_output(self, streaming: bool) -> None:
        """The model has begun to answer. The headers have not gone out yet, unless loading text came first."""

    def on_end(self, reply: bytes) -> None:
        """`reply` is the whole body, or a stream's first and last events."""

    def on_break(self) -> None: ...


class Delivery:
    """`restate` adds a trim's tokens back to the usage. `verbatim` adds nothing to a backend's own error."""

    def __init__(
        self,
        request: web.BaseRequest,
        api: Api,
        record: Record,
        limits: Limits,
        restate: bool,
        verbatim: bool,
    ) -> None:
        self._request = request
        self._api = api
        self._record = record
        self._limits = limits
        self._restate = restate
        self._verbatim = verbatim
        self._stream: Stream | None = None

    async def pass_on(
        self, reply: aiohttp.ClientResponse, listener: Listener
    ) -> web.StreamResponse | Setback:
        answered, begun = reply.status == 200, self._begun_stream
        if answered and reply.headers.get(hdrs.CONTENT_TYPE, "").startswith("text/event-stream"):
            return await self._pass_stream(reply, listener)
        if answered and hdrs.CONTENT_LENGTH not in reply.headers and not (self._removed or begun):
            await listener.on_output(streaming=True)
            return await relay(self._request, reply, self._headers(reply))
        try:
            body = await reply.read()
        except aiohttp.ClientError:
            listener.on_break()
            raise errors.broken_reply() from None
        error = {} if answered else contract.read_error(body)
        if not answered and (setback := await listener.on_error(reply, error, after_loading=False)):
            return setback
        if begun:
            return await begun.fail(
                as_error(error or {"error": f"The backend answered {reply.status}."})
            )
        if answered:
            await listener.on_output(streaming=False)
            listener.on_end(body)
            body = usage.restate_body(self._api, body, self._removed) if self._removed else body
        return web.Response(status=reply.status, body=body, headers=self._headers(reply))

    async def fail(self, failure: Failure) -> web.StreamResponse:
        self._record.failure, self._record.report = failure.code, None
        if begun := self._begun_stream:
            return await begun.fail(failure.error)
        response = failure.response(self._api)
        headers.add_ceiling(response.headers, self._limits.ceiling)
        return response

    async def _pass_stream(
        self, reply: aiohttp.ClientResponse, listener: Listener
    ) -> web.StreamResponse | Setback:
        record, begun = self._record, self._begun_stream
        stream = self._stream = self._stream or Stream(self._request, self._api, self._verbatim)
        if setback := await stream.start(
            reply, partial(self._headers, reply), partial(listener.on_error, reply)
        ):
            return setback
        await listener.on_output(streaming=True)
        response = await stream.commit(self._headers(reply))
        if begun and record.report:
            await response.write(f": {headers.TRIMMED}: {record.report}\n\n".encode())
        try:
            if not await stream.finish(reply, self._removed):
                record.failure = errors.broken_reply().code
                listener.on_break()
        finally:
            # Some clients hang up at the last event, before the backend has closed its reply.
            if stream.is_complete:
                record.status = response.status
                listener.on_end(stream.ends)
        return response

    @property
    def _begun_stream(self) -> Stream | None:
        return self._stream if self._stream and self._stream.response is not None else None

    @property
    def _removed(self) -> int:
        """The tokens to add to the reply's usage, so that the agent sees its true size and can compact."""
        return self._record.report.removed if self._record.report and self._restate else 0

    def _headers(self, reply: aiohttp.ClientResponse) -> CIMultiDict[str]:
        passed = headers.without_coding(headers.for_client(reply.headers))
        passed.pop(hdrs.CONTENT_LENGTH, None)
        passed[headers.REQUEST_ID] = self._record.id
        headers.add_ceiling(passed, self._limits.ceiling)
        if self._record.report:
            passed[headers.TRIMMED] = str(self._record.report)
        return passed
