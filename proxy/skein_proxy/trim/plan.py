"""The trimmer's way in: replay a conversation, from its start or from a checkpoint."""

from collections.abc import Sequence

from msgspec import Struct

from skein_proxy.trim.conversation import Conversation, Message, Role
from skein_proxy.trim.replay import Replay
from skein_proxy.trim.report import CannotFit, Obstacle, Trim
from skein_proxy.trim.size import Costs, Size
from skein_proxy.trim.steps import split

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


def plan(
    conversation: Conversation,
    costs: Costs,
    limit: Size,
    squeezes: Sequence[Squeeze] = (),
    checkpoint: Checkpoint | None = None,
) -> Trim | CannotFit:
    """The edits that bring `conversation` within `limit`; none if it is within it already.

    `squeezes` are sorted by their number of messages. `checkpoint` is used and then moved on.
    """
    messages, fixed = conversation.messages, costs.of_fixed(conversation)
    if not fixed.within(limit):
        return CannotFit(Obstacle.FIXED, fixed)
    checkpoint = checkpoint or Checkpoint()

    def terms(length: int) -> object:
        past = [squeeze for squeeze in squeezes if squeeze.messages <= length]
        return fixed, limit, costs.template, costs.image, past

    done = len(checkpoint.messages)
    applies = checkpoint.terms == terms(done) and checkpoint.messages == messages[:done]
    applies = applies and checkpoint.counts.items() <= costs.counts.items()
    # The step after the checkpoint must still begin there.
    applies = applies and done < len(messages) and messages[done].role is Role.ASSISTANT
    if checkpoint.replay and applies:
        replay = checkpoint.replay.fork(costs)
    else:
        replay, done = Replay(costs, fixed, limit), 0
        checkpoint.replay, checkpoint.counts = None, {}
    steps = split(messages, done)
    firm = max(len(steps) - _LOOSE_STEPS, 0)
    eras = replay.era_starts(messages, steps)
    first_cut = max((number for number in eras if number <= firm), default=0)
    for number, step in enumerate(steps):
        if number in eras and number >= first_cut:
            replay.begin_era()
        if number and number == firm:
            checkpoint.replay = replay.fork(costs)
            checkpoint.messages, checkpoint.terms = messages[: step.start], terms(step.start)
            texts = (piece.text for each in messages[done : step.start] for piece in each.pieces)
            checkpoint.counts |= {text: costs.counts[text] for text in texts}
        replay.add(messages, step, cuts=number >= first_cut)
        for squeeze in squeezes:
            if squeeze.messages - 1 in step and number >= first_cut:
                replay.squeeze(squeeze.limit)
    return replay.finish(messages)
