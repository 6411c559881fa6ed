"""The server: wiring, dispatch and shutdown."""

import asyncio
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import fields

from aiohttp import hdrs, web
from structlog.typing import FilteringBoundLogger

from skein_proxy import __version__
from skein_proxy.apis import CHAT
from skein_proxy.backends import DEFAULT_URLS
from skein_proxy.backends.caller import KEY_REFUSED, CallFailed
from skein_proxy.backends.catalogs import Catalogs
from skein_proxy.backends.client import BackendClient
from skein_proxy.backends.listing import MODELS
from skein_proxy.backends.model import Rules
from skein_proxy.http import headers, incoming
from skein_proxy.http.cors import expose_ours
from skein_proxy.http.errors import Failure
from skein_proxy.http.exchange import Exchange
from skein_proxy.http.forward import forward
from skein_proxy.http.gate import Gate
from skein_proxy.http.incoming import Generation, Route
from skein_proxy.http.record import CLIENT_HUNG_UP, Record
from skein_proxy.http.services import Services
from skein_proxy.logs import Outbox, describe, make_logger
from skein_proxy.settings import Settings
from skein_proxy.status import routes
from skein_proxy.status.activity import Activity
from skein_proxy.system import process


def make_services(settings: Settings, activity: Activity) -> Services:
    is_named = "backend" in settings.model_fields_set
    client = BackendClient(*([settings.backend] if is_named else DEFAULT_URLS))
    rules = Rules(**{field.name: getattr(settings, field.name) for field in fields(Rules)})
    return Services(
        client,
        Catalogs(client, rules, activity),
        restates_usage=settings.usage == "untrimmed",
        inspects=settings.inspect,
        may_shrink=settings.shrink_backend_ctx,
        slim_tools=settings.slim_tools,
        mends_roles=settings.mend_roles,
        keep_alive_seconds=settings.keep_alive_seconds,
    )


class Proxy:
    def __init__(self, settings: Settings, log: FilteringBoundLogger, activity: Activity) -> None:
        self._settings = settings
        self._log = log
        self._activity = activity
        self.services = make_services(settings, self._activity)
        self._gate = Gate(settings.host, settings.allowed_hosts)
        self.status = routes.Status(self.services, self._activity)

    async def handle(self, request: web.BaseRequest) -> web.StreamResponse:
        """Every request starts and ends here."""
        path = request.rel_url.raw_path
        is_ours = routes.is_ours(path)
        route = None if is_ours else incoming.generation_route(request.method, path)
        name = route.api.name if route else "other"
        record = Record(headers.request_id(request.headers), request.method, path, name)
        record.client = headers.client_name(request.headers)
        record.opening = (hash((record.client, path)),)
        try:
            response = await self._dispatch(request, route, record)
        except (asyncio.CancelledError, ConnectionError):
            record.status = record.status or CLIENT_HUNG_UP
            self._activity.finished(record)
            raise asyncio.CancelledError from None
        except Exception as error:
            response = await self._failed(error, request, route, record)
        if not response.prepared:
            response.headers[headers.REQUEST_ID] = record.id
        record.status = record.status or response.status
        if not is_ours or record.status >= 500:
            self._activity.finished(record)
        return response

    async def _dispatch(
        self, request: web.BaseRequest, route: Route | None, record: Record
    ) -> web.StreamResponse:
        target = incoming.target_of(request)
        self._gate.check_host(request)
        body = await incoming.read_body(request, self._settings.max_body_mib)
        record.began = time.monotonic()
        if route:
            asked = Generation.of(request, route, target, body)
            visit = await asked.visit(self.services.catalogs.at(route.prefix))
            exchange = Exchange(self.services, request, asked, visit, record)
            self._activity.history.begin(record)
            return await exchange.run()
        if routes.is_ours(record.path):
            return await self.status.handle(request, record.path, body)
        self._gate.check_path(request)
        return await forward(self.services, request, target, body, record)

    async def _failed(
        self, error: Exception, request: web.BaseRequest, route: Route | None, record: Record
    ) -> web.Response:
        """The one place where a failure becomes a response."""
        if not isinstance(error, Failure):
            self._log.error("internal error", id=record.id, **describe(error))
            if request.writer.output_size:
                raise ConnectionError from None  # part of a reply is out, so we can only break off
            message = f"skein-proxy failed. Its log has the details under {record.id}."
            error = Failure(500, "internal_error", message)
        record.fail(error.status, error.code, error.message)
        response = error.response(route.api if route else CHAT)
        if error.status == 403 or routes.is_ours(record.path):
            return response  # it tells nothing of the backend, and no page may read it
        # A body that was never read names no model, so only a lone model's ceiling can be given.
        model = route and (record.model or self.services.catalogs.at(route.prefix).only)
        if model:
            headers.add_ceiling(response.headers, model.limits.ceiling)
        origin = request.headers.get(hdrs.ORIGIN)
        if origin and origin.isascii() and record.path.startswith("/"):
            response.headers.update(await self.services.granted_to(origin, record.path))
            expose_ours(response.headers)
        return response


