"""Where to cut.

The history is replayed from its start, one step at a time, and cut whenever it passes the limit. A
cut goes deep and is then left alone until the prompt is full again. So a longer history repeats every
earlier cut exactly, the server's prompt cache stays warm, and nothing has to be stored.
"""

from collections import deque
from collections.abc import Callable

from proxy.trim.conversation import Conversation, Kind, Role
from proxy.trim.draft import Draft
from proxy.trim.report import CannotFit, Obstacle, Trim
from proxy.trim.size import UNLIMITED, Costs, Size
from proxy.trim.steps import split

# Shares of the room that is left beside what is always kept.
CUT_TO = 0.49
# Masking leaves the cache intact up to the first new stub, and dropping does not. So a cut that
# masking brings this far down drops nothing.
GOOD_ENOUGH = 0.75

Step = list[int]  # message indices


def plan(conversation: Conversation, costs: Costs, limit: Size) -> Trim | CannotFit:
    """The edits that bring `conversation` within `limit`; none if it is within it already."""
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
        self._squeezed: set[int] = set()

    def open(self, span: range) -> None:
        self._opening = self._draft.add(span)
        self._opening_size = self._draft.size_of(self._opening)

    def add(self, span: range) -> None:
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
        self._cut(self._limit, self._limit)
        newest = draft.places(self._newest or self._opening)
        image = next((at for at in reversed(newest) if draft.piece(at).kind is Kind.IMAGE), None)
        if image and not (size := self._costs.of_piece(draft.piece(image), False)).within(self._limit):
            return CannotFit(Obstacle.IMAGE, size)
        if not draft.size.within(self._limit):
            places = draft.places(dict.fromkeys([*self._pinned(), *self._newest]))
            draft.shorten([at for at in places if at != image], draft.size - self._limit, self._room())
        return draft.finish() if draft.size.within(self._limit) else CannotFit(Obstacle.PINNED, draft.size)

    def _make_room(self) -> None:
        if not self._floor().within(self._limit):
            self._squeeze_pinned()
        floor = self._floor()
        # A step too large for any cut is shortened for its own turn only, in `finish`. Later turns
        # mask it, and so get back the history that it pushed out.
        if floor.within(self._limit):
            spare = self._limit - floor
            self._cut(floor + spare * CUT_TO, floor + spare * GOOD_ENOUGH)

    def _cut(self, target: Size, enough: Size) -> None:
        draft = self._draft
        self._oldest_first(self._unmasked, target, self._mask)
        if not draft.size.within(enough):
            self._oldest_first(self._undropped, target, lambda step: step is not self._summary and self._drop(step))
        if not draft.size.within(enough):
            self._oldest_first(self._undropped, target, self._drop)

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

    def _squeeze_pinned(self) -> None:
        """Shorten, for good, a task or request that fills the room, so that later steps can be kept."""
        room, pinned = self._room(), self._pinned_size()
        if pinned.share_of(room) <= 0.5 or self._draft.size_of(self._newest).share_of(room) > 1:
            return
        steps = [step for step in (self._opening, *self._old_requests()) if step]
        if not self._squeezed.issuperset(step[0] for step in steps):
            self._squeezed.update(step[0] for step in steps)
            self._draft.shorten(self._draft.places(self._pinned()), pinned - room * 0.5, room)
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
