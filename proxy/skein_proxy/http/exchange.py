"""One generation request: send it, and on a refusal trim it and send it again."""

from aiohttp import ClientError, ClientResponse, hdrs, web

from skein_proxy.apis import usage
from skein_proxy.apis.base import ConversationApi, Json, Unreadable
from skein_proxy.apis.prompt import Prompt, fields, peek
from skein_proxy.backends.client import credentials_in
from skein_proxy.backends.protocol import CannotLoad, Refusal
from skein_proxy.backends.visit import Visit
from skein_proxy.fit.fitter import Fitter
from skein_proxy.fit.request import Attempt, Request
from skein_proxy.http import errors, headers
from skein_proxy.http.errors import Failure
from skein_proxy.http.incoming import Route, lacks_json_type
from skein_proxy.http.outlet import Outlet
from skein_proxy.http.record import Record
from skein_proxy.http.relay import relay
from skein_proxy.http.reply import Reply
from skein_proxy.http.services import Services
from skein_proxy.http.stream import Stream, as_error
from skein_proxy.trim.report import CannotFit, Obstacle

MOST_SENDS = 3
ALMOST_EMPTY = 128  # tokens in a reply that the window cut short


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
        prompt = peek(body)
        self._original = Attempt(body, prompt or Prompt())
        name = route.model or self._original.prompt.model
        self._visit = Visit(services.catalog, name, credentials_in(request.headers))
        record.model = self._visit.model
        self._headers = headers.for_backend(request.headers)
        self._headers[hdrs.ACCEPT_ENCODING] = "identity"
        if lacks_json_type(self._headers) and (prompt or fields(body) is not None):
            self._headers[hdrs.CONTENT_TYPE] = "application/json"
        self._trim_off = request.headers.get(headers.TRIM, "").lower() == "off"
        self._fitter: Fitter | None = None  # stays None for a request that is never trimmed
        self._outlet = Outlet(request, route.api, record, self._visit.limits)

    async def run(self, target: str) -> web.StreamResponse:
        try:
            await self._visit.begin()
            attempt = await self._first_attempt()
            while True:
                async with await self._send(attempt, target) as response:
                    reply = Reply(response)
                    await reply.read_opening(self._outlet)
                    retry = await self._next_attempt(attempt, reply)
                    if retry is None:
                        return await self._deliver(attempt, reply)
                attempt = retry
        except ClientError:
            self._visit.catalog.lost_backend()
            return await self._outlet.fail(errors.broken_reply())
        except Failure as failure:
            return await self._outlet.fail(failure)
        finally:
            self._visit.end()

    # Choosing what to send.

    async def _first_attempt(self) -> Attempt:
        api, services = self._route.api, self._services
        if (
            self._trim_off
            or not isinstance(api, ConversationApi)
            or not self._original.prompt.items
        ):
            return self._original
        guard = None if self._route.model else self._visit.backend.guard
        request = Request(api, self._original, guard, services.slims_tools)
        self._fitter = Fitter(request, self._visit, services.threads, services.counts)
        return await self._fitter.prepare()

    async def _send(self, attempt: Attempt, target: str) -> ClientResponse:
        self._record.sending(attempt.report)
        return await self._services.send("POST", target, self._headers, attempt.body, True)

    async def _next_attempt(self, attempt: Attempt, reply: Reply) -> Attempt | None:
        """None if the client should get this reply."""
        setback = reply.error and self._visit.backend.read_setback(reply.error)
        if setback:
            self._record.setbacks += (setback,)
        match setback:
            case Refusal():
                return await self._trim_again(attempt, setback)
            case CannotLoad():
                return attempt if await self._shrink(setback) else None
        if reply.status >= 500:
            self._visit.model.schedule.arm()  # it may be loading anew, at another size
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
        if isinstance(outcome, CannotFit):
            raise errors.cannot_fit(outcome, await fitter.size(), fitter.limit, self._visit)
        return outcome

    async def _shrink(self, setback: CannotLoad) -> bool:
        record = self._record
        if not self._services.may_shrink or record.shrunk or record.sends == MOST_SENDS:
            return False
        record.shrunk = await self._visit.shrink(setback)
        return record.shrunk

    # Passing the reply on.

    async def _deliver(self, attempt: Attempt, reply: Reply) -> web.StreamResponse:
        api, outlet = self._route.api, self._outlet
        if self._fitter:
            self._fitter.release_body()
        if outlet.stream is not None and not reply.is_stream:
            said = (reply.error and reply.error.error) or {
                "error": f"The backend answered {reply.status}."
            }
            return await outlet.end_with_error(as_error(said))
        if reply.status == 200:
            await self._look_up_for_header(reply)
        if reply.is_stream:
            return await self._deliver_stream(attempt, reply)
        if not reply.is_whole:
            return await relay(outlet.request, reply.response, outlet.headers(reply.headers))
        body = reply.body
        if reply.status == 200:
            self._learn(attempt, [usage.parse_object(body)])
            body = usage.restate_body(api, body, self._removed) if self._removed else body
        return web.Response(status=reply.status, body=body, headers=outlet.headers(reply.headers))

    async def _deliver_stream(self, attempt: Attempt, reply: Reply) -> web.StreamResponse:
        record, had_begun = self._record, self._outlet.stream is not None
        response = await self._outlet.begin_stream(reply.headers)
        if had_begun and record.report and headers.TRIMMED not in response.headers:
            await response.write(f": {headers.TRIMMED}: {record.report}\n\n".encode())
        stream = Stream(reply, self._outlet, self._route.api, self._removed, self._trim_off)
        try:
            if not await stream.pass_on():
                record.failure = errors.broken_reply().code
                self._visit.catalog.lost_backend()
        finally:
            # Some clients hang up at the last event, before the backend has closed its reply.
            if stream.is_complete:
                record.status = response.status
                self._learn(attempt, stream.ends())
        return response

    async def _look_up_for_header(self, reply: Reply) -> None:
        """The model is running now, so this may be the first chance to learn its window."""
        ceiling = self._visit.limits.ceiling
        # Behind a front end a look-up may queue until a stream ends, so ask only if need be.
        can_wait = ceiling and ceiling.verified and not reply.is_whole
        if not can_wait and self._visit.look_again():
            await self._visit.hold()

    def _learn(self, attempt: Attempt, objects: list[Json]) -> None:
        """From a whole reply, or the first and last events of a stream."""
        api, visit = self._route.api, self._visit
        visit.look_again()
        used = usage.read(api, objects)
        if used.prompt is None and objects:
            used = visit.backend.read_usage(objects[-1])
        self._record.tokens = used.prompt
        if self._fitter:
            self._fitter.answered(attempt, used.prompt)
        # Either of these shows a window other than the one that we know.
        cap = min(attempt.prompt.output_cap or ALMOST_EMPTY, ALMOST_EMPTY)
        cut_short = (used.reply or cap) < cap and any(map(api.stopped_at_length, objects))
        window = visit.limits.window
        overlong = (
            window and (used.prompt or 0) >= window.value and isinstance(api, ConversationApi)
        )
        if cut_short or overlong:
            visit.model.schedule.arm()

    @property
    def _removed(self) -> int:
        """The tokens to add to the usage, so that the agent sees its true size and can compact."""
        report = self._record.report
        return report.removed if report and self._services.restates_usage else 0
