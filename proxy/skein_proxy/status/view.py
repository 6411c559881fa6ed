"""The view of one request: what the model saw, part by part and step by step."""

import contextlib
from collections.abc import Mapping

from aiohttp import web

from skein_proxy.apis.base import Unreadable
from skein_proxy.status.history import TEXT_MIB, Exchanged
from skein_proxy.status.overview import bar_of, usage_of
from skein_proxy.status.page import page
from skein_proxy.status.planned import planned
from skein_proxy.status.steps import Fates, Part
from skein_proxy.status.texts import Texts


def view(
    request: Exchanged, query: Mapping[str, str], is_local: bool, inspects: bool
) -> web.Response:
    """Render the page for one request. It may read megabytes, so call it off the event loop."""
    sight, steps, texts = request.sight, request.steps, None
    values = {"request": request, "record": request.record, "is_local": is_local}
    if request.record.is_unseen:
        return page("unseen.html", **values)
    if sight and inspects and is_local:
        with contextlib.suppress(Unreadable):
            texts = Texts(sight)
    if sight and (texts or sight.sent.trim):
        prompt = texts.planned if texts else planned(sight)
        steps = Fates(prompt.trim).steps(prompt.tools.names)
    if sight and not request.usage:
        request.usage = usage_of(sight)
    wanted = query.get("q", "") if texts else ""
    values |= {"texts": texts, "wanted": wanted}
    if texts and (number := query.get("step")):
        step = next((each for each in steps if str(each.number) == number), None)
        return page("step.html", step=step, **values) if step else page("gone.html", 404)
    if texts and "prompt" in query:
        return page("prompt.html", **values)
    return page(
        "view.html",
        steps=steps,
        parts={part: [step for step in steps if step.part is part] for part in Part},
        bar=bar_of(request),
        found=texts.search(wanted) if texts and wanted.strip() else None,
        why_no_text=None if texts else _why_no_text(is_local, inspects),
        **values,
    )


def _why_no_text(is_local: bool, inspects: bool) -> str:
    if not inspects:
        return (
            "To see files and commands, and to search the prompt, start skein-proxy with --inspect."
        )
    if not is_local:
        return "The text is shown only on the proxy's own machine."
    return (
        f"This request's text is not kept. All requests share {TEXT_MIB} MiB for that, and the "
        "latest of each conversation keeps its text longest."
    )
