"""What happened to a request, in words for the page."""

from collections.abc import Iterator

from skein_proxy.http.record import Record
from skein_proxy.status.cost import duration, has_lost_cache, read_again, seconds_lost
from skein_proxy.status.history import Exchanged

# A backend's own message may quote the prompt, so the page says what its status or our code means.
_CAUSES: dict[str | int, str] = {
    "backend_error": "The server began a reply, then reported an error. Its own log has more.",
    "backend_reply_broken": "The server's reply broke off. Look in its log for a crash.",
    "pool_full": "Requests that ran together filled the memory that they share in the server.",
    400: "The server refused the request.",
    401: "The server refused the key.",
    403: "The server refused the client.",
    404: "The server has no such model or route.",
    429: "The server is taking no more requests.",
    499: "The client hung up.",
    503: "The server is loading a model, or is not ready.",
}


def problems(record: Record, is_local: bool) -> Iterator[str]:
    if record.failure:
        cause = record.cause or _CAUSES.get(record.failure, "")
        yield f"{record.status} {record.failure}: {cause} {record.private * is_local}".strip()
    elif record.status >= 400:
        cause = _CAUSES.get(record.status, "The server answered with an error. Its log has more.")
        yield f"{record.status}: {cause}"
    if record.report and record.report.by_server:
        yield f"The server itself cut {record.report.by_server:,} tokens from the prompt."
    if record.cut_off:
        yield "The reply was cut off at the end of the context window."


def lost_cache(request: Exchanged) -> str:
    """Say why the server read old tokens again with no new cut, if it did."""
    if not has_lost_cache(request):
        return ""
    changed = {"the system prompt": request.has_new_system, "the tools": request.has_new_tools}
    if what := " and ".join(name for name, is_new in changed.items() if is_new):
        cause = f"{what} changed"
    elif request.follows_another:
        cause = "another conversation ran in between"
    else:
        cause = "perhaps the agent changed its history, or the server dropped the cache"
    return f"The prompt cache was lost with no new cut: {cause}."


def changes(request: Exchanged) -> Iterator[str]:
    """Yield a sentence for each thing that the proxy did to the request."""
    record, report = request.record, request.record.report
    if record.is_unseen:
        yield "The model saw none of it."
        return
    if record.is_untrimmable:
        yield f"This request to {record.path} is not trimmed, so the server may cut it unseen."
    elif request.is_cut:
        again = f"{'' if record.reused is not None else 'up to '}{read_again(request):,}"
        lost = duration(seconds_lost(request))
        yield f"New cut. Making it, and reading {again} old tokens again, cost {lost}."
    elif record.cut is not None and report and not report.touches_history:
        yield "Only tools or lists of skills were shortened."
    elif record.cut is not None:
        yield "Trimmed as before."
    elif record.sends and not (report and report.is_mended):
        yield "Sent as it came."
    if report and report.repaired:
        yield f"Mended {_several(report.repaired, 'tool call')} with cut-off or empty arguments."
    if report and report.unsupported:
        yield f"Replaced {_several(report.unsupported, 'attachment')} that the model cannot take."
    if report and report.surrogates:
        yield f"Replaced {_several(report.surrogates, 'broken character')}."
    if report and report.moved:
        yield f"Moved or joined {_several(report.moved, 'message')} to suit the chat template."
    if report and report.thinking:
        yield f"Limited the model's thinking to {report.thinking:,} tokens."
    if report and report.cap:
        yield f"Lowered the limit on the reply to {report.cap:,} tokens."
    if record.waited:
        yield f"Waited {duration(record.waited)} for other requests."


def _several(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"
