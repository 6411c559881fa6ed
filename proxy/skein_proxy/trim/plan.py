"""Where to cut.

The history is replayed from its start, one step at a time, and cut whenever it passes the limit. A
cut goes deep and is then left alone until the prompt is full again. So a longer history repeats every
earlier cut exactly, the server's prompt cache stays warm, and nothing has to be stored.
"""

from collections import deque
from collections.abc import Callable

from skein_proxy.trim.conversation import Conversation, Role
from skein_proxy.trim.draft import Draft
from skein_proxy.trim.report import CannotFit, Obstacle, Trim
from skein_proxy.trim.size import UNLIMITED, Costs, Size
from skein_proxy.trim.steps import split

# How deep a cut goes, in shares of the room that is left beside what is always kept, the newest step
# included. That is 50 to 60% of the ceiling. The cache benchmark chose both: much deeper, and the mean
# fill falls under 70%.
MASK_TO = 0.47
DROP_TO = 0.54
# Masking leaves the cache intact up to the first new stub, and dropping does not. So a cut that
# masking brings this far down drops nothing.
GOOD_ENOUGH = 0.75

# Shares of the room beside the system prompt and tools: a task or request above the first leaves the
# agent no memory of its own steps, and is shortened to the second.
CROWDING = 0.9
SQUEEZE_TO = 0.6

Step = list[int]  # message indices


def plan(conversation: Conversation, costs: Costs, limit: Size) -> Trim | CannotFit:
    """The edits that bring `conversation` within `limit`; none if it is within it already."""
    if not costs.template.shows_old_reasoning and (
        size := costs.of_conversation(conversation)
    ).within(limit):
        return Trim(
            size, {}, {}
        )  # though it may have been over before the template hid its reasoning
    replay = _Replay(conversation, costs, limit)
    opening, *steps = split(conversation.messages)
    replay.open(opening)
    for step in steps:
        replay.add(step)
    return replay.finish()


class _Replay:
    def __init__(self, conversation: Conversation, costs: Costs, limit: Size) -> None:
        self._messages = conversation.messages
        self._costs = costs
        self._limit = limit
        self._draft = Draft(conversation, costs, guarded=limit.guard_bytes < UNLIMITED)
        self._opening: Step = []
        self._opening_size = Size()
        self._newest: Step = []
        self._summary: Step = []  # a plain first reply, which is where agents put their own summary
        self._requests: list[Step] = []  # the latest user request, and the latest remark since
        self._unmasked: deque[Step] = deque()
        self._undropped: deque[Step] = deque()
        self._attempts: set[tuple[str, tuple[int, ...]]] = set()

    def open(self, span: Step) -> None:
        self._opening = self._draft.add(span)
        self._opening_size = self._draft.size_of(self._opening)

    def add(self, span: Step) -> None:
        first = not self._newest
        if not first:
            self._unmasked.append(self._newest)
            self._undropped.append(self._newest)
        step = self._newest = self._draft.add(span)
        calls = any(self._messages[index].calls for index in step)
        if first and not calls:
            self._summary = step
        if any(self._messages[index].role is Role.USER for index in step):
            # User text that follows tool results is often the agent's own (a reminder, a screenshot),
            # so it must not take the real request's pin.
            self._requests = [*self._requests[:1], step] if calls else [step]
        if not self._draft.size.within(self._limit):
            self._make_room()

    def finish(self) -> Trim | CannotFit:
        draft = self._draft
        if draft.size.within(self._limit):
            return draft.finish()
        if not draft.fixed.within(self._limit):
            return CannotFit(Obstacle.FIXED, draft.fixed)
        self._cut(self._limit, self._limit, self._limit)
        image = next(reversed(draft.images(self._newest or self._opening)), None)
        if image and not (size := self._costs.of_piece(draft.piece(image), False)).within(
            self._limit
        ):
            return CannotFit(Obstacle.IMAGE, size)
        if not draft.size.within(self._limit):
            places = draft.places(dict.fromkeys([*self._pinned(), *self._newest]))
            draft.shorten(
                [at for at in places if at != image], draft.size - self._limit, self._room()
            )
        return (
            draft.finish()
            if draft.size.within(self._limit)
            else CannotFit(Obstacle.PINNED, draft.size)
        )

    def _make_room(self) -> None:
        draft = self._draft
        if not self._floor().within(self._limit) and draft.images(self._newest):
            self._edit_pinned(
                "mask", lambda pinned: draft.mask(pinned, pinned=False)
            )  # their images are old now
        room, size = self._room(), self._pinned_size()
        if not self._floor().within(self._limit) and size.share_of(room) > CROWDING:
            excess = size - room * SQUEEZE_TO
            self._edit_pinned(
                "shorten", lambda pinned: draft.shorten(draft.places(pinned), excess, room)
            )
        floor = self._floor()
        # A step too large for any cut is shortened for its own turn only, in `finish`. Later turns
        # mask it, and so get back the history that it pushed out.
        if floor.within(self._limit):
            spare = self._limit - floor
            self._cut(floor + spare * MASK_TO, floor + spare * GOOD_ENOUGH, floor + spare * DROP_TO)

    def _cut(self, mask_to: Size, enough: Size, drop_to: Size) -> None:
        draft = self._draft
        self._oldest_first(self._unmasked, mask_to, self._mask)
        if not draft.size.within(enough):
            self._oldest_first(
                self._undropped,
                drop_to,
                lambda step: step is not self._summary and self._drop(step),
            )
        if not draft.size.within(enough):
            self._oldest_first(self._undropped, drop_to, self._drop)

    def _oldest_first(self, steps: deque[Step], target: Size, edit: Callable[[Step], bool]) -> None:
        """Edit until the draft is within `target`. A step that `edit` is not done with stays queued."""
        spared = []
        while steps and not self._draft.size.within(target):
            if not edit(step := steps.popleft()):
                spared.append(step)
        steps.extendleft(reversed(spared))

    def _mask(self, step: Step) -> bool:
        pinned = step in self._requests
        self._draft.mask(step, pinned)
        return not pinned

    def _drop(self, step: Step) -> bool:
        if step in self._requests:
            return False
        self._draft.drop(step)
        return True

    def _edit_pinned(self, name: str, edit: Callable[[Step], None]) -> None:
        """Edit the task and requests for good. An edit that did not help is not tried on them again."""
        attempt = name, tuple(step[0] for step in self._old_requests())
        if attempt not in self._attempts:
            self._attempts.add(attempt)
            edit(self._pinned())
            self._opening_size = self._draft.size_of(self._opening)

    def _room(self) -> Size:
        return self._limit - self._draft.fixed

    def _floor(self) -> Size:
        """What would be left if every old step were dropped."""
        draft = self._draft
        return draft.fixed + draft.marker + self._pinned_size() + draft.size_of(self._newest)

    def _old_requests(self) -> list[Step]:
        return [step for step in self._requests if step is not self._newest]

    def _pinned(self) -> Step:
        return [index for step in (self._opening, *self._old_requests()) for index in step]

    def _pinned_size(self) -> Size:
        return sum(map(self._draft.size_of, self._old_requests()), self._opening_size)
