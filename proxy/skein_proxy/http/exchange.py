"""One generation request: send it, and after a setback change it and send it again."""

from aiohttp import ClientResponse, web

from skein_proxy.apis.base import ConversationApi
from skein_proxy.backends.visit import Visit
from skein_proxy.fit.request import Attempt
from skein_proxy.http.attempts import Attempts
from skein_proxy.http.delivery import Delivery
from skein_proxy.http.errors import Failure
from skein_proxy.http.incoming import Generation
from skein_proxy.http.outlet import Outlet
from skein_proxy.http.record import Record
from skein_proxy.http.reply import Reply
from skein_proxy.http.services import Services
from skein_proxy.http.ticket import Ticket

_NO_TOOLS = len("null")  # bytes of the field, which may also be an empty list


class Exchange:
    def __init__(
        self,
        services: Services,
        request: web.BaseRequest,
        asked: Generation,
        visit: Visit,
        record: Record,
    ) -> None:
        self._services = services
        self._asked = asked
        self._record = record
        self._visit = visit
        record.model, api = visit.model, asked.route.api
        if isinstance(api, ConversationApi):
            # A request for a title may have the agent's first message, but it has no tools.
            prompt = asked.original.prompt
            record.has_tools, record.messages = len(prompt.tools) > _NO_TOOLS, len(prompt.items)
            record.opening += (record.has_tools, *services.openings.of(api, prompt))
        record.is_stream = asked.is_stream
        record.is_untrimmable = asked.hands_off or not isinstance(api, ConversationApi)
        self._attempts = Attempts(services, asked, visit, record)
        self._outlet = Outlet(request, asked, record, visit, services.grants)
        self._delivery = Delivery(
            asked, visit, self._attempts, self._outlet, record, services.restates_usage
        )

    async def run(self) -> web.StreamResponse:
        attempts, outlet = self._attempts, self._outlet
        if self._asked.is_stream and not self._asked.hands_off:
            outlet.heartbeat.start(self._services.keep_alive_seconds)
        try:
            await self._visit.begin()
            attempt = await attempts.first()
            while True:
                alone = attempts.must_go_alone
                with Ticket(self._visit, attempt, attempts.fitter, alone, self._record) as ticket:
                    await ticket.wait()
                    async with await self._send(attempt) as response:
                        reply = Reply(response, self._asked.route.api.framing, attempts.is_preamble)
                        await reply.read_opening(outlet, attempts.endings)
                        retry = await attempts.after(attempt, reply)
                        if retry is None:
                            return await self._delivery.pass_on(attempt, reply)
                attempt = retry
        except Failure as failure:
            if failure.status == 502:
                self._visit.catalog.lost_backend()
            return await outlet.fail(failure)
        finally:
            outlet.heartbeat.stop()
            self._visit.end()

    async def _send(self, attempt: Attempt) -> ClientResponse:
        slots = self._visit.pool.slots
        self._record.sending(slots.count if slots else None)
        target, headers = self._asked.target, self._asked.headers
        return await self._services.send("POST", target, headers, attempt.body, decompress=True)
