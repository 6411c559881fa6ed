"""Writing the pages. Every value is escaped, and the only scripts that may run are our own."""

import base64
import hashlib
import time

import jinja2
from aiohttp import web

from skein_proxy.status import cost, now, opening, outcome, overview

_templates = jinja2.Environment(
    loader=jinja2.PackageLoader(__package__ or ""),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
_templates.filters |= {
    "number": lambda number: "unknown" if number is None else f"{number:,}",
    "clock": lambda moment: time.strftime("%H:%M:%S", time.localtime(moment)),
    "duration": cost.duration,
}
_templates.globals |= {"cost": cost, "now": now, "opening": opening, "outcome": outcome}
_templates.globals["latest_bar"] = overview.latest_bar


def _source_of(script: str) -> str:
    digest = hashlib.sha256(_templates.get_template(script).render().encode()).digest()
    return f"'sha256-{base64.b64encode(digest).decode()}'"


_HEADERS = {
    "Cache-Control": "no-store",
    "Referrer-Policy": "no-referrer",
    "Content-Security-Policy": (
        "default-src 'none'; style-src 'unsafe-inline'; img-src data:; connect-src 'self'; "
        "form-action 'self'; frame-ancestors 'none'; "
        f"script-src {_source_of('refresh.js')} {_source_of('place.js')}"
    ),
}


def page(template: str, status: int = 200, /, **values: object) -> web.Response:
    # A client's header can hold bytes that are no text.
    html = _templates.get_template(template).render(values).encode(errors="replace")
    return web.Response(
        body=html, status=status, content_type="text/html", charset="utf-8", headers=_HEADERS
    )
