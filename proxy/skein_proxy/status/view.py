"""The view of one request: what the model saw, part by part and step by step."""

import contextlib
from collections.abc import Mapping, Sequence

from aiohttp import web

from skein_proxy.apis.base import Unreadable
from skein_proxy.status.history import TEXT_MIB, Exchanged
from skein_proxy.status.page import page
from skein_proxy.status.steps import Fates, Part, Step, StepFate
from skein_proxy.status.texts import Texts

_LONGEST_SEARCH = 2000


def view(
    request: Exchanged, query: Mapping[str, str], is_local: bool, inspects: bool
) -> web.Response:
    """Render the page for one request. It may read megabytes, so call it off the event loop."""
    sight, steps, texts = request.sight, request.steps, None
    if sight and inspects and is_local:
        with contextlib.suppress(Unreadable):
            texts = Texts(sight)
            steps = texts.fates.steps({tool.name for tool in texts.original.tools.tools})
    elif sight and sight.sent.trim:
        steps = Fates(sight.sent.trim).steps(sight.sent.declared_tools)
    values = {"request": request, "record": request.record, "is_local": is_local, "texts": texts}
    if texts and (number := query.get("step")):
        step = next((each for each in steps if str(each.number) == number), None)
        return page("step.html", step=step, **values) if step else page("gone.html", 404)
    if texts and "prompt" in query:
        return page("prompt.html", **values)
    wanted = query.get("q", "")[:_LONGEST_SEARCH] if texts else ""
    return page(
        "view.html",
        steps=steps,
        parts={part: [step for step in steps if step.part is part] for part in Part},
        sizes=_sizes(request, steps, texts),
        fates=StepFate,
        wanted=wanted,
        found=texts.search(wanted) if texts and wanted.strip() else None,
        why_no_text=None if texts else _why_no_text(is_local, inspects),
        **values,
    )


def _sizes(request: Exchanged, steps: Sequence[Step], texts: Texts | None) -> dict[Part, int]:
    """The tokens in each part, scaled so that they add up to the server's count."""
    record = request.record
    sizes = {part: sum(step.sent_tokens for step in steps if step.part is part) for part in Part}
    fixed = (
        texts.costs.of_fixed(texts.original.conversation).tokens if texts else record.fixed_tokens
    )
    sizes[Part.OPENING] += fixed
    scale = (record.sent or sum(sizes.values())) / max(sum(sizes.values()), 1)
    sizes = {part: round(tokens * scale) for part, tokens in sizes.items()}
    sizes[Part.OPENING] += record.sent - sum(sizes.values()) if record.sent else 0
    return sizes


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
