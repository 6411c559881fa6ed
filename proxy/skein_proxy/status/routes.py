"""The proxy's own routes."""

import asyncio
import re
import time
from collections.abc import Awaitable, Callable, Sequence

import msgspec
from aiohttp import web
from prometheus_client import CONTENT_TYPE_LATEST

from skein_proxy import __version__
from skein_proxy.apis.base import Json
from skein_proxy.backends.caller import KEY_REFUSED, CallFailed
from skein_proxy.backends.client import credentials_in
from skein_proxy.backends.listing import NO_MODEL_SERVER
from skein_proxy.backends.model import Model
from skein_proxy.fit import advice
from skein_proxy.http import errors
from skein_proxy.http.errors import Failure
from skein_proxy.http.gate import is_wholly_local
from skein_proxy.http.services import Services
from skein_proxy.status.activity import Activity
from skein_proxy.status.explain import explain
from skein_proxy.status.history import MOST_REQUESTS
from skein_proxy.status.overview import Overview, measure
from skein_proxy.status.steps import Part
from skein_proxy.status.watch import Watch, survey

PREFIX = "/_proxy/"

_ROWS = 6  # for each conversation on the page

_Handler = Callable[[web.BaseRequest, bytes], Awaitable[web.Response]]


def is_ours(path: str) -> bool:
    return f"{path}/".startswith(PREFIX)


class Status:
    def __init__(self, services: Services, activity: Activity) -> None:
        self._services = services
        self._catalogs = services.catalogs
        self._activity = activity
        self._watch = Watch(services.catalogs)
        self._routes: dict[str, tuple[str, _Handler]] = {
            "": ("GET", self._page),
            "requests/KEY": ("GET", self._view),
            "health": ("GET", self._health),
            "windows": ("GET", self._windows),
            "metrics": ("GET", self._metrics),
            "refresh": ("POST", self._refresh),
            "explain": ("POST", self._explain),
        }

    def close(self) -> None:
        self._watch.close()

    async def handle(self, request: web.BaseRequest, path: str, body: bytes) -> web.Response:
        name = re.sub("^requests(/.*)?$", "requests/KEY", path[len(PREFIX) :].rstrip("/"))
        if name not in self._routes:
            known = ", ".join(
                f"{method} {PREFIX}{name}" for name, (method, _) in self._routes.items()
            )
            raise Failure(404, "not_found", f"skein-proxy's own routes are {known}.")
        method, handler = self._routes[name]
        if request.method != method and (request.method, method) != ("HEAD", "GET"):
            raise Failure(405, "method_not_allowed", f"Use {method} for {PREFIX}{name}.")
        return await handler(request, body)

    async def _health(self, request: web.BaseRequest, body: bytes) -> web.Response:
        return _json({"status": "ok", "version": __version__, "backend": self._backend()})

    async def _windows(self, request: web.BaseRequest, body: bytes) -> web.Response:
        return _json({"backend": self._backend(), "models": self._models()})

    async def _metrics(self, request: web.BaseRequest, body: bytes) -> web.Response:
        text = self._activity.metrics.render(self._catalogs.known(), *self._catalogs.queued())
        return web.Response(body=text, headers={"Content-Type": CONTENT_TYPE_LATEST})

    async def _page(self, request: web.BaseRequest, body: bytes) -> web.Response:
        from skein_proxy.status.page import page  # only now, so that starting need not load Jinja

        await self._watch.look()
        history, chosen = self._activity.history, request.query.get("conversation")
        wanted = [history.dialogues[chosen]] if chosen in history.dialogues else []
        await measure(wanted if chosen else Overview.of(history).dialogues)
        if chosen and chosen not in history.dialogues:
            return page("gone.html", 404)
        overview = Overview(wanted, wanted, (), 0) if chosen else Overview.of(history)
        failure = self._watch.failure
        shown, idle = _worth_showing(self._catalogs.known())
        return page(
            "page.html",
            backend=self._backend(),
            failure=failure,
            is_no_model_server=self._catalogs.main.is_no_model_server,
            advice=advice,
            wants_key=failure and failure.status in KEY_REFUSED,
            models=list(map(_row, shown)),
            idle_models=idle,
            warnings=self._activity.warnings,
            running=list(history.running.values()),
            overview=overview,
            parts=[part for part in Part if part is not Part.LEFT_OUT],
            address=f"{request.scheme}://{request.host}",
            is_single=bool(chosen),
            rows=MOST_REQUESTS if chosen else _ROWS,
            is_local=is_wholly_local(request),
        )

    async def _view(self, request: web.BaseRequest, body: bytes) -> web.Response:
        from skein_proxy.status.page import page
        from skein_proxy.status.view import view

        found = self._activity.history.find(request.path.rstrip("/").rpartition("/")[2])
        if found is None:
            return page("gone.html", 404)
        is_local, inspects = is_wholly_local(request), self._services.inspects
        return await asyncio.to_thread(view, found, request.query, is_local, inspects)

    async def _refresh(self, request: web.BaseRequest, body: bytes) -> web.Response:
        before = {row["model"]: row for row in self._models()}
        try:
            await survey(self._catalogs, credentials_in(request.headers))
        except CallFailed as cause:
            raise errors.unreachable(self._services.client.url, cause) from None
        for model in self._catalogs.known():
            model.schedule.arm()  # what only a request may ask is asked by the next one
        rows = self._models()
        changed = [
            {"model": row["model"], "figure": figure, "from": old, "to": row[figure]}
            for row in rows
            for figure in ("window", "max_safe_ctx", "ceiling", "verified")
            if (old := before.get(row["model"], {}).get(figure)) != row[figure]
        ]
        return _json({"changed": changed, "models": rows})

    async def _explain(self, request: web.BaseRequest, body: bytes) -> web.Response:
        return _json(await explain(self._services, request, body))

    def _backend(self) -> Json:
        catalog = self._catalogs.main
        kind = NO_MODEL_SERVER if catalog.is_no_model_server else catalog.backend.name
        return {
            "url": self._services.client.url,
            "kind": kind if catalog.is_identified else None,
            "reachable": self._services.client.reachable,
        }

    def _models(self) -> list[Json]:
        return sorted(map(_row, self._catalogs.known()), key=lambda row: str(row["model"]))


