"""The status page, and the view of one request. Neither causes a backend call."""

import base64
import hashlib
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import jinja2

from skein_proxy.apis.base import Json
from skein_proxy.http.record import Record
from skein_proxy.status.history import Entry, Texts
from skein_proxy.trim.account import Account

# A backend's own message may quote the prompt, so the page says what its status or our code means.
_CAUSES: dict[str | int, str] = {
    "backend_error": "The backend reported an error in mid-stream. Its own log has more.",
    "backend_reply_broken": "The backend's reply broke off. Look in its log for a crash.",
    "pool_full": "Requests that ran together filled the server's shared pool.",
    400: "The backend refused the request.",
    401: "The backend refused the key.",
    403: "The backend refused the client.",
    404: "The backend has no such model or route.",
    429: "The backend is taking no more requests.",
    499: "The client hung up.",
    503: "The backend is loading a model, or is not ready.",
}

_templates = jinja2.Environment(
    loader=jinja2.PackageLoader(__package__ or ""),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
_templates.filters["number"] = lambda number: "unknown" if number is None else f"{number:,}"
_templates.filters["clock"] = lambda moment: time.strftime("%H:%M:%S", time.localtime(moment))

_SCRIPT_HASH = hashlib.sha256(_templates.get_template("refresh.js").render().encode()).digest()
HEADERS = {
    "Cache-Control": "no-store",
    "Content-Security-Policy": (
        "default-src 'none'; style-src 'unsafe-inline'; img-src data:; connect-src 'self'; "
        f"frame-ancestors 'none'; script-src 'sha256-{base64.b64encode(_SCRIPT_HASH).decode()}'"
    ),
}


@dataclass(frozen=True)
class _Row:
    record: Record
    sent: int  # tokens that went to the backend
    whole: int  # and those that the client sent
    ceiling: int
    cause: str | None  # of a failure
    view: int | None  # its number


def render_page(
    backend: Json,
    models: Sequence[Json],
    entries: Sequence[Entry],
    warnings: Mapping[str, Sequence[str]],
    queued: tuple[int, int],
    is_local: bool,
) -> str:
    return _templates.get_template("page.html").render(
        backend=backend,
        models=models,
        rows=[_row(entry) for entry in entries],
        warnings=warnings,
        is_local=is_local,
        waiting=queued[0],
        running=queued[1],
    )


def render_view(entry: Entry, account: Account, texts: Texts, why_no_text: str | None) -> str:
    record, totals = entry.record, account.totals
    parts = [
        ("system", "System prompt", totals.system),
        ("tools", "Tools and template", totals.tools),
        ("words", "The user's words", totals.words),
        ("record", "Journal and working set", totals.record),
        ("recent", "Recent steps", totals.recent),
    ]
    if record.window:
        free = record.window - record.reply_room - sum(tokens for _, _, tokens in parts)
        parts += [("free", "Room to grow", max(free, 0))]
        parts += [("reply", "Room for the reply", record.reply_room)]
    return _templates.get_template("view.html").render(
        row=_row(entry), parts=parts, lines=account.messages, texts=texts, why_no_text=why_no_text
    )


def _row(entry: Entry) -> _Row:
    record, report = entry.record, entry.record.report
    sent = report.after if report else record.tokens or 0  # as in the header and the log
    whole = sent + (report.removed if report else 0)
    view = entry.number if entry.has_view else None
    return _Row(record, sent, whole, record.ceiling or 0, _cause(record), view)


def _cause(record: Record) -> str | None:
    if record.failure:
        return f"{record.failure}: {record.cause or _CAUSES.get(record.failure, '')}"
    if record.status >= 400:
        return _CAUSES.get(record.status, "The backend answered with an error. Its log has more.")
    return None
