"""The proxy's own routes."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from dataclasses import replace

import msgspec
from aiohttp import web
from prometheus_client import CONTENT_TYPE_LATEST

from skein_proxy import __version__
from skein_proxy.apis.base import Json
from skein_proxy.backends.caller import CallFailed
from skein_proxy.backends.catalog import Catalog, Model
from skein_proxy.backends.client import Credentials, credentials_in
from skein_proxy.backends.listing import Listing
from skein_proxy.http import errors
from skein_proxy.http.errors import Failure
from skein_proxy.http.services import Services
from skein_proxy.status import page
from skein_proxy.status.activity import Activity
from skein_proxy.status.explain import explain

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
            "health": ("GET", self._health),
            "windows": ("GET", self._windows),
            "metrics": ("GET", self._metrics),
            "refresh": ("POST", self._refresh),
            "explain": ("POST", self._explain),
        }

    async def handle(self, request: web.BaseRequest, path: str, body: bytes) -> web.Response:
        name = path[len(PREFIX) :].rstrip("/")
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
        html = page.render(self._backend(), self._models(), self._activity.recent)
        headers = {"Content-Security-Policy": page.POLICY, "Cache-Control": "no-store"}
        return web.Response(text=html, content_type="text/html", headers=headers)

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
        return _json(
            await explain(
                self._services, body, request.query.get("api"), credentials_in(request.headers)
            )
        )

    def _backend(self) -> Json:
        catalog = self._catalogs.main
        return {
            "url": self._services.client.url,
            "kind": catalog.backend.name if catalog.is_identified else None,
            "reachable": self._services.client.reachable,
        }

    def _models(self) -> list[Json]:
        return sorted(map(_row, self._catalogs.known()), key=lambda row: str(row["model"]))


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
        "age_seconds": ceiling and round(time.monotonic() - ceiling.seen_at),
        "lookup_failure": model.failure and str(model.failure),
    }


def _json(value: Json) -> web.Response:
    """Indented, since it is read with curl."""
    return web.Response(
        body=msgspec.json.format(msgspec.json.encode(value)) + b"\n",
        content_type="application/json",
    )
