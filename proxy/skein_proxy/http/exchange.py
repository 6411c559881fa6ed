"""One generation request: send it, and after a setback change it and send it again."""

from functools import partial

import msgspec
from aiohttp import ClientError, ClientResponse, hdrs, web

from skein_proxy.apis.base import ConversationApi, Unreadable
from skein_proxy.apis.legible import as_lenient_servers_read
from skein_proxy.apis.prompt import Prompt, peek
from skein_proxy.apis.repair import repair
from skein_proxy.backends.caller import CallFailed
from skein_proxy.backends.client import credentials_in
from skein_proxy.backends.protocol import CannotLoad, PoolFull, Refusal
from skein_proxy.backends.readiness import wait_for_window
from skein_proxy.backends.visit import Visit
from skein_proxy.fit.audit import audit
from skein_proxy.fit.crowding import crowding
from skein_proxy.fit.fitter import Fitter
from skein_proxy.fit.request import Attempt, Request
from skein_proxy.http import errors, headers, incoming
from skein_proxy.http.delivery import Delivery
from skein_proxy.http.ending import Endings
from skein_proxy.http.errors import Failure
from skein_proxy.http.incoming import Route
from skein_proxy.http.outlet import Outlet
from skein_proxy.http.record import Record, Sight
from skein_proxy.http.reply import Reply
from skein_proxy.http.services import Services
from skein_proxy.http.turn import Turn
from skein_proxy.trim.report import CannotFit, Obstacle, Report

MOST_SENDS = 3


