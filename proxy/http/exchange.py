"""One generation request: send it, and on a refusal trim it and send it again."""

import time
from dataclasses import dataclass

import aiohttp
from aiohttp import web
from multidict import CIMultiDict

from proxy.apis import usage
from proxy.apis.base import ConversationApi, Json, Unreadable
from proxy.apis.prompt import fields
from proxy.apis.skimmer import Skimmer
from proxy.backend import contract
from proxy.backend.client import Backend, Unreachable, credentials_in
from proxy.backend.contract import CannotLoad, Refusal
from proxy.backend.shrink import Shrinker
from proxy.backend.windows import Windows
from proxy.fit.cutter import Send
from proxy.fit.fitting import Fitter, Fitting
from proxy.http import errors, headers
from proxy.http.errors import Failure
from proxy.http.incoming import Route, lacks_json_type
from proxy.http.relay import relay
from proxy.http.stream import Stream, as_error
from proxy.settings import Settings
from proxy.status.activity import Activity, Record
from proxy.trim.report import CannotFit, Obstacle

MOST_SENDS = 3
ALMOST_EMPTY = 128  # tokens in a reply that the window cut short


@dataclass(frozen=True, slots=True)
class Services:
    settings: Settings
    backend: Backend
    windows: Windows
    fitter: Fitter
    shrinker: Shrinker
    activity: Activity
    skimmer: Skimmer


