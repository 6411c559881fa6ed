"""The user's words: keeping them, and saying where some are missing."""

from collections.abc import Iterable

from skein_proxy.trim import markers
from skein_proxy.trim.conversation import Kind
from skein_proxy.trim.draft import Draft, surrounded
from skein_proxy.trim.report import Reason, Shown
from skein_proxy.trim.size import Size, json_bytes
from skein_proxy.trim.steps import Item, Turn, Voice

NOTES = 1 / 3  # of the words' budget: the most that system notes and reminders take


def keep_words(draft: Draft, start: int, budget: Size, limit: Size | None) -> bool:
    """Keep the newest notes and requests. Says whether every request from `start` on is in view."""
    history = draft.history
    spent, _ = keep_newest(draft, reversed(history.notes.values()), start, budget * NOTES, limit)
    # Short turns first, so that what is left of old pastes cannot push them out.
    short, long = reversed(history.short_requests), reversed(history.long_requests)
    on_short, all_short = keep_newest(draft, short, start, budget - spent, limit)
    return keep_newest(draft, long, start, budget - spent - on_short, limit)[1] and all_short


def keep_newest(
    draft: Draft, turns: Iterable[Turn], start: int, budget: Size, limit: Size | None
) -> tuple[Size, bool]:
    """Keep turns in brief until one does not fit. Gives their size, and whether all did."""
    spent = Size()
    limit = limit and limit - size_of_warnings(draft, start)
    for turn in turns:
        if turn.number < start:
            break
        present = draft.shown.get(turn.number)
        if present and present.reason is not Reason.WORDS:
            continue  # it stays for a reason of its own
        shown = present or draft.brief(turn, Reason.WORDS)
        if turn.voice is Voice.NOTE:
            whole = draft.whole(turn, Reason.WORDS)
            shown = whole if (spent + whole.size).within(budget) else shown
        forms = draft.with_lead(shown)
        size = sum((form.size for form in forms), Size())
        lead = draft.shown.get(turn.lead.number) if turn.lead else None
        if lead and lead.reason is Reason.LEAD:
            size += lead.size
        following = draft.history.request_after(turn) if turn.voice is Voice.REQUEST else None
        if following and following.number not in draft.shown:  # it may need a warning
            size += _size_of_warning(draft)
            limit = limit and limit - _size_of_warning(draft)
        if not ((spent + size).within(budget) and draft.offer(forms, limit)):
            return spent, False
        spent += size
    return spent, True


def warn(draft: Draft, start: int) -> None:
    """An order must not seem to stand when the turn that may have withdrawn it is gone."""
    tokens = draft.costs.of_marker(markers.TURNS_MISSING)
    for shown, item in _outdated(draft, start):
        edits = surrounded(shown, item, "", markers.TURNS_MISSING, tokens, Reason.WARNED)
        draft.put(draft.edited(shown, edits))


def size_of_warnings(draft: Draft, start: int) -> Size:
    """What `warn` would add now."""
    return _size_of_warning(draft) * len(_outdated(draft, start))


def _size_of_warning(draft: Draft) -> Size:
    return Size(draft.costs.of_marker(markers.TURNS_MISSING), json_bytes(markers.TURNS_MISSING))


def _outdated(draft: Draft, start: int) -> list[tuple[Shown, Item]]:
    """The last text of each request that is in view while the next request is not."""
    requests = {
        shown.turn: shown
        for shown in draft.shown.values()
        if shown.turn.voice is Voice.REQUEST and shown.reason is not Reason.BRIDGE
    }
    found = []
    for turn, shown in requests.items():
        following = draft.history.request_after(turn)
        if following and following not in requests and turn.number >= start:
            texts = [
                item for item in turn.items if item.kind is Kind.TEXT or item.place in shown.edits
            ]
            found += [(shown, item) for item in texts[-1:]]
    return found