def _worth_showing(models: Sequence[Model]) -> tuple[list[Model], int]:
    """Return each model that runs or has run, under one name, and the number of other models."""
    by_id = {model.id or model.name: model for model in sorted(models, key=_standing)}
    shown = [model for model in by_id.values() if _standing(model) > (False, False)]
    return shown, len(by_id) - len(shown)


def _standing(model: Model) -> tuple[bool, bool]:
    ceiling = model.limits.ceiling
    is_running = bool(model.target and model.target.running)
    return bool(is_running and ceiling and ceiling.verified), is_running or bool(
        model.limits.window
    )


def _row(model: Model) -> Json:
    limits, ceiling = model.limits, model.limits.ceiling
    window, max_safe_ctx = limits.values
    seen_at = ceiling and ceiling.seen_at
    return {
        "model": model.name or model.id,
        "window": limits.allowed,
        "server_window": window,
        "max_window": limits.max_window,
        "shortage": limits.shortage,
        "unprotected": model.is_unprotected,
        "max_safe_ctx": max_safe_ctx,
        "ceiling": ceiling and ceiling.value,
        "source": ceiling and ceiling.source,
        "verified": ceiling and ceiling.verified,
        "vision": model.traits.vision,
        "age_seconds": round(time.monotonic() - seen_at) if seen_at else None,
        "lookup_failure": model.failure and str(model.failure),
    }


def _json(value: Json) -> web.Response:
    """Return a JSON response. It is indented, since people read it with curl."""
    return web.Response(
        body=msgspec.json.format(msgspec.json.encode(value)) + b"\n",
        content_type="application/json",
    )
