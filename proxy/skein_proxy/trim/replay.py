"""When to cut.

The history is replayed from its start, one turn at a time, and cut whenever it passes the limit. A
cut goes deep and is then left alone until the prompt is full again. So a longer history repeats
every earlier cut exactly, the server's prompt cache stays warm, and nothing has to be stored.

Cuts come in generations. Most leave alone what earlier cuts condensed, which the server then need
not read again. Once that part has grown too large, one cut ranks everything afresh.

A step that cannot fit beside the frame is shortened for its own turn only. The replay folds it when
the next step comes, and so gets back what it pushed out.

A very long history has eras, whose starts follow from its texts' sizes alone. Each begins with a
cut that owes nothing to earlier ones, so a replay need make no cuts before the last era.
"""

import copy
from collections.abc import Sequence

from skein_proxy.trim import recall
from skein_proxy.trim.conversation import Message, Role
from skein_proxy.trim.cut import SLACK, Cut, Legacy
from skein_proxy.trim.draft import Draft
from skein_proxy.trim.frame import FREED, newest_media
from skein_proxy.trim.history import History
from skein_proxy.trim.rank import Pool
from skein_proxy.trim.report import CannotFit, Obstacle, Reason, Shown, Trim
from skein_proxy.trim.size import Costs, Size
from skein_proxy.trim.steps import Turn, Voice, turns_of

# Shares of the spare room that a cut fills with recent steps and excerpts. The benchmarks chose
# them: deeper cuts lose more, and shallower ones make the server read more.
FULL_DEPTH = 0.4
PARTIAL_DEPTH = 0.34
# A cut is partial if what it must keep then takes at most this share of the room.
PARTIAL_UP_TO = 0.76

ERA = 1 << 18  # tokens in an era,
ERA_ROOMS = 3  # or this many rooms, if that is more
ERA_POOL = 2  # rooms of history from which an era's first cut takes its excerpts