class Exchange:
    def __init__(
        self,
        services: Services,
        request: web.BaseRequest,
        route: Route,
        body: bytes,
        record: Record,
    ) -> None:
        self._services = services
        self._route = route
        self._record = record
        prompt = incoming.prompt_in(body)
        self._original = self._legible = Attempt(body, prompt or Prompt())
        if prompt is None and (legible := as_lenient_servers_read(body)) != body:
            self._legible = Attempt(legible, incoming.prompt_in(legible) or Prompt())
        self._headers = headers.for_backend(request.headers)
        self._headers[hdrs.ACCEPT_ENCODING] = "identity"
        incoming.label_json(self._headers, body)
        # What a page can post without asking is not JSON to a server, so we leave it alone too.
        self._hands_off = request.headers.get(headers.TRIM, "").lower() == "off"
        self._hands_off |= incoming.lacks_json_type(self._headers)
        catalog, name = (
            services.catalogs.at(route.prefix),
            route.model or self._legible.prompt.model,
        )
        self._visit = Visit(catalog, name, credentials_in(request.headers))
        record.model = self._visit.model
        self._fitter: Fitter | None = None  # stays None for a request that is never trimmed
        self._repaired = 0  # calls in its history that were cut off
        self._outlet = Outlet(request, route.api, record, self._visit.limits, services.grants)
        self._endings = Endings(route.api, self._visit, self._original.prompt.output_cap)

    async def run(self, target: str) -> web.StreamResponse:
        try:
            await self._visit.begin()
            attempt = await self._first_attempt()
            while True:
                self._record.report = await self._report_on(attempt)
                with Turn(self._visit, attempt, self._fitter, self._overfilled_pool) as turn:
                    await turn.wait(self._outlet, self._record)
                    async with await self._send(attempt, target) as response:
                        reply = Reply(response)
                        await reply.read_opening(self._outlet)
                        retry = await self._next_attempt(attempt, reply)
                        if retry is None:
                            return await self._deliver(attempt, reply, turn)
                attempt = retry
        except ClientError:
            self._visit.catalog.lost_backend()
            return await self._outlet.fail(errors.broken_reply())
        except Failure as failure:
            return await self._outlet.fail(failure)
        finally:
            self._visit.end()

    async def _first_attempt(self) -> Attempt:
        api, services, original = self._route.api, self._services, self._legible
        if self._hands_off or not (isinstance(api, ConversationApi) and original.prompt.items):
            return self._original
        try:
            await wait_for_window(self._visit, original.body)
        except CallFailed as cause:
            raise errors.window_unknown(cause, self._visit) from None
        if original is not self._original and not self._visit.cuts_silently:
            return self._original
        mended = repair(api, original.body, original.prompt)
        if mended and (prompt := peek(mended.body)):
            original, self._repaired = Attempt(mended.body, prompt), mended.calls
        guard = None if self._route.model else self._visit.backend.guard
        request = Request(api, original, guard, services.slims_tools)
        self._fitter = Fitter(request, self._visit, services.threads, services.counts)
        if mended and mended.is_recent:
            self._fitter.owe_room()
        return await self._or_fail(self._fitter, await self._fitter.prepare())

    async def _or_fail(self, fitter: Fitter, outcome: Attempt | CannotFit) -> Attempt:
        if isinstance(outcome, CannotFit):
            raise errors.cannot_fit(outcome, await fitter.size(), fitter.limit, self._visit)
        return outcome

    async def _report_on(self, attempt: Attempt) -> Report | None:
        """Mended calls are reported too, with or without a trim."""
        if not (self._repaired and self._fitter):
            return attempt.report
        tokens = await self._fitter.count(attempt) or self._fitter.most_tokens(attempt)
        report = attempt.report or Report(tokens, tokens, 0, 0, 0)
        return msgspec.structs.replace(report, repaired=self._repaired)

    async def _send(self, attempt: Attempt, target: str) -> ClientResponse:
        self._record.sending()
        return await self._services.send("POST", target, self._headers, attempt.body, True)

    async def _next_attempt(self, attempt: Attempt, reply: Reply) -> Attempt | None:
        """None if the client should get this reply."""
        visit, may_retry = self._visit, self._record.sends < MOST_SENDS
        setback = reply.error and visit.backend.read_setback(reply.error)
        if setback:
            self._record.setbacks += (setback,)
        match setback:
            case Refusal():
                return await self._trim_again(attempt, setback)
            case CannotLoad() if (
                may_retry and self._services.may_shrink and not self._record.shrunk
            ):
                self._record.shrunk = await visit.shrink(setback)
                return attempt if self._record.shrunk else None
            case PoolFull():
                visit.pool.saw_overflow()
                can_queue = visit.pool.is_shared and visit.limits.window and not self._hands_off
                return attempt if may_retry and can_queue else None
        if reply.status >= 500:
            visit.model.schedule.arm()  # it may be loading anew, at another size
        if reply.status == 200 and reply.is_whole and may_retry and self._fitter:
            ending = self._endings.read([reply.parsed])
            if ending.at_windows_end and ending.used.prompt:
                return await self._fitter.after_cut_reply(attempt, ending.used.prompt)
        return None

    async def _trim_again(self, refused: Attempt, refusal: Refusal) -> Attempt | None:
        self._visit.saw_refusal(refusal)
        fitter, sends_left = self._fitter, MOST_SENDS - self._record.sends
        if fitter is None:
            return None
        try:
            await fitter.request.document()
        except Unreadable:
            return None
        if sends_left:
            outcome = await fitter.after_refusal(refusal, refused, is_last=sends_left == 1)
        else:
            outcome = CannotFit(Obstacle.REFUSED, await fitter.size())
        return await self._or_fail(fitter, outcome)

    async def _deliver(self, attempt: Attempt, reply: Reply, turn: Turn) -> web.StreamResponse:
        delivery = Delivery(
            self._route.api,
            self._visit,
            self._outlet,
            self._record,
            self._endings,
            partial(audit, self._fitter, self._visit, attempt) if self._fitter else None,
            restate=self._services.restates_usage,
            verbatim=self._hands_off,
        )
        fitter = self._fitter
        if fitter and not reply.error:
            self._keep_sight(fitter, attempt)
            fitter.accepted(attempt)
        try:
            return await delivery.pass_on(reply, turn)
        finally:
            if fitter and (ending := delivery.ending):
                # After a cut by the server, its usage is not the size of this prompt.
                was_cut = self._record.report and self._record.report.by_server
                tokens = None if was_cut else ending.used.prompt
                fitter.answered(attempt, tokens, ending.at_windows_end)
                self._record.crowding = crowding(self._visit, attempt, tokens)

    def _keep_sight(self, fitter: Fitter, attempt: Attempt) -> None:
        """For the page."""
        if attempt.report and attempt.account:
            original, api = fitter.original, fitter.request.api
            bodies = (original.body, attempt.body) if self._services.inspects else None
            sizes = len(original.prompt.items), len(original.body)
            self._record.sight = Sight(api, attempt.account, *sizes, bodies)
            self._record.reply_room = max(fitter.reply_room, self._visit.limits.reserve)

    @property
    def _overfilled_pool(self) -> bool:
        return any(isinstance(setback, PoolFull) for setback in self._record.setbacks)
