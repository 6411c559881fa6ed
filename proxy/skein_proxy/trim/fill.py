"""The second half of a cut: the record, the recent steps and the excerpts.

The record takes what it needs, up to its share. The others take only part of what is then left, so
that the prompt can grow for many turns before the next cut.
"""

from collections.abc import Sequence

from skein_proxy.trim.conversation import Kind
from skein_proxy.trim.draft import LEAST_TEXT, Draft
from skein_proxy.trim.excerpts import add_excerpts, out_of_view, size_of
from skein_proxy.trim.frame import FREED
from skein_proxy.trim.history import History
from skein_proxy.trim.rank import Pool
from skein_proxy.trim.record import Record
from skein_proxy.trim.report import FRAME, Reason, Shown
from skein_proxy.trim.size import Size
from skein_proxy.trim.steps import LONG, Turn, Voice

# Shares of the room.
RECORD = 1 / 25
SMALL_RECORD = 1 / 4  # in a small room the record may take this, up to `_USEFUL_RECORD`
RECORD_HELD = 3 / 32  # what the record may take of the part that a cut would free
RECENT = 1 / 50  # the newest steps stay whole up to this
WELL_FREED = 0.3  # excerpts give way in part, so that a cut frees this
CHAT_FREED = 0.52  # what a cut of a chat frees, if the words allow

CHAT_LEAST_DEPTH = 0.12  # of the free room, which is filled all the same

_AMPLE = 32_000  # tokens of room, past which more excerpts buy less and less
_USEFUL_RECORD = Size(1100, 3300)  # about sixty lines
_PINNED = (
    Reason.LONG_TEXT,
    Reason.WORDS,
    Reason.DOCUMENT,
    Reason.IN_HAND,
    Reason.TOOL,
    Reason.SUMMARY,
    Reason.PLAN,
)


def fill(
    draft: Draft, pool: Pool, turns: range, limit: Size, most: Size, depth: float
) -> tuple[Pool, int]:
    """Fill `depth` of the way to `limit` from these turns, and never past `most`.

    Gives the pool for the next cut, and the number of the first recent turn.
    """
    room, record = draft.history.room, Record(draft, turns.start)
    pool = pool.with_turns(draft.history.turns)
    share = (room * RECORD).at_least((room * SMALL_RECORD).at_most(_USEFUL_RECORD))
    # Long texts may fill the room up to `most`. With no record at all, work is done again for ever.
    most_with_record = most + room * RECORD_HELD
    for_record = record.need(share.at_most(most_with_record - draft.size))
    old = out_of_view(draft, pool.blocks)
    free = limit - draft.size - for_record
    spare = _spare(draft.history, free, depth)
    if not old:  # a chat, whose words shift at every cut, so that the server reads it all again
        spare = spare.at_most(free - room * CHAT_FREED).at_least(free * CHAT_LEAST_DEPTH)
    if _has_large_reply(draft.history.turns[turns.start : turns.stop][-4:], room):
        spare = free  # a deep cut would take most of that one text for a small excess
    target = most.at_most(draft.size + for_record + spare)

    # Where there are few old results to choose from, more steps stay whole.
    recent = draft.size + (room * RECENT).at_least(spare - size_of(old))
    first_recent = _keep_recent(draft, turns, recent.at_most(target - for_record), in_part=not old)
    record.add_lines(share.at_most(most_with_record - draft.size))

    pool = add_excerpts(draft, record, pool, target, most)
    record.write()
    if (limit - room * FREED).within(most):  # and not in a squeeze, where every token counts
        record.mark_if_empty()
    return pool, first_recent


def _spare(history: History, free: Size, depth: float) -> Size:
    """What recent steps and excerpts take of the free room. The server reads it all again."""
    thrift = (_AMPLE / max(history.room_in_tokens, _AMPLE)) ** 0.3
    wanted = free * (depth * max(thrift, 2 / 3))
    return wanted.at_most((free - history.room * WELL_FREED).at_least(wanted * (3 / 4)))


def _has_large_reply(turns: Sequence[Turn], room: Size) -> bool:
    items = (item for turn in turns if turn.voice is Voice.REPLY for item in turn.items)
    return any(item.kind is Kind.TEXT and item.size.share_of(room) > 3 / 4 for item in items)


def _keep_recent(draft: Draft, turns: range, limit: Size, in_part: bool) -> int:
    """Whole turns, newest first, and with `in_part` what fits of the next. Gives the oldest."""
    history, first = draft.history, turns.stop
    notes = set(history.notes.values())
    for number in reversed(turns):
        turn, present = history.turns[number], draft.shown.get(number)
        is_repeated_note = turn.voice is Voice.NOTE and turn not in notes
        if is_repeated_note or (present and present.reason in FRAME):
            continue
        reason = present.reason if present and present.reason in _PINNED else Reason.RECENT
        forms = draft.with_lead(draft.settled(turn, reason))
        if not draft.offer(forms, limit):
            return number if in_part and _keep_part(draft, forms, limit) else first
        first = number
    return first


def _keep_part(draft: Draft, forms: Sequence[Shown], limit: Size) -> bool:
    """The last of the forms is too large, so keep as much of its longest text as fits."""
    *lead, whole = forms
    turn = whole.turn
    texts = [item for item in turn.items if item.kind is Kind.TEXT and len(item.text) > LONG]
    if not texts or turn.voice is Voice.WORK or whole.reason is Reason.LONG_TEXT:
        return False
    item = max(texts, key=lambda item: len(item.text))
    wanted = item.size - (draft.size + draft.growth(forms) - limit)
    if not LEAST_TEXT.within(wanted):
        return False
    reason = Reason.OLD_REPLY if turn.voice is Voice.REPLY else Reason.OLD_TEXT
    part = draft.edited(whole, {item.place: draft.shortened(turn, item, wanted, reason)})
    return draft.growth([part]).tokens > 0 and draft.offer([*lead, part], limit)
