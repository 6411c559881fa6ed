"""For `explain`: where a trim's tokens went, and what became of each message."""

from collections import Counter
from collections.abc import Sequence

from msgspec import Struct

from skein_proxy.status.steps import why_dropped
from skein_proxy.trim.conversation import Conversation, Role
from skein_proxy.trim.history.steps import Voice
from skein_proxy.trim.render.shown import Trim
from skein_proxy.trim.report import Fate, Reason
from skein_proxy.trim.size import Costs

_RECORD = (Reason.RECORD, Reason.OLD_RESULT)
_BESIDE_WORDS = (Reason.LEAD, Reason.JOURNAL)


class Totals(Struct):
    """Tokens in the prompt that was sent."""

    system: int = 0
    tools: int = 0  # with the few tokens that the chat template adds to any prompt
    words: int = 0  # the user's, with the ends of the replies that they answer
    record: int = 0  # the journal of folded steps, the calls that carry it, and the working set
    recent: int = 0  # the steps that stay whole


class Line(Struct, frozen=True, gc=False):
    """One message. Sizes are tokens."""

    index: int
    role: str
    before: int
    after: int
    fate: Fate
    reason: str


class Account(Struct, frozen=True):
    totals: Totals
    messages: Sequence[Line]


def account(conversation: Conversation, costs: Costs, trim: Trim) -> Account:
    """The totals and a line for each message, from a trim and what it was planned with."""
    messages = conversation.messages
    last_user = max((n for n, each in enumerate(messages) if each.role is Role.USER), default=0)
    dropped = _why_dropped(trim)
    frames = Counter[int]()  # of the calls that stay, from steps that were parted by call
    for turn in (each.turn for each in trim.shown if each.turn.is_part):
        frames.update(dict.fromkeys(turn.messages, 0) | {turn.messages[0]: turn.frames.tokens})
    lines = []
    for index, message in enumerate(messages):
        old = index < last_user
        before = costs.of_message(message, old).tokens
        reason = trim.kept.get(index)
        after = before if reason else 0
        for number, piece in enumerate(message.pieces if reason else ()):
            edit = trim.edits.get(index, {}).get(number)
            is_gone = trim.parted.get(index) is (Role.USER if piece.call else Role.TOOL)
            if edit or is_gone or number in trim.folded.get(index, ()):
                after += (edit.size.tokens if edit else 0) - costs.of_piece(piece, old).tokens
        if trim.parted.get(index) is Role.TOOL:
            after -= costs.of_frame(message).tokens
        if index in frames and message.role is Role.ASSISTANT:
            after += frames[index] - costs.of_frame(message).tokens
        reason = reason or dropped[index]
        role = message.role.name.lower()
        lines.append(Line(index, role, before, after, reason.fate, reason.sentence))
    return Account(_totals(costs, trim), lines)


def _why_dropped(trim: Trim) -> dict[int, Reason]:
    recorded = {trace.turn for shown in trim.shown for trace in shown.traces}
    reasons: dict[int, Reason] = {}
    for turn in trim.turns:
        reasons |= dict.fromkeys(turn.messages, why_dropped(turn, turn.number in recorded))
    return reasons


def _totals(costs: Costs, trim: Trim) -> Totals:
    tools, turns = costs.template.base, sum(each.size.tokens for each in trim.shown)
    totals = Totals(system=trim.size.tokens - turns - tools, tools=tools)
    for shown in trim.shown:
        if shown.turn.voice is Voice.NOTE:
            totals.system += shown.size.tokens
        elif shown.turn.voice is Voice.REQUEST or (
            shown.turn.voice is Voice.REPLY and shown.reason in _BESIDE_WORDS
        ):
            totals.words += shown.size.tokens
        elif shown.reason is Reason.CARRIER:
            totals.record += shown.size.tokens
        else:
            record = sum(
                edit.size.tokens for edit in shown.edits.values() if edit.reason in _RECORD
            )
            totals.record += record
            totals.recent += shown.size.tokens - record
    return totals