class Exchange:
    def __init__(self, services: Services, request: web.BaseRequest, route: Route, body: bytes, record: Record) -> None:
        self._services = services
        self._windows = services.windows
        self._request = request
        self._api = api = route.api
        self._record = record
        self._credentials = credentials_in(request.headers)
        prompt = services.skimmer.peek(body)
        self._model = record.model = self._windows.model(route.model or (prompt.model if prompt else ""))
        self._headers = headers.for_backend(request.headers)
        self._headers["Accept-Encoding"] = "identity"
        if lacks_json_type(self._headers) and (prompt or fields(body) is not None):
            self._headers["Content-Type"] = "application/json"
        self._fitting: Fitting | None = None
        trim_off = request.headers.get(headers.TRIM, "").lower() == "off"
        if prompt and isinstance(api, ConversationApi) and not trim_off:
            guarded = api.guarded and route.model is None
            self._fitting = Fitting(services.fitter, api, body, prompt, self._model, self._credentials, guarded)
        self._send = self._fitting.original if self._fitting else Send(body, prompt)
        self._stream: Stream | None = None
        self._setback: Refusal | CannotLoad | None = None
        self._has_shrunk = False

    async def run(self, target: str) -> web.StreamResponse:
        schedule = self._model.schedule
        if schedule.request_began(time.monotonic()):
            self._windows.rearm(self._model)
        try:
            return await self._send_until_answered(target)
        except Unreachable as cause:
            self._windows.lost_backend()
            return await self._fail(errors.unreachable(self._services.backend.url, cause))
        except Failure as failure:
            return await self._fail(failure)
        finally:
            schedule.request_ended(time.monotonic())

    async def _send_until_answered(self, target: str) -> web.StreamResponse:
        record = self._record
        await self._windows.before_send(self._model, self._credentials)
        if self._fitting:
            self._send = await self._fitting.first()
        while True:
            record.sending(self._send.report)
            async with await self._services.backend.send("POST", target, self._headers, self._send.body) as reply:
                if (response := await self._deliver(reply)) is not None:
                    return response
            if isinstance(self._setback, Refusal):
                self._send = await self._trim_again(self._setback)

    async def _trim_again(self, refusal: Refusal) -> Send:
        fitting, sends = self._fitting, self._record.sends
        assert fitting
        if sends < MOST_SENDS:
            outcome = await fitting.after(refusal, self._send, last=sends + 1 == MOST_SENDS)
        else:
            outcome = CannotFit(Obstacle.REFUSED, await fitting.size())
        if isinstance(outcome, CannotFit):
            raise errors.cannot_fit(outcome, await fitting.size(), fitting.limit, self._model.limits)
        return outcome

    async def _will_retry(self, reply: aiohttp.ClientResponse, error: Json, after_loading: bool = False) -> bool:
        """Learn from an error, and say whether we deal with it. If not, the client gets it unchanged."""
        services = self._services
        if refusal := contract.read_refusal(error, reply.status, reply.headers, after_loading):
            self._setback = refusal
            self._windows.refused(self._model, refusal)
            services.activity.overflowed(refusal)
            try:
                return bool(self._fitting and await self._fitting.sizer.document())
            except Unreadable:
                return False
        if cannot_load := contract.read_cannot_load(error):
            self._setback = cannot_load
            may = services.settings.shrink_backend_ctx and not self._has_shrunk and self._record.sends < MOST_SENDS
            self._has_shrunk = True
            shrunk = may and await services.shrinker.shrink(self._model, cannot_load, self._credentials)
            services.activity.could_not_load(self._record, cannot_load, shrunk)
            return shrunk
        return False

    async def _deliver(self, reply: aiohttp.ClientResponse) -> web.StreamResponse | None:
        """Pass the reply to the client, or return None if the request is to be sent again."""
        if reply.status == 200 and reply.headers.get("Content-Type", "").startswith("text/event-stream"):
            return await self._deliver_stream(reply)
        streaming = self._stream and self._stream.response is not None
        if reply.status == 200 and "Content-Length" not in reply.headers and not (self._removed or streaming):
            self._windows.woken(self._model, self._credentials)
            return await relay(self._request, reply, self._reply_headers(reply))
        try:
            body = await reply.read()
        except aiohttp.ClientError:
            self._windows.lost_backend()
            raise errors.broken_reply() from None
        error = contract.read_error(body) if reply.status != 200 else {}
        if error and await self._will_retry(reply, error):
            return None
        if streaming:
            assert self._stream
            await self._stream.fail(as_error(error or {"error": f"The backend answered {reply.status}."}))
            self._record.failure = "backend_error_in_stream"
            return self._stream.response
        if reply.status == 200:
            if self._windows.woken(self._model, self._credentials):
                await self._windows.hold(self._model)
            self._answered(body)
            body = usage.restate_body(self._api, body, self._removed) if self._removed else body
        elif reply.status >= 500:
            self._windows.rearm(self._model)  # it may be loading anew, at another size
        return web.Response(status=reply.status, body=body, headers=self._reply_headers(reply))

    async def _deliver_stream(self, reply: aiohttp.ClientResponse) -> web.StreamResponse | None:
        stream = self._stream = self._stream or Stream(self._request, self._api)
        report, ceiling = self._send.report, self._model.limits.ceiling
        begun = stream.response is not None
        if not await stream.start(
            reply, lambda: self._reply_headers(reply), lambda error, loading: self._will_retry(reply, error, loading)
        ):
            return None
        # Behind a front end a look-up may queue until this reply ends, so ask now only if the header needs it.
        if not (ceiling and ceiling.verified) and self._windows.woken(self._model, self._credentials):
            await self._windows.hold(self._model)
        response = await stream.commit(self._reply_headers(reply))
        self._record.status = response.status
        if begun and report:
            await response.write(f": {headers.TRIMMED}: {report}\n\n".encode())
        ends = await stream.finish(reply, self._removed)
        if stream.broke:
            self._record.failure = "backend_reply_broken"
            self._windows.lost_backend()
        else:
            self._windows.woken(self._model, self._credentials)
            self._answered(ends)
        return response

    @property
    def _removed(self) -> int:
        """The tokens to add to the reply's usage, so that the agent sees its true size and can compact."""
        report = self._send.report
        return report.removed if report and self._services.settings.usage == "untrimmed" else 0

    def _answered(self, reply: bytes) -> None:
        api, prompt, window = self._api, self._send.prompt, self._model.limits.window
        tokens = self._record.tokens = usage.prompt_tokens(api, reply)
        if self._fitting:
            self._fitting.answered(self._send, tokens)
        # Either shows a window other than the one that we know.
        cut_short = False
        if api.stopped_at_length.search(reply, max(len(reply) - 4096, 0)) or api.stopped_at_length.search(
            reply, 0, 256
        ):
            written = usage.reply_tokens(api, reply)
            cut_short = written is not None and written < min(
                (prompt and prompt.output_cap) or ALMOST_EMPTY, ALMOST_EMPTY
            )
        if cut_short or (tokens and window and tokens >= window.value and isinstance(api, ConversationApi)):
            self._windows.rearm(self._model)

    def _reply_headers(self, reply: aiohttp.ClientResponse) -> CIMultiDict[str]:
        passed = headers.without_coding(headers.for_client(reply.headers))
        passed.pop("Content-Length", None)
        self._add_headers(passed)
        if self._send.report:
            passed[headers.TRIMMED] = str(self._send.report)
        return passed

    def _add_headers(self, to: CIMultiDict[str]) -> None:
        to[headers.REQUEST_ID] = self._record.id
        if ceiling := self._model.limits.ceiling:
            to[headers.CEILING] = str(ceiling.value)
            to[headers.VERIFIED] = "true" if ceiling.verified else "false"

    async def _fail(self, failure: Failure) -> web.StreamResponse:
        self._record.failure, self._record.report = failure.code, None
        if self._stream and self._stream.response is not None:
            await self._stream.fail(failure.error)
            return self._stream.response
        response = failure.response(self._api)
        self._add_headers(response.headers)
        return response
