"""The proxy's own routes."""

import asyncio
import copy
import re
import time
from collections.abc import Awaitable, Callable
from dataclasses import replace

import msgspec
from aiohttp import web
from prometheus_client import CONTENT_TYPE_LATEST

from skein_proxy import __version__
from skein_proxy.apis.base import Json
from skein_proxy.backends.caller import CallFailed
from skein_proxy.backends.catalog import Catalog
from skein_proxy.backends.client import Credentials, credentials_in
from skein_proxy.backends.listing import Listing
from skein_proxy.backends.model import Model
from skein_proxy.http import errors
from skein_proxy.http.errors import Failure
from skein_proxy.http.gate import is_wholly_local
from skein_proxy.http.services import Services
from skein_proxy.status.activity import Activity
from skein_proxy.status.explain import explain
from skein_proxy.status.history import WHOLE_REQUESTS, Entry, Texts, texts_of

PREFIX = "/_proxy/"

_Handler = Callable[[web.BaseRequest, bytes], Awaitable[web.Response]]


def is_ours(path: str) -> bool:
    return f"{path}/".startswith(PREFIX)


class Status:
    def __init__(self, services: Services, activity: Activity) -> None:
        self._services = services
        self._catalogs = services.catalogs
        self._activity = activity
        self._routes: dict[str, tuple[str, _Handler]] = {
            "": ("GET", self._page),
            "requests/NUMBER": ("GET", self._view),
            "health": ("GET", self._health),
            "windows": ("GET", self._windows),
            "metrics": ("GET", self._metrics),
            "refresh": ("POST", self._refresh),
            "explain": ("POST", self._explain),
        }

    async def handle(self, request: web.BaseRequest, path: str, body: bytes) -> web.Response:
        name = re.sub("^requests/[^/]+$", "requests/NUMBER", path[len(PREFIX) :].rstrip("/"))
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
        from skein_proxy.status import page  # only now, so that starting does not wait for Jinja

        entries, warnings = self._activity.history.entries, self._activity.warnings
        queued = self._catalogs.queued()
        html = page.render_page(
            self._backend(), self._models(), entries, warnings, queued, is_wholly_local(request)
        )
        return web.Response(text=html, content_type="text/html", headers=page.HEADERS)

    async def _view(self, request: web.BaseRequest, body: bytes) -> web.Response:
        entry = self._activity.history.find(request.path.rstrip("/").rpartition("/")[2])
        if not (entry and entry.has_view):
            raise Failure(
                404, "not_found", f"That request is not kept. See {PREFIX} for those that are."
            )
        why_no_text = None
        if not self._services.inspects:
            why_no_text = "To see the text as well, start skein-proxy with --inspect."
        elif not is_wholly_local(request):
            why_no_text = "The text is shown only on the proxy's own machine."
        elif not entry.sight:
            why_no_text = (
                f"The text is kept for the last {WHOLE_REQUESTS} trimmed requests at most."
            )
        return await asyncio.to_thread(_view_of, copy.copy(entry), why_no_text)

    async def _refresh(self, request: web.BaseRequest, body: bytes) -> web.Response:
        before = {row["model"]: row for row in self._models()}
        for catalog in [catalog for catalog in self._catalogs if catalog.known()] or [
            self._catalogs.at()
        ]:
            await self._survey(catalog, credentials_in(request.headers))
        rows = self._models()
        changed = [
            {"model": row["model"], "figure": figure, "from": old, "to": row[figure]}
            for row in rows
            for figure in ("window", "max_safe_ctx", "ceiling", "verified")
            if (old := before.get(row["model"], {}).get(figure)) != row[figure]
        ]
        return _json({"changed": changed, "models": rows})

    async def _survey(self, catalog: Catalog, credentials: Credentials) -> None:
        ask = replace(catalog.caller(credentials), surveying=True)
        try:
            listed = (await catalog.survey(await Listing.fetch(ask), ask, None)).values()
        except CallFailed as cause:
            raise errors.unreachable(self._services.client.url, cause) from None
        for model in catalog.known():
            model.schedule.arm()  # what only a request may ask is asked by the next one
            if model not in listed:
                await asyncio.wait([catalog.look_up(model, ask)])

    async def _explain(self, request: web.BaseRequest, body: bytes) -> web.Response:
        return _json(await explain(self._services, request, body))

    def _backend(self) -> Json:
        catalog = self._catalogs.main
        return {
            "url": self._services.client.url,
            "kind": catalog.backend.name if catalog.is_identified else None,
            "reachable": self._services.client.reachable,
        }

    def _models(self) -> list[Json]:
        return sorted(map(_row, self._catalogs.known()), key=lambda row: str(row["model"]))


def _view_of(entry: Entry, why_no_text: str | None) -> web.Response:
    from skein_proxy.status import page

    sight = entry.sight
    account = sight.account() if sight else entry.account
    assert account
    texts: Texts = ()
    if sight and sight.bodies and not why_no_text:
        texts = texts_of(sight.api, sight.bodies, account)
    html = page.render_view(entry, account, texts, why_no_text)
    return web.Response(text=html, content_type="text/html", headers=page.HEADERS)


def _row(model: Model) -> Json:
    ceiling = model.limits.ceiling
    window, max_safe_ctx = model.limits.values
    return {
        "model": model.name or model.id,
        "window": window,
        "max_safe_ctx": max_safe_ctx,
        "ceiling": ceiling and ceiling.value,
        "source": ceiling and ceiling.source,
        "verified": ceiling and ceiling.verified,
        "vision": model.traits.vision,
        "age_seconds": ceiling and round(time.monotonic() - ceiling.seen_at),
        "lookup_failure": model.failure and str(model.failure),
    }


def _json(value: Json) -> web.Response:
    """Indented, since it is read with curl."""
    return web.Response(
        body=msgspec.json.format(msgspec.json.encode(value)) + b"\n",
        content_type="application/json",
    )
