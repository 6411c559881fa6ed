"""The last resort: shortening the task, the latest request and the newest step."""

from bisect import bisect_left
from collections.abc import Sequence

from skein_proxy.trim.conversation import Kind
from skein_proxy.trim.draft import Draft, edit_of
from skein_proxy.trim.markers import REMOVED
from skein_proxy.trim.report import FRAME, Reason
from skein_proxy.trim.size import Size
from skein_proxy.trim.steps import Item, Turn, Voice

FREED = 1 / 8  # of the room: what a cut frees, so that the next turns keep the cache

# The shares of the room that a text may be cut to. They are few, so that a task which gives way to
# one step after another is mostly cut in the same place.
_LEVELS = [0.97**number for number in range(300)]
_SHORTEST_KEPT = Size(16, 64)  # of a shortened text, beside its marker


def shorten_frame(draft: Draft, newest: Sequence[Turn], limit: Size) -> bool:
    """Says whether the draft now fits.

    Reasoning goes first. Then the largest texts are cut down to one level, so that small ones stay
    whole. The newest image is spared, and so are calls unless nothing else will do.
    """
    frame = [shown for shown in draft.in_order() if shown.reason in FRAME]
    for shown in frame:
        draft.put(draft.edited(shown, draft.without_reasoning(shown.turn)))
    if draft.size.within(limit):
        return True
    spared = newest_media(newest)
    items = [
        (shown.turn, item) for shown in frame for item in shown.turn.items if item is not spared
    ]
    calls = [(turn, item) for turn, item in items if turn.is_call(item)]
    texts = [
        (turn, item)
        for turn, item in items
        if item.kind in (Kind.TEXT, Kind.RESULT, Kind.MEDIA) and not turn.is_call(item)
    ]
    return (
        _level(draft, texts, limit)
        or _remove_middle(draft, texts, limit)
        or _level(draft, texts + calls, limit)
    )


def _remove_middle(draft: Draft, texts: Sequence[tuple[Turn, Item]], limit: Size) -> bool:
    """There are too many parts or results to show some of each, so the middle ones go."""
    before = draft.in_order()
    inner = [
        (turn, item)
        for turn, item in texts[1:-1]
        if item.kind is Kind.RESULT or (item.kind is Kind.TEXT and turn.voice is Voice.REQUEST)
    ]
    for at in sorted(range(len(inner)), key=lambda at: abs(2 * at - len(inner))):
        turn, item = inner[at]
        edit = edit_of(item, REMOVED, draft.costs.of_marker(REMOVED), Reason.TOO_LARGE)
        if not draft.size_of(turn, item).within(edit.size):
            draft.put(draft.edited(draft.shown[turn.number], {item.place: edit}))
        if draft.size.within(limit):
            return True
    if inner and _level(draft, texts, limit):
        return True
    draft.reset(before)
    return False


def newest_media(newest: Sequence[Turn]) -> Item | None:
    media = [item for turn in newest for item in turn.items if item.kind is Kind.MEDIA]
    return media[-1] if media else None


def _level(draft: Draft, items: Sequence[tuple[Turn, Item]], limit: Size) -> bool:
    """Cut the items to the highest level at which the draft fits, if there is one."""
    room, least = draft.history.room, draft.gap() + _SHORTEST_KEPT
    sizes = [draft.size_of(turn, item) for turn, item in items]

    def at(level: float) -> list[Size]:
        wanted = []
        for (_, item), size in zip(items, sizes, strict=True):
            share = size.share_of(room)
            if share <= level:
                wanted.append(size)
            elif item.kind is Kind.MEDIA:
                wanted.append(draft.without_media(item).size)
            else:
                scaled = (size * (level / share)).at_least(least).at_most(size)
                wanted.append(scaled if scaled.share_of(room) < share else size)
        return wanted

    allowed = limit - draft.size + sum(sizes, Size())
    shortest = sum(at(_LEVELS[-1]), Size())
    if not shortest.within(allowed):
        return False
    goal = (allowed * (1 - FREED)).at_least(shortest)
    level = _LEVELS[
        bisect_left(_LEVELS, True, key=lambda level: sum(at(level), Size()).within(goal))
    ]
    for (turn, item), size, wanted in zip(items, sizes, at(level), strict=True):
        if wanted != size:
            shown = draft.shown[turn.number]
            text = item.with_earlier() if item.place in shown.edits else item
            edit = draft.shortened(turn, text, wanted, Reason.TOO_LARGE)
            draft.put(draft.edited(shown, {item.place: edit}))
    return draft.size.within(limit)
