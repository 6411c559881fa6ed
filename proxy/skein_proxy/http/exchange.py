"""One generation request: send it, and on a refusal trim it and send it again."""

import time

import aiohttp
from aiohttp import hdrs, web

from skein_proxy.apis import usage
from skein_proxy.apis.base import ConversationApi, Json
from skein_proxy.apis.prompt import fields
from skein_proxy.backend import contract
from skein_proxy.backend.client import Unreachable, credentials_in
from skein_proxy.backend.contract import Refusal, Setback
from skein_proxy.fit.cutter import Send
from skein_proxy.fit.fitting import Fitting
from skein_proxy.http import errors, headers
from skein_proxy.http.delivery import Delivery
from skein_proxy.http.errors import Failure
from skein_proxy.http.incoming import Route, lacks_json_type
from skein_proxy.services import Services
from skein_proxy.status.activity import Record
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
        self._windows = services.windows
        self._api = api = route.api
        self._record = record
        self._credentials = credentials_in(request.headers)
        prompt = services.skimmer.peek(body)
        self._model = record.model = self._windows.model(
            route.model or (prompt.model if prompt else "")
        )
        self._headers = headers.for_backend(request.headers)
        self._headers[hdrs.ACCEPT_ENCODING] = "identity"
        if lacks_json_type(self._headers) and (prompt or fields(body) is not None):
            self._headers["Content-Type"] = "application/json"
        self._fitting: Fitting | None = None
        trim_off = request.headers.get(headers.TRIM, "").lower() == "off"
        if prompt and isinstance(api, ConversationApi) and not trim_off:
            guarded = api.guarded and route.model is None
            self._fitting = Fitting(
                services.fitter, api, body, prompt, self._model, self._credentials, guarded
            )
        self._send = self._fitting.original if self._fitting else Send(body, prompt)
        self._may_shrink = services.settings.shrink_backend_ctx
        restate = services.settings.usage == "untrimmed"
        self._delivery = Delivery(
            request, api, record, self._model.limits, restate, verbatim=trim_off
        )

    async def run(self, target: str) -> web.StreamResponse:
        schedule = self._model.schedule
        if schedule.request_began(time.monotonic()):
            schedule.arm()
        try:
            return await self._send_until_answered(target)
        except Unreachable as cause:
            self._windows.lost_backend()
            return await self._delivery.fail(errors.unreachable(self._services.backend.url, cause))
        except Failure as failure:
            return await self._delivery.fail(failure)
        finally:
            schedule.request_ended(time.monotonic())

    async def _send_until_answered(self, target: str) -> web.StreamResponse:
        await self._windows.before_send(self._model, self._credentials)
        if self._fitting:
            self._send = await self._fitting.first()
        while True:
            self._record.sending(self._send.report)
            reply = await self._services.backend.send(
                "POST", target, self._headers, self._send.body
            )
            try:
                outcome = await self._delivery.pass_on(reply, self)
            finally:
                reply.release()
            if not isinstance(outcome, Setback):
                return outcome
            if isinstance(outcome, Refusal):
                self._send = await self._trim_again(outcome)

    async def _trim_again(self, refusal: Refusal) -> Send:
        fitting, sends = self._fitting, self._record.sends
        assert fitting
        if sends < MOST_SENDS:
            outcome = await fitting.after(refusal, self._send, last=sends + 1 == MOST_SENDS)
        else:
            outcome = CannotFit(Obstacle.REFUSED, await fitting.size())
        if isinstance(outcome, CannotFit):
            raise errors.cannot_fit(
                outcome, await fitting.size(), fitting.limit, self._model.limits
            )
        return outcome

    # What `Delivery` tells us of each reply.

    async def on_error(
        self, reply: aiohttp.ClientResponse, error: Json, after_loading: bool
    ) -> Setback | None:
        services = self._services
        if refusal := contract.read_refusal(error, reply.status, reply.headers, after_loading):
            self._windows.refused(self._model, refusal)
            services.activity.overflowed(refusal)
            return refusal if self._fitting and await self._fitting.is_readable() else None
        if cannot_load := contract.read_cannot_load(error):
            may, self._may_shrink = self._may_shrink and self._record.sends < MOST_SENDS, False
            shrunk = may and await services.shrinker.shrink(
                self._model, cannot_load, self._credentials
            )
            services.activity.could_not_load(self._record, cannot_load, shrunk)
            return cannot_load if shrunk else None
        if reply.status >= 500:
            self._model.schedule.arm()  # it may be loading anew, at another size
        return None

    async def on_output(self, streaming: bool) -> None:
        if self._fitting:
            self._fitting.settle()
        # Behind a front end a look-up may queue until a stream ends, so ask now only if the header needs it.
        ceiling = self._model.limits.ceiling
        if not (streaming and ceiling and ceiling.verified) and self._windows.woken(
            self._model, self._credentials
        ):
            await self._windows.hold(self._model)

    def on_end(self, reply: bytes) -> None:
        api, prompt, window = self._api, self._send.prompt, self._model.limits.window
        self._windows.woken(self._model, self._credentials)
        tokens = self._record.tokens = usage.prompt_tokens(api, reply)
        if self._fitting:
            self._fitting.answered(self._send, tokens)
        # Either of these shows a window other than the one that we know.
        cap = min((prompt and prompt.output_cap) or ALMOST_EMPTY, ALMOST_EMPTY)
        cut_short = (
            api.stopped_at_length.search(reply) and (usage.reply_tokens(api, reply) or cap) < cap
        )
        if cut_short or (
            tokens and window and tokens >= window.value and isinstance(api, ConversationApi)
        ):
            self._model.schedule.arm()

    def on_break(self) -> None:
        self._windows.lost_backend()
