"""The way back to one client, which several sends may feed in turn."""

import contextlib
import secrets
from functools import partial

from aiohttp import hdrs, web
from multidict import CIMultiDict, CIMultiDictProxy

from skein_proxy.apis.base import Json, StreamState
from skein_proxy.backends.visit import Visit
from skein_proxy.http import headers
from skein_proxy.http.cors import Grants, expose_ours
from skein_proxy.http.errors import Failure
from skein_proxy.http.heartbeat import Heartbeat
from skein_proxy.http.incoming import Generation
from skein_proxy.http.record import Record

_MOST_UNREAD = 64 << 20  # bytes, which is over 200,000 events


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
        self._stage = StreamState.NEW
        self._reported = ""  # the last report that the client was given
        self._reply_id = ""  # ours, if our own event was the stream's first

    def headers(self, of_backend: CIMultiDictProxy[str]) -> CIMultiDict[str]:
        """The backend's, with ours added."""
        passed = headers.without_coding(headers.for_client(of_backend))
        passed.pop(hdrs.CONTENT_LENGTH, None)
        passed[headers.REQUEST_ID] = self._record.id
        headers.add_ceiling(passed, self._visit.limits.ceiling)
        if self._record.report:
            passed[headers.TRIMMED] = self._reported = str(self._record.report)
        expose_ours(passed)
        return passed

    async def begin_stream(self, of_backend: CIMultiDictProxy[str]) -> web.StreamResponse:
        if self.stream is None:
            self.stream = web.StreamResponse(headers=self.headers(of_backend))
            await self.stream.prepare(self.request)
        return self.stream

    async def write(self, whole: bytes, is_output: bool) -> None:
        """Comments are no output."""
        assert self.stream is not None
        if is_output:
            self._stage = StreamState.ANSWERING
            self.heartbeat.postpone()
        if self._reply_id:
            continuing = partial(self._api.as_continuing, reply_id=self._reply_id)
            whole = self._api.framing.rewritten(whole, continuing)
        await self.stream.write(whole)

    def with_report(self, last_events: bytes = b"") -> bytes:
        """With the report, if the headers lacked it. Some framings have no place but the end."""
        report = str(self._record.report or "")
        if report in ("", self._reported):
            return last_events
        noted = self._api.framing.with_note(last_events, headers.TRIMMED, report)
        self._reported = report if noted else self._reported
        return noted

    def take_all_that_comes(self) -> None:
        """Hold what a client does not read, so that we still see the backend's reply end."""
        if self.request.transport:
            self.request.transport.set_write_buffer_limits(_MOST_UNREAD)

    async def end_with_error(self, error: Json, status: int) -> web.StreamResponse:
        assert self.stream is not None
        self.heartbeat.stop()
        await self.stream.write(self._api.error_event(error, status, self._record.client))
        return self.stream

    async def fail(self, failure: Failure) -> web.StreamResponse:
        """Raises it, if it can still be given as a status."""
        self._record.fail(failure.status, failure.code, failure.message)
        self._record.about_tools = failure.about_tools
        self.heartbeat.stop()
        if self.stream is None:
            raise failure
        return await self.end_with_error(failure.error, failure.status)

    async def _write_empty_event(self) -> None:
        """This begins the stream, if the backend has not done so."""
        granted = self._grants.of(self.request.headers.get(hdrs.ORIGIN, "")) or {}
        own = CIMultiDict({hdrs.CONTENT_TYPE: self._api.framing.content_type, **granted})
        with contextlib.suppress(ConnectionError):
            await (await self.begin_stream(CIMultiDictProxy(own))).write(self._empty_event())

    def _empty_event(self) -> bytes:
        stage = self._stage
        if stage is StreamState.NEW:
            if self._may_be_stored and self._visit.backend.stores_replies:
                # An event would have to name the reply, and only the server can.
                return self._api.framing.comment("skein-proxy", "waiting")
            self._stage, self._reply_id = StreamState.WAITING, secrets.token_hex(16)
        return self._api.empty_event(stage, self._visit.model.name, self._reply_id)
