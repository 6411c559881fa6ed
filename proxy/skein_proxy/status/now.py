"""What a conversation is waiting for now, in words for the page."""

import time
from collections.abc import Collection

from skein_proxy.http.record import Stage
from skein_proxy.status.cost import duration
from skein_proxy.status.history import Dialogue, Exchanged


def state(dialogue: Dialogue, running: Collection[Exchanged]) -> list[str]:
    """Return a sentence for each request that the conversation has open, or one if it has none."""
    if dialogue.running:
        return [_of_request(each, running) for each in dialogue.running]
    last = dialogue.requests[-1].record
    idle = duration(max(time.time() - last.arrived - last.seconds, 0))
    ending = f"ended with status {last.status}" if last.status >= 400 else "was answered"
    return [f"Waiting for the agent or for you. Its last request {ending} {idle} ago."]


def tokens_in(request: Exchanged) -> int:
    """Return about how many tokens a running request has sent; 0 if that is not known."""
    record, before = request.record, request.dialogue.answered
    if record.report and record.report.is_trim:
        return record.report.after
    if record.sight and before and before.size:
        return before.record.sent * len(record.sight.sent.body) // before.size
    return request.usage.tokens if request.usage else 0


def _of_request(request: Exchanged, running: Collection[Exchanged]) -> str:
    record = request.record
    match record.stage:
        case Stage.LOOKING_UP:
            doing = "Waiting for the server to load the model, or to report its window"
        case Stage.TRIMMING:
            doing = "Being counted by the proxy, and trimmed if need be"
        case Stage.QUEUED:
            doing = "In the queue, until it fits in the server's memory beside the others"
        case Stage.READING if _waits_for_a_slot(request, running):
            doing = "In the server's queue, until the model has finished another request"
        case Stage.READING:
            doing = _reading(request)
        case Stage.WRITING:
            doing = f"The model is writing, and is at about {record.written:,} tokens"
    return f"{doing} ({duration(time.monotonic() - record.stage_began)} so far)."


def _reading(request: Exchanged) -> str:
    record, before, tokens = request.record, request.dialogue.answered, tokens_in(request)
    target = record.model and record.model.target
    doing = "reading" if not target or target.running else "loading the model, and then reading"
    prompt = f"about {tokens:,} tokens" if tokens else "the prompt"
    if before and record.cut not in (None, before.record.cut):
        prompt += ", with a new cut that has cost part of its cache"
    elif before and tokens > before.record.sent:
        prompt += f", of which {tokens - before.record.sent:,} are new"
    # A reply that is not streamed does not show where its reading ends.
    return f"The server is {doing} {prompt}" + (
        "" if record.is_stream else ", or writing the reply"
    )


def _waits_for_a_slot(request: Exchanged, running: Collection[Exchanged]) -> bool:
    ours = request.record
    others = [each.record for each in running if each.record.model is ours.model]
    writing = sum(each.stage is Stage.WRITING for each in others)
    ahead = sum(
        each.stage is Stage.READING and each.stage_began < ours.stage_began for each in others
    )
    return ours.slots is not None and writing + ahead >= ours.slots
