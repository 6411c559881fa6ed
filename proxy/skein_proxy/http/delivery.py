"""Passing on the reply that the client is to get."""

from functools import partial

import msgspec
from aiohttp import web

from skein_proxy.apis import usage
from skein_proxy.apis.base import Json
from skein_proxy.backends.caller import KEY_REFUSED
from skein_proxy.backends.protocol import ErrorReply, PoolFull
from skein_proxy.backends.visit import Visit
from skein_proxy.fit.request import Attempt
from skein_proxy.http import errors
from skein_proxy.http.attempts import Attempts
from skein_proxy.http.incoming import Generation
from skein_proxy.http.outlet import Outlet
from skein_proxy.http.record import Record
from skein_proxy.http.relay import relay
from skein_proxy.http.reply import Reply
from skein_proxy.http.stream import Stream, as_error


class Delivery:
    """Passes the final reply on. With `restate`, its usage includes the trimmed tokens."""

    def __init__(
        self,
        asked: Generation,
        visit: Visit,
        attempts: Attempts,
        outlet: Outlet,
        record: Record,
        restate: bool,
    ) -> None:
        self._api = asked.route.api
        self._verbatim = asked.hands_off
        self._visit = visit
        self._attempts = attempts
        self._endings = attempts.endings
        self._outlet = outlet
        self._record = record
        self._restate = restate

    async def pass_on(self, attempt: Attempt, reply: Reply) -> web.StreamResponse:
        if not reply.is_stream:
            self._outlet.heartbeat.stop()
        if reply.status != 200 or (self._outlet.stream is not None and not reply.is_stream):
            return await self._pass_error(reply)
        if not reply.error:
            self._record.answering(reply.is_stream)
            self._attempts.accepted(attempt)
        await self._look_up_for_header(reply)
        if reply.is_stream:
            return await self._pass_stream(attempt, reply)
        if reply.ending is None:
            passed = self._outlet.headers(reply.headers)
            return await relay(self._outlet.request, reply.response, passed)
        if reply.error:
            self._record.fail(500, "backend_error")
        else:
            await self._attempts.answered(attempt, reply.ending)
        changed = None if self._verbatim else self._changed(attempt, reply.parsed)
        body = msgspec.json.encode(changed) if changed else reply.body
        return web.Response(body=body, headers=self._outlet.headers(reply.headers))

    async def _pass_error(self, reply: Reply) -> web.StreamResponse:
        if reply.status in KEY_REFUSED:
            self._record.forget_counts()  # a client that the backend refuses gets none
        if self._outlet.stream is None:
            passed = self._outlet.headers(reply.headers)
            return web.Response(status=reply.status, body=reply.body, headers=passed)
        self._record.fail(max(reply.status, 400), "backend_error")
        said = reply.error and reply.error.error
        error = as_error(said or {"error": f"The backend answered {reply.status}."})
        return await self._outlet.end_with_error(error, self._record.status)

    async def _pass_stream(self, attempt: Attempt, reply: Reply) -> web.StreamResponse:
        record, outlet = self._record, self._outlet
        response = await outlet.begin_stream(reply.headers)

        async def on_end(events: list[Json]) -> None:
            record.status = response.status
            await self._attempts.answered(attempt, self._endings.read(events))

        if self._visit.pool.is_shared:
            outlet.take_all_that_comes()
        if comment := outlet.with_report():
            await response.write(comment)
        change = None if self._verbatim else partial(self._changed, attempt)
        stream = Stream(reply, outlet, self._api, change, self._endings.saw, on_end)
        await stream.pass_on(record)
        if comment := outlet.with_report():
            await response.write(comment)
        if stream.error:
            self._failed_in_stream(ErrorReply(stream.error, reply.status, reply.headers))
        elif not stream.is_complete:
            broken = errors.broken_reply()
            record.fail(broken.status, broken.code)
            self._visit.catalog.lost_backend()
        return response

    async def _look_up_for_header(self, reply: Reply) -> None:
        """Look the window up for the ceiling header, now that the model is known to be running."""
        ceiling = self._visit.limits.ceiling
        # Behind a front end a look-up may queue until a stream ends, so ask only if need be.
        can_wait = ceiling and ceiling.verified and not reply.is_whole
        if not can_wait and self._visit.look_again():
            await self._visit.hold()

    def _failed_in_stream(self, error: ErrorReply) -> None:
        if isinstance(self._visit.read_setback(error), PoolFull):
            self._attempts.outgrew_pool()
            self._record.fail(500, "pool_full")
        else:
            self._record.fail(500, "backend_error")

    def _changed(self, attempt: Attempt, reply: Json) -> Json | None:
        """Return the reply as the client should get it, or None if it needs no change.

        It is marked if it was cut off, and its usage is the untrimmed size, so that agents compact.
        """
        report, marked = self._record.report, self._endings.marked(reply)
        removed = report.removed - attempt.beyond_compacting if report and self._restate else 0
        return usage.restated(self._api, marked or reply, max(removed, 0)) or marked
