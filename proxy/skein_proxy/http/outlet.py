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
    """Writes to the client. An error is an HTTP status until a stream begins, and then an event."""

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
        self._may_be_stored = self._api.may_be_stored and asked.original.prompt.allows_storing
        self._record = record
        self._visit = visit
        self._grants = grants
        self.stream: web.StreamResponse | None = None  # set once its status has gone out
        self.heartbeat = Heartbeat(self._write_empty_event)
        self._stage = StreamState.NEW
        self._reported = ""  # the last report that the client was given
        self._reply_id = ""  # the id that we gave the reply, if our event began the stream
        self._first_output = b""

    def headers(self, of_backend: CIMultiDictProxy[str]) -> CIMultiDict[str]:
        """Return the backend's response headers, with ours added."""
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
        """Write whole events. `is_output` is False for comments, which do not delay a heartbeat."""
        assert self.stream is not None
        if is_output:
            self._stage = StreamState.ANSWERING
            self._first_output = self._first_output or whole
            self.heartbeat.postpone()
        if self._reply_id:
            continuing = partial(self._api.as_continuing, reply_id=self._reply_id)
            whole = self._api.framing.rewritten(whole, continuing)
        await self.stream.write(whole)

    def with_report(self, last_events: bytes = b"") -> bytes:
        """Return `last_events` with the trim's report added, unless the client has had it.

        A framing without comments can carry the report only in the stream's last event.
        """
        report = str(self._record.report or "")
        if report in ("", self._reported):
            return last_events
        noted = self._api.framing.with_note(last_events, headers.TRIMMED, report)
        self._reported = report if noted else self._reported
        return noted

    def take_all_that_comes(self) -> None:
        """Buffer what a client does not read, so that we still see the backend's reply end."""
        if self.request.transport:
            self.request.transport.set_write_buffer_limits(_MOST_UNREAD)

    async def end_with_error(self, error: Json, status: int) -> web.StreamResponse:
        assert self.stream is not None
        self.heartbeat.stop()
        await self.stream.write(self._api.error_event(error, status, self._record.client))
        return self.stream

    async def fail(self, failure: Failure) -> web.StreamResponse:
        """Record the failure and raise it, or send it as an event if the stream has begun."""
        self._record.fail(failure.status, failure.code, failure.message)
        self._record.private = failure.private
        self.heartbeat.stop()
        if self.stream is None:
            raise failure
        return await self.end_with_error(failure.error, failure.status)

    async def _write_empty_event(self) -> None:
        """Write an event that keeps the client waiting, and begin the stream if need be."""
        granted = self._grants.of(self.request.headers.get(hdrs.ORIGIN, "")) or {}
        own = CIMultiDict({hdrs.CONTENT_TYPE: self._api.framing.content_type, **granted})
        with contextlib.suppress(ConnectionError):
            await (await self.begin_stream(CIMultiDictProxy(own))).write(self._empty_event())

    def _empty_event(self) -> bytes:
        stage = self._stage
        if stage is StreamState.NEW:
            if self._may_be_stored and self._visit.backend.stores_replies:
                # An event would have to name the reply, and only the server can.
                return self._api.empty_comment()
            self._stage, self._reply_id = (
                StreamState.WAITING,
                self._api.id_prefix + secrets.token_hex(16),
            )
        return self._api.empty_event(
            stage, self._visit.model.name, self._reply_id or self._theirs()
        )

    def _theirs(self) -> str:
        """Return the id that the server gave the reply."""
        events = self._api.framing.objects(self._first_output)
        return next((str(event["id"]) for event in events if event.get("id")), "")
