"""The trimmer's way in: replay a conversation, from its start or from a checkpoint."""

import math
from collections import defaultdict
from collections.abc import Sequence
from itertools import takewhile

from msgspec import Struct
from msgspec.structs import replace

from skein_proxy.calls.authors import read_note
from skein_proxy.calls.record import Author
from skein_proxy.trim.conversation import Conversation, Kind, Message, Role
from skein_proxy.trim.history.splitting import split
from skein_proxy.trim.history.steps import Voice
from skein_proxy.trim.policy import POLICY
from skein_proxy.trim.render.shown import Shown, Trim
from skein_proxy.trim.replay import Replay
from skein_proxy.trim.report import CannotFit, Edit, Fate, Obstacle, Reason
from skein_proxy.trim.size import Costs, Size

_LOOSE_STEPS = 3  # a client may still change the last few: some move `cache_control` about


class Squeeze(Struct, frozen=True):
    """Extra room for one reply: with that many messages, old material goes until `limit` is met."""

    messages: int
    limit: Size


class Checkpoint:
    """Where the last plan for a conversation got to. One plan at a time may use it.

    It is only ever a short cut: a plan checks that it applies, and else starts from the beginning.
    """

    def __init__(self) -> None:
        self.replay: Replay | None = None
        self.messages: Sequence[Message] = ()  # those that the replay has taken in
        self.counts: dict[str, Sequence[int]] = {}  # of their texts
        self.terms: object = None  # everything else that it depends on
        self.is_wanted = True  # another thread clears this to stop the plan that is using it


class Stopped(Exception):
    """The plan was no longer wanted. Its checkpoint has the work that it had done."""


def plan(
    conversation: Conversation,
    costs: Costs,
    limit: Size,
    squeezes: Sequence[Squeeze] = (),
    checkpoint: Checkpoint | None = None,
) -> Trim | CannotFit:
    """The edits that bring `conversation` within `limit`; none if it is within it already.

    `squeezes` are sorted by their number of messages. `checkpoint` is used and then moved on.
    Raises `Stopped`.
    """
    outcome = _plan(conversation.with_short_lists(), costs, limit, squeezes, checkpoint)
    return _with_lists(outcome, conversation, costs) if isinstance(outcome, Trim) else outcome


def _plan(
    conversation: Conversation,
    costs: Costs,
    limit: Size,
    squeezes: Sequence[Squeeze],
    checkpoint: Checkpoint | None,
) -> Trim | CannotFit:
    messages, fixed = conversation.messages, costs.of_fixed(conversation)
    if not fixed.within(limit):
        return CannotFit(Obstacle.FIXED, fixed)
    room = _steady_room(limit, costs.of_fixed(conversation.unstamped()).at_least(fixed))
    checkpoint, folder = checkpoint or Checkpoint(), _working_folder(conversation)
    definitions = conversation.definitions

    def terms(length: int) -> object:
        past = [squeeze for squeeze in squeezes if squeeze.messages <= length]
        return room, limit, folder, costs.template, costs.image, past

    done = len(checkpoint.messages)
    # The system prompt may change, as long as the room does not.
    first = next((at for at, each in enumerate(messages) if each.role is not Role.SYSTEM), 0)
    applies = (
        checkpoint.terms == terms(done) and checkpoint.messages[first:] == messages[first:done]
    )
    applies = applies and checkpoint.counts.items() <= costs.counts.items()
    # The step after the checkpoint must still begin there.
    applies = applies and done < len(messages) - 1 and messages[done].role is Role.ASSISTANT
    if checkpoint.replay and applies:
        replay = checkpoint.replay.fork(costs, definitions)
    else:
        replay, done = Replay(costs, room, folder, definitions), 0
        checkpoint.replay, checkpoint.counts = None, {}
    steps = split(messages, done)
    firm = max(len(steps) - _LOOSE_STEPS, 0)
    # A prefill belongs to the step before it.
    has_prefill = len(steps) > 1 and all(messages[at].role is Role.ASSISTANT for at in steps[-1])
    eras = replay.era_starts(messages, steps)
    first_cut = max((number for number in eras if number <= firm), default=0)
    for number, step in enumerate(steps[: len(steps) - has_prefill]):
        is_stopped = not checkpoint.is_wanted
        if number and (number == firm or (is_stopped and first_cut < number < firm)):
            checkpoint.replay = replay.fork(costs, definitions)
            checkpoint.messages, checkpoint.terms = messages[: step.start], terms(step.start)
            texts = (
                piece.text
                for each in messages[max(done, first) : step.start]
                for piece in each.pieces
            )
            checkpoint.counts |= {
                text: costs.counts[text] for text in (*texts, *definitions.values())
            }
        if is_stopped:
            raise Stopped
        if number < first_cut:
            replay.take_in(messages, [step])
            continue
        last = steps[number:] if has_prefill and number == len(steps) - 2 else [step]
        replay.add(messages, last, begins_era=number in eras)
        for squeeze in squeezes:
            if step.start < squeeze.messages <= last[-1].stop:
                replay.squeeze(squeeze.limit - (limit - room))
    return _outcome(replay, messages, fixed, limit)


