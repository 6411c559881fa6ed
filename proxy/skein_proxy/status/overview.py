"""The main page's conversations: which are shown, in what order, and the bar of each."""

import asyncio
import contextlib
from collections.abc import Sequence

from msgspec import Struct

from skein_proxy.apis.base import Unreadable
from skein_proxy.http.record import Sight
from skein_proxy.status import now
from skein_proxy.status.history import Dialogue, Exchanged, History
from skein_proxy.status.planned import planned
from skein_proxy.status.usage import Bar, Usage

_CONVERSATIONS = 20
_SIDE_REQUESTS = 5


class Overview(Struct, frozen=True):
    """Conversations stand in the order in which they began, newest first, so none changes place."""

    dialogues: Sequence[Dialogue]
    active: Sequence[Dialogue]  # those with an open request, or else the one that had the last
    side: Sequence[Dialogue]  # the latest one-off requests, if there is any real conversation
    side_count: int

    @classmethod
    def of(cls, history: History) -> "Overview":
        begun = list(reversed(history.dialogues.values()))
        main = [each for each in begun if not each.is_one_off] or begun
        side = [each for each in begun if each.is_one_off] if len(main) < len(begun) else []
        latest = sorted(main, key=_last_active, reverse=True)[:_CONVERSATIONS]
        active = [each for each in latest if each.running] or latest[:1]
        shown = set(latest)
        latest_side = sorted(side, key=_last_active, reverse=True)[:_SIDE_REQUESTS]
        return cls([each for each in main if each in shown], active, latest_side, len(side))


async def measure(dialogues: Sequence[Dialogue]) -> None:
    """Work out the parts of each conversation's latest prompt, once and off the event loop."""
    for request in filter(None, map(_latest, dialogues)):
        sight = request.sight or request.record.sight
        if sight and not request.usage:
            request.usage = await asyncio.to_thread(usage_of, sight)


def usage_of(sight: Sight) -> Usage | None:
    with contextlib.suppress(Unreadable, RecursionError):
        return Usage.of(planned(sight))
    return None


def latest_bar(dialogue: Dialogue) -> Bar | None:
    request = _latest(dialogue)
    return bar_of(request) if request else None


def bar_of(request: Exchanged) -> Bar | None:
    record = request.record
    if not (request.usage and record.model):
        return None
    if request.number:
        tokens = record.sent or request.usage.tokens
        return Bar.of(request.usage, tokens, record.in_force)
    return Bar.of(request.usage, now.tokens_in(request), record.model.limits.in_force)


def _latest(dialogue: Dialogue) -> Exchanged | None:
    """The last prompt that the model read, or the first while the server is still reading it."""
    ended = (each for each in reversed(dialogue.requests) if not each.record.is_unseen)
    return next(ended, None) or next(iter(dialogue.running), None)


def _last_active(dialogue: Dialogue) -> tuple[bool, float]:
    last = dialogue.running[-1] if dialogue.running else dialogue.requests[-1]
    return bool(dialogue.running), last.record.arrived + last.record.seconds
