"""Every error that is the proxy's own. Agents act on the wording, so it is chosen with care."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from aiohttp import web

from skein_proxy.apis.base import Api, Json
from skein_proxy.apis.limits import MOST_VALUES
from skein_proxy.backends import overflow_fields
from skein_proxy.backends.caller import CallFailed
from skein_proxy.backends.visit import Visit
from skein_proxy.trim.report import CannotFit, Obstacle, ToolGroup
from skein_proxy.trim.size import UNLIMITED, Size
from skein_proxy.window.guard import Guard

_GROUPS_NAMED = 5
_LONGEST_NAME = 64


@dataclass
class Failure(Exception):
    status: int
    code: str
    message: str
    details: Json = field(default_factory=dict)
    private: str = ""  # the end of the message, if it has text that is not ours

    @property
    def error(self) -> Json:
        kind = "invalid_request_error" if self.status < 500 else "api_error"
        message = f"{self.message} {self.private}".rstrip()
        return {"message": message, "type": kind, "code": self.code, **self.details}

    def response(self, api: Api) -> web.Response:
        return web.Response(
            status=self.status, body=api.error_body(self.error), content_type="application/json"
        )


def unreachable(backend: str, cause: object) -> Failure:
    return Failure(
        502,
        "backend_unreachable",
        f"skein-proxy got no answer from the backend at {backend}: {cause}.",
    )


def window_unknown(cause: CallFailed, visit: Visit) -> Failure:
    said = cause.said[:500].decode(errors="replace")
    message = (
        f"{visit.backend.name} might cut this prompt silently, and skein-proxy could not read the "
        f"model's window: {cause}."
    )
    return Failure(503, "window_unknown", message, private=said.strip())


def broken_reply() -> Failure:
    return Failure(502, "backend_reply_broken", "The backend's reply broke off before its end.")


def body_over_limit(mib: int) -> Failure:
    # Neither 413 nor "too large": agents take both for a context overflow, and compact in a loop.
    message = (
        f"skein-proxy accepts request bodies of up to {mib} MiB. "
        "Its max_body_mib setting raises that."
    )
    return Failure(400, "body_over_limit", message)


def too_many_values() -> Failure:
    message = f"skein-proxy accepts JSON of up to {MOST_VALUES:,} values."
    return Failure(400, "body_over_limit", message)


def nested_too_deep() -> Failure:
    return Failure(
        400, "body_over_limit", "skein-proxy accepts JSON of up to 900 levels of nesting."
    )


def bad_request(message: str) -> Failure:
    return Failure(400, "bad_request", message)


def cannot_fit(reason: CannotFit, whole: Size, limit: Size, visit: Visit) -> Failure:
    """Return the error for a prompt that no trim can make fit.

    `whole` is the size that the client sent, and `limit` the size that a trim had to reach.
    """
    guard = visit.backend.guard
    size, allowed = _on_tighter_meter(reason.size, limit, guard)
    by_bytes = guard and size != reason.size.tokens
    taken = f"{size} tokens" + (f" by {guard.owner}'s byte count" if guard and by_bytes else "")
    match reason.obstacle:
        case Obstacle.FIXED:
            # No overflow wording: compacting cannot help, and an agent would try it in a loop.
            message = (
                f"The system prompt and tool definitions alone take {taken}, and this model has "
                f"room for {allowed}. {visit.how_to_enlarge}, or give the agent fewer "
                "tools or a shorter system prompt."
            )
            details = {"fixed_tokens": size, "room_tokens": allowed}
            return Failure(
                400, "fixed_prompt_too_large", message, details, _largest(reason.tool_groups)
            )
        case Obstacle.IMAGE if guard and reason.size.guard_bytes > limit.guard_bytes:
            cause = (
                f"The newest image alone is over {guard.owner}'s guard, which counts its "
                f"{reason.size.guard_bytes} bytes of base64 as text and allows "
                f"{limit.guard_bytes}. Send a smaller image."
            )
        case Obstacle.IMAGE:
            cause = f"The newest image alone takes about {size} tokens. Send a smaller image."
        case Obstacle.PINNED:
            cause = (
                f"At their shortest, the system prompt, the task and the newest turn take {taken}."
            )
        case Obstacle.REFUSED:
            cause = "The backend went on refusing it, and skein-proxy has stopped trimming."
    tokens, allowed = _on_tighter_meter(whole, limit, guard)
    allowed = min(allowed, tokens - 1)  # the backend refused it, whatever our figures say
    message = (
        f"prompt is too long: {tokens} tokens > {allowed} maximum. This model's maximum context "
        f"length is {allowed} tokens; the request exceeds the available context size "
        f"(context_length_exceeded). {cause}"
    )
    window = visit.limits.allowed or allowed
    return Failure(400, "context_length_exceeded", message, overflow_fields(tokens, window))


def _largest(groups: Sequence[ToolGroup]) -> str:
    named = (
        f"{group.name[:_LONGEST_NAME] or 'built in'} "
        f"({group.tools} tools, about {group.tokens} tokens)"
        for group in groups[:_GROUPS_NAMED]
    )
    return f"The largest groups of tools are: {', '.join(named)}." if groups else ""


def _on_tighter_meter(size: Size, limit: Size, guard: Guard | None) -> tuple[int, int]:
    """Return a size and its limit on the meter that is fuller: real tokens, or the guard's."""
    guard_is_tighter = size.guard_bytes * limit.tokens > size.tokens * limit.guard_bytes
    if guard and limit.guard_bytes < UNLIMITED and guard_is_tighter:
        return guard.as_tokens(size.guard_bytes), guard.as_tokens(limit.guard_bytes)
    return size.tokens, limit.tokens