def _with_lists(trim: Trim, conversation: Conversation, costs: Costs) -> Trim:
    """Add the edits of the agent's lists to a trim that was planned with them made."""
    kept, edits, whole = dict(trim.kept), dict(trim.edits), trim.whole
    short = conversation.with_short_lists()
    for (index, number), text in conversation.lists.items():
        old, new = (
            costs.of_piece(each.messages[index].pieces[number], old=False)
            for each in (conversation, short)
        )
        whole += old - new
        if index in kept and number not in edits.get(index, ()):
            edits[index] = {**edits.get(index, {}), number: Edit(text, new, Reason.LISTS)}
            kept[index] = Reason.LISTS
    return replace(trim, kept=kept, edits=edits, whole=whole)


def _working_folder(conversation: Conversation) -> str:
    texts = (piece.text for message in conversation.fixed() for piece in message.pieces)
    return read_note("\n".join([conversation.system, *texts]), Author.AGENT).folder


def _steady_room(limit: Size, fixed: Size) -> Size:
    """The room, rounded down, so that a few tokens more or less in the fixed prompt move no cut."""

    def rounded(most: int, taken: int) -> int:
        rungs = math.ceil(math.log(max(most - taken, 1) / max(most, 1), POLICY.rung))
        return min(int(most * POLICY.rung**rungs), max(most - taken, 0))

    return Size(rounded(limit.tokens, fixed.tokens), rounded(limit.guard_bytes, fixed.guard_bytes))


def _outcome(
    replay: Replay, messages: Sequence[Message], fixed: Size, limit: Size
) -> Trim | CannotFit:
    """Return the replay's last prompt, message by message."""
    facts, whole, size = replay.facts, fixed + replay.facts.whole, fixed + replay.prompt.size
    shown, seam = list(replay.prompt.shown.values()), replay.prompt.seam
    is_cut = seam is not None or not size.within(limit)
    if is_cut and whole.within(limit) and not replay.is_squeezed:
        # It may have been over before the template hid its reasoning.
        size, shown, seam = whole, replay.uncut(), None
    elif not size.within(limit):
        images = [item for turn in facts.newest for item in turn.items if item.kind is Kind.MEDIA]
        if images and not images[-1].size.within(limit):
            return CannotFit(Obstacle.IMAGE, images[-1].size)
        return CannotFit(Obstacle.PINNED, size)
    opening = takewhile(lambda pair: pair[1].role is not Role.ASSISTANT, enumerate(messages))
    kept = {index: Reason.FIXED for index, each in opening if each.role is Role.SYSTEM}
    # The frame has moved on since the last cut gave its reasons.
    frame = dict.fromkeys(facts.newest, Reason.NEWEST) | dict.fromkeys(facts.latest, Reason.REQUEST)
    frame |= dict.fromkeys(facts.task(), Reason.TASK)
    edits: dict[int, dict[int, Edit]] = {}
    voices: dict[int, set[Role]] = defaultdict(set)  # of messages with both results and words
    for each in shown:
        reason = Reason.RECENT if each.reason is Reason.NEWEST else each.reason
        for index in each.turn.messages:
            if messages[index].role is Role.USER and messages[index].answers:
                voices[index].add(Role.TOOL if each.turn.voice is Voice.WORK else Role.USER)
            kept[index] = frame.get(each.turn, reason)
        for (index, number), edit in each.edits.items():
            edits.setdefault(index, {})[number] = edit
    for index, pieces in edits.items():
        reasons = (edit.reason for edit in pieces.values())
        kept[index] = max(reasons, key=lambda each: list(Fate).index(each.fate))
    parted = {index: roles.pop() for index, roles in voices.items() if len(roles) == 1}
    folded = _folded_pieces(messages, shown)
    kept |= dict.fromkeys(parted, Reason.PARTED) | dict.fromkeys(folded, Reason.SOME_CALLS)
    kept = dict(sorted(kept.items()))
    return Trim(
        size,
        whole,
        len(messages),
        kept,
        edits,
        parted,
        folded,
        shown,
        facts.turns,
        facts.task(),
        seam,
    )


def _folded_pieces(messages: Sequence[Message], shown: Sequence[Shown]) -> dict[int, set[int]]:
    """Return the pieces of folded calls that share a message with calls that stay."""
    work = [each.turn for each in shown if each.turn.voice is Voice.WORK]
    in_view = {item.place for turn in work for item in turn.items}
    folded: dict[int, set[int]] = {}
    for index in {index for turn in work for index in turn.messages}:
        is_models = messages[index].role is Role.ASSISTANT
        for number, piece in enumerate(messages[index].pieces):
            if (index, number) not in in_view and (is_models or piece.call is not None):
                folded.setdefault(index, set()).add(number)
    return folded