@asynccontextmanager
async def running(
    settings: Settings, log: FilteringBoundLogger, activity: Activity, greets: bool = False
) -> AsyncIterator[int]:
    """Serve, and yield the port. On leaving, open requests get `shutdown_seconds` to finish.

    With `greets`, the log says what answers at the backend's address.
    """
    proxy = Proxy(settings, log, activity)
    # Cancelling a handler closes its backend connection, which is what frees the server's slot.
    server = web.Server(
        proxy.handle,
        handler_cancellation=True,
        access_log=None,
        max_line_size=1 << 16,
        max_field_size=1 << 16,
    )
    # aiohttp waits this long twice over, and takes zero to mean for ever.
    runner = web.ServerRunner(server, shutdown_timeout=max(settings.shutdown_seconds / 2, 0.01))
    await runner.setup()
    greeting = None
    try:
        await web.TCPSite(runner, settings.host, settings.port, backlog=2048).start()
        greeting = asyncio.create_task(_say_what_answers(proxy.services, log)) if greets else None
        yield runner.addresses[0][1]
    finally:
        if greeting:
            greeting.cancel()
        await runner.cleanup()
        proxy.status.close()
        await proxy.services.close()


async def _say_what_answers(services: Services, log: FilteringBoundLogger) -> None:
    """One look at the model list, which loads nothing. The proxy serves whatever it finds."""
    catalog, client = services.catalogs.at(), services.client
    try:
        models = len((await catalog.identify(catalog.caller({}))).entries)
    except CallFailed as failure:
        if failure.status in KEY_REFUSED:
            log.info("the backend answers, and wants a key from each client", backend=client.url)
        else:
            said = "the backend is not ready" if failure.status else "no backend answers yet"
            log.warning(said, backend=client.url, cause=str(failure))
    else:
        if models:
            log.info(f"found {catalog.backend.name}", backend=client.url, models=models)
        elif catalog.is_no_model_server:
            log.warning(f"the backend is no model server: it has no {MODELS}", backend=client.url)
        else:
            log.warning("the backend answers, but lists no models", backend=client.url)


async def serve(settings: Settings) -> None:
    outbox = Outbox()
    log = make_logger(settings, outbox)
    activity = Activity(log, settings.inspect)
    activity.metrics.lost_log_lines.set_function(lambda: outbox.lost)
    stop = asyncio.Event()
    process.on_stop(stop.set)
    async with running(settings, log, activity, greets=True) as port:
        host = f"[{settings.host}]" if ":" in settings.host else settings.host
        log.info(
            "listening", url=f"http://{host}:{port}", backend=settings.backend, version=__version__
        )
        await stop.wait()
        log.info(
            "stopping once open requests have finished", at_most_seconds=settings.shutdown_seconds
        )
