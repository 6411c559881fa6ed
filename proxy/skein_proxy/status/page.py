"""The status page. It shows what is already known, and never causes a backend call."""

import base64
import hashlib
import math
from collections.abc import Iterable, Sequence
from html import escape
from pathlib import Path
from string import Template

from skein_proxy.apis.base import Json
from skein_proxy.http.record import Record

_PAGE = Template(Path(__file__).with_name("page.html").read_text(encoding="utf-8"))
_SCRIPT = _PAGE.template.partition("<script>")[2].partition("</script>")[0]
POLICY = (
    "default-src 'none'; style-src 'unsafe-inline'; img-src data:; connect-src 'self'; "
    f"script-src 'sha256-{base64.b64encode(hashlib.sha256(_SCRIPT.encode()).digest()).decode()}'"
)

_STATES = {
    True: '<b class="good">answered</b> when last asked',
    False: '<b class="bad">did not answer</b> when last asked',
    None: "not asked yet",
}
_WIDTH, _HEIGHT, _LEFT, _TOP = 960, 220, 64, 10
_FEWEST_BARS = 40
_TRIMS_LISTED = 5


def render(backend: Json, models: Sequence[Json], recent: Sequence[Record]) -> str:
    kind = f" ({escape(backend['kind'])})" if backend["kind"] else ""
    windows = _table(
        ["Model", "Window", "max_safe_ctx", "Ceiling", "Source", "Verified", "Age (s)"],
        (
            [
                row[key]
                for key in (
                    "model",
                    "window",
                    "max_safe_ctx",
                    "ceiling",
                    "source",
                    "verified",
                    "age_seconds",
                )
            ]
            for row in models
        ),
        "None is known yet. The first request, or listing the models, looks them up.",
    )
    trims = _table(
        ["Request", "Tokens before", "After", "Messages masked", "Dropped", "Shortened"],
        [
            [outcome.id, cut.before, cut.after, cut.masked, cut.dropped, cut.shortened]
            for outcome in reversed(recent)
            if (cut := outcome.report)
        ][:_TRIMS_LISTED],
        "No recent request was trimmed.",
    )
    return _PAGE.substitute(
        main=f"<p>Backend {escape(backend['url'])}{kind}: {_STATES[backend['reachable']]}</p>"
        f"<h2>Windows</h2>{windows}<h2>Recent prompts, in tokens</h2>{_chart(recent)}<h2>Latest trims</h2>{trims}"
    )


def _table(head: Sequence[str], rows: Iterable[Sequence[object]], if_empty: str) -> str:
    body = "".join(
        "<tr>" + "".join(f"<td>{_cell(value)}</td>" for value in row) + "</tr>" for row in rows
    )
    if not body:
        return f"<p>{if_empty}</p>"
    return "<table><tr>" + "".join(f"<th>{name}</th>" for name in head) + f"</tr>{body}</table>"


def _cell(value: object) -> str:
    match value:
        case None:
            return "&ndash;"
        case bool():
            return "yes" if value else "no"
        case int():
            return f"{value:,}"
    return escape(str(value))


def _chart(recent: Sequence[Record]) -> str:
    if not recent:
        return "<p>No generation request yet.</p>"
    highest = max(max(_sizes(outcome)[1], outcome.ceiling or 0, 4) for outcome in recent)
    unit: int = 10 ** math.floor(math.log10(highest / 4))
    tick = math.ceil(highest / 4 / unit) * unit
    width = (_WIDTH - _LEFT) / max(len(recent), _FEWEST_BARS)

    def y(tokens: int) -> float:
        return round(_TOP + _HEIGHT * (1 - tokens / (4 * tick)), 1)

    shapes = [
        f'<line class="grid" x1="{_LEFT}" x2="{_WIDTH}" y1="{y(level)}" y2="{y(level)}"/>'
        f'<text x="{_LEFT - 8}" y="{y(level) + 4}" text-anchor="end">{level:,}</text>'
        for level in range(0, 5 * tick, tick)
    ]
    for number, outcome in enumerate(recent):
        x, (sent, whole) = _LEFT + number * width, _sizes(outcome)
        bar = f'x="{x + width * 0.1:.1f}" width="{width * 0.8:.1f}"'
        shapes.append(
            f"<g><title>{escape(f'{outcome.model and outcome.model.name}: {outcome.failure or outcome.status}, {outcome.report or sent}')}</title>"
        )
        shapes.append(f'<rect class="sent" {bar} y="{y(sent)}" height="{y(0) - y(sent):.1f}"/>')
        if whole > sent:
            shapes.append(
                f'<rect class="cut" {bar} y="{y(whole)}" height="{y(sent) - y(whole):.1f}"/>'
            )
        if outcome.failure or outcome.status >= 400:
            shapes.append(f'<rect class="bad" {bar} y="{y(0) + 2}" height="6"/>')
        if top := outcome.ceiling:
            shapes.append(
                f'<line class="ceiling" x1="{x:.1f}" x2="{x + width:.1f}" y1="{y(top)}" y2="{y(top)}"/>'
            )
        shapes.append("</g>")
    return (
        f'<svg viewBox="0 0 {_WIDTH} {_TOP + _HEIGHT + 12}" role="img" aria-label="Prompt sizes, oldest first">'
        f'{"".join(shapes)}</svg><p><span class="sent">&#9632;</span> sent &emsp;<span class="cut">&#9632;</span> '
        'trimmed away &emsp;<span class="bad">&#9632;</span> failed &emsp;<b>&mdash;</b> ceiling</p>'
    )


def _sizes(outcome: Record) -> tuple[int, int]:
    """What the backend read, and what the client sent."""
    sent = outcome.tokens or (outcome.report.after if outcome.report else 0)
    return sent, sent + (outcome.report.removed if outcome.report else 0)
