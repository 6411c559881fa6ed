"""The way back to one client, which several sends may feed in turn."""

import contextlib
import secrets
from functools import partial

from aiohttp import hdrs, web
from multidict import CIMultiDict, CIMultiDictProxy

from skein_proxy.apis.base import COMMENT, Json, Stage
from skein_proxy.backends.visit import Visit
from skein_proxy.http import events, headers
from skein_proxy.http.cors import Grants, expose_ours
from skein_proxy.http.errors import Failure
from skein_proxy.http.heartbeat import Heartbeat
from skein_proxy.http.incoming import Generation
from skein_proxy.http.record import Record


class Outlet:
    """Until a stream has begun, any status can still be given. After that, errors are events."""

    def __init__(
        self,
        request: web.BaseRequest,
        asked: Generation,
        record: Record,
        visit: Visit,
        grants: Grants,
    ) -> None:
        self.request = request
        self._api = asked.route.api
        self._may_be_stored = self._api.may_be_stored and asked.legible.prompt.allows_storing
        self._record = record
        self._visit = visit
        self._grants = grants
        self.stream: web.StreamResponse | None = None  # set once its status has gone out
        self.heartbeat = Heartbeat(self._write_empty_event)
        self._stage = Stage.NEW
        self._reply_id = ""  # ours, if our own event was the stream's first

    def headers(self, of_backend: CIMultiDictProxy[str]) -> CIMultiDict[str]:
        """The backend's, with ours added."""
        passed = headers.without_coding(headers.for_client(of_backend))
        passed.pop(hdrs.CONTENT_LENGTH, None)
        passed[headers.REQUEST_ID] = self._record.id
        headers.add_ceiling(passed, self._visit.limits.ceiling)
        if self._record.report:
            passed[headers.TRIMMED] = str(self._record.report)
        expose_ours(passed)
        return passed

    async def begin_stream(self, of_backend: CIMultiDictProxy[str]) -> web.StreamResponse:
        if self.stream is None:
            self.stream = web.StreamResponse(headers=self.headers(of_backend))
            await self.stream.prepare(self.request)
        return self.stream

    async def write_output(self, whole: bytes) -> None:
        """Events of the reply itself, as opposed to comments and loading text."""
        assert self.stream is not None
        self._stage = Stage.ANSWERING
        self.heartbeat.postpone()
        if self._reply_id:
            whole = events.rewritten(
                whole, partial(self._api.as_continuing, reply_id=self._reply_id)
            )
        await self.stream.write(whole)

    async def end_with_error(self, error: Json, status: int) -> web.StreamResponse:
        assert self.stream is not None
        self.heartbeat.stop()
        await self.stream.write(self._api.error_event(error, status, self._record.client))
        return self.stream

    async def fail(self, failure: Failure) -> web.StreamResponse:
        """Raises it, if it can still be given as a status."""
        self._record.fail(failure.status, failure.code, failure.message)
        self._record.report, self._record.about_tools = None, failure.about_tools
        self.heartbeat.stop()
        if self.stream is None:
            raise failure
        return await self.end_with_error(failure.error, failure.status)

    async def _write_empty_event(self) -> None:
        """This begins the stream, if the backend has not done so."""
        granted = self._grants.of(self.request.headers.get(hdrs.ORIGIN, "")) or {}
        own = CIMultiDict({hdrs.CONTENT_TYPE: "text/event-stream", **granted})
        with contextlib.suppress(ConnectionError):
            await (await self.begin_stream(CIMultiDictProxy(own))).write(self._empty_event())

    def _empty_event(self) -> bytes:
        stage = self._stage
        if stage is Stage.NEW:
            if self._may_be_stored and self._visit.backend.stores_replies:
                return COMMENT  # an event would have to name the reply, and only the server can
            self._stage, self._reply_id = Stage.WAITING, secrets.token_hex(16)
        return self._api.empty_event(stage, self._visit.model.name, self._reply_id)