class Replay:
    def __init__(self, costs: Costs, fixed: Size, limit: Size) -> None:
        self._fixed = fixed
        self._limit = limit
        self._history = History(limit - fixed)
        self._draft = Draft(self._history, costs, fixed, ())  # the prompt now
        self._legacy = Legacy()
        self._library = recall.Library()
        self._whole = fixed  # the size of the prompt with no cut
        self._hidden = Size()  # how much of that the template will hide once the user speaks
        self._tokens = 0  # in all texts so far, hidden or not
        self._is_cut = False
        self._is_squeezed = False
        self._oversized: int | None = None  # the first turn of a newest step that cannot fit

    def fork(self, costs: Costs) -> "Replay":
        """A copy that can go on by itself."""
        twin = copy.copy(self)
        twin._history = self._history.fork()
        twin._draft = Draft(twin._history, costs, self._fixed, self._draft.shown.values())
        self._library.rewind(len(self._history.turns))
        return twin

    def era_starts(self, messages: Sequence[Message], steps: Sequence[range]) -> set[int]:
        """Which of these next steps begin an era."""
        length, tokens = max(ERA, ERA_ROOMS * self._history.room_in_tokens), self._tokens
        starts = set()
        for number, step in enumerate(steps[:-1], 1):
            era = tokens // length
            tokens += self._tokens_in(messages, step)
            if tokens // length > era:
                starts.add(number)
        return starts

    def begin_era(self) -> None:
        """The pool is filled afresh from the last few rooms of history."""
        turns, budget = self._history.turns, ERA_POOL * self._history.room_in_tokens
        first = len(turns)
        while first and budget > 0:
            first -= 1
            budget -= (
                sum(item.size.tokens for item in turns[first].items) + turns[first].frames.tokens
            )
        self._legacy, self._is_squeezed = Legacy(pool=Pool(turns=first)), False
        self._cut_between_steps(start=0)

    def add(self, messages: Sequence[Message], step: range, cuts: bool = True) -> None:
        self._tokens += self._tokens_in(messages, step)
        if cuts and self._oversized is not None:
            self._cut_between_steps(self._aligned(self._oversized))
        is_opening = step.start == 0 and messages[0].role is not Role.ASSISTANT
        for turn in turns_of(messages, step, self._draft.costs, self._history.has_calls):
            if turn.voice is Voice.NOTE and is_opening:
                continue  # it is part of the fixed prompt
            self._take_in(turn)
            if not cuts:
                continue
            self._draft.put(self._draft.whole(turn, Reason.RECENT))
            # No client asks for a reply straight after one. `finish` sees to a prefill.
            if turn.voice is Voice.REPLY or self._oversized is not None:
                continue
            was_cut = not self._fits() and self._cut()
            if was_cut or turn.voice is Voice.REQUEST:
                self._recall()

    def squeeze(self, limit: Size) -> None:
        """Cut old material, if that brings the prompt nearer to `limit`."""
        if self._oversized is not None or self._draft.size.within(limit):
            return
        cut = self._new_cut(0, self._history.newest_step())
        if cut.keep_frame() and cut.keep_long_texts(may_shorten=False):
            cut.keep_words(and_all_of=self._draft.in_order())
            legacy = cut.keep_the_rest(FULL_DEPTH, limit - self._history.room * SLACK)
            if cut.draft.size.share_of(limit) < self._draft.size.share_of(limit):
                self._commit(cut, legacy)
                self._is_squeezed = True

    def finish(self, messages: Sequence[Message]) -> Trim | CannotFit:
        draft, turns = self._draft, self._history.turns
        if self._whole.within(self._limit) and not self._is_squeezed:
            # It may have been over before the template hid its reasoning.
            shown = [Shown(turn, {}, Size(), Reason.RECENT) for turn in turns]
            draft.reset(draft.edited(each, {}) for each in shown)
            return draft.as_trim(messages, self._whole, self._whole)
        if not self._fits() and (self._oversized is not None or not self._cut()):
            newest = self._history.newest_step()
            cut = self._new_cut(0, newest)
            if not (cut.keep_frame() or cut.keep_frame_shortened()):
                image = newest_media(newest)
                if image and not image.size.within(self._limit):
                    return CannotFit(Obstacle.IMAGE, image.size)
                return CannotFit(Obstacle.PINNED, cut.draft.size)
            self._complete(cut)
        return self._draft.as_trim(messages, self._draft.size, self._whole)

    def _tokens_in(self, messages: Sequence[Message], step: range) -> int:
        counts = self._draft.costs.counts
        return sum(sum(counts[piece.text]) for index in step for piece in messages[index].pieces)

    def _fits(self) -> bool:
        return self._draft.size.within(self._limit)

    def _take_in(self, turn: Turn) -> None:
        history, draft = self._history, self._draft
        since = history.last_by_user
        history.add(turn)
        self._whole += turn.frames
        if history.turns[-2:-1] and turn.messages[0] in history.turns[-2].messages:
            self._whole -= Size(0, turn.frames.guard_bytes)  # both turns of one message have them
        for item in turn.items:
            self._whole += item.size
            if item.old_size is not item.size:
                self._hidden += item.size - item.old_size
        if turn.by_user and self._hidden != Size():
            self._whole -= self._hidden
            self._hidden = Size()
            for number in range(max(since, 0), turn.number):
                if number in draft.shown:
                    draft.put(draft.edited(draft.shown[number], {}))

    def _cut(self) -> bool:
        """False if the newest step cannot fit, in which case nothing changes."""
        newest = self._history.newest_step()
        if self._cut_from(self._settled(), newest, PARTIAL_UP_TO):
            return True
        cut = self._new_cut(0, newest)
        if not cut.keep_frame():
            self._oversized = newest[0].number
            return False
        self._complete(cut)
        return True

    def _cut_between_steps(self, start: int) -> None:
        """A cut with no newest step. If there is room, the turns before `start` are left alone."""
        self._oversized = None
        if not self._cut_from(start, (), 1 - FREED):
            cut = self._new_cut(0, ())
            if not cut.keep_frame():
                cut.keep_frame_shortened()
            self._complete(cut)

    def _cut_from(self, start: int, newest: Sequence[Turn], share: float) -> bool:
        """A partial cut, if what must stay then fits in that share of the room."""
        if start == 0:
            return False
        cut = self._new_cut(start, newest)
        if not (cut.keep_frame() and cut.keep_long_texts(may_shorten=False) and cut.keep_words()):
            return False
        if not cut.draft.size.within(self._fixed + self._history.room * share):
            return False
        self._commit(cut, cut.keep_the_rest(PARTIAL_DEPTH, self._limit))
        return True

    def _complete(self, cut: Cut) -> None:
        """The rest of a full cut, once its frame is in place."""
        cut.keep_long_texts(may_shorten=True)
        cut.keep_words()
        self._commit(cut, cut.keep_the_rest(FULL_DEPTH, self._limit))

    def _new_cut(self, start: int, newest: Sequence[Turn]) -> Cut:
        kept = [shown for number, shown in self._draft.shown.items() if number < start]
        draft = Draft(self._history, self._draft.costs, self._fixed, kept)
        return Cut(draft, start, self._limit, newest, self._legacy)

    def _commit(self, cut: Cut, legacy: Legacy) -> None:
        self._draft, self._legacy, self._is_cut = cut.draft, legacy, True

    def _settled(self) -> int:
        """Where a partial cut starts: after what is condensed, or at a long text that has aged."""
        newer = {turn.number for turn, _ in self._history.long_texts[-2:]}
        aged = (
            shown.turn.number
            for shown in self._draft.in_order()
            if shown.reason is Reason.LONG_TEXT and shown.turn.number not in newer
        )
        return self._aligned(min(self._legacy.settled, next(aged, self._legacy.settled)))

    def _aligned(self, start: int) -> int:
        """`start`, moved back until it does not part a carrier from the turns in its record."""
        for shown in reversed(self._draft.in_order()):
            numbers = [shown.turn.number, *shown.recorded]
            if min(numbers) < start <= max(numbers):
                start = min(numbers)
        return start

    def _recall(self) -> None:
        requests = self._history.requests
        if not (self._is_cut and requests and requests[-1] in self._history.newest_step()):
            return
        forms = recall.wanted(self._draft, self._library, requests[-1])
        if forms and not self._draft.offer(forms, self._limit) and self._cut():
            self._draft.offer(recall.wanted(self._draft, self._library, requests[-1]), self._limit)
        self._oversized = None
