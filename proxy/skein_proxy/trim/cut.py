"""One cut: the prompt is laid out afresh, beginning with what goes last.

1. the frame: the task, the latest request and the newest step
2. the user's words, each with the end of the reply before it (`words`)
3. the two newest long texts
4. small things that steer the work
5. the record of folded work, the recent steps, and excerpts of the older ones (`fill`)
"""

from collections.abc import Mapping, Sequence

from msgspec import Struct
from msgspec.structs import replace

from skein_proxy.trim import words
from skein_proxy.trim.conversation import Place
from skein_proxy.trim.draft import LEAST_TEXT, Draft
from skein_proxy.trim.fill import fill
from skein_proxy.trim.frame import FREED, shorten_frame
from skein_proxy.trim.rank import Pool
from skein_proxy.trim.report import FRAME, Edit, Reason, Shown
from skein_proxy.trim.size import Size
from skein_proxy.trim.steps import SHORT, Item, Turn, Voice

# Shares of the room.
WORDS = 1 / 3  # the most that the user's words take
WORDS_HELD = 1 / 8  # what they hold against the frame and the long texts
STEERING = 1 / 4
SLACK = 1 / 32  # left for what is only a guess, where no room need be freed

_LARGE = (*FRAME, Reason.LONG_TEXT)  # why a text may stay though it has to be shortened


class Legacy(Struct, frozen=True):
    """What one cut hands on to the next."""

    settled: int = 0  # the turns before this one are condensed already
    shortened: Mapping[Place, Edit] = {}  # texts that were too large, which stay as they are
    pool: Pool = Pool()


class Cut:
    """Call the `keep_` methods in their order.

    `draft` holds the turns before `start`, which are left as they are for the cache's sake.
    `newest` is empty for a cut that is made between two steps.
    """

    def __init__(
        self, draft: Draft, start: int, limit: Size, newest: Sequence[Turn], legacy: Legacy
    ) -> None:
        self.draft = draft
        self._history = draft.history
        self._room = draft.history.room
        self._start = start
        self._limit = limit
        self._roomy = limit - self._room * FREED  # only the frame and long texts may pass this
        self._newest = newest
        self._legacy = legacy
        self._frame: Sequence[Shown] = ()

    def keep_frame(self) -> bool:
        """Whether the frame fits beside the words that hold against it."""
        history, draft = self._history, self.draft
        for turn in history.latest_requests():
            self._keep_as_before(turn, Reason.REQUEST)
        for turn in history.task():
            self._keep_as_before(turn, Reason.TASK)
        reply = history.unanswered_reply()
        if reply and reply.number not in draft.shown:
            draft.put(draft.brief(reply, Reason.LEAD))
        for turn in self._newest:
            draft.offer(draft.with_lead(draft.whole(turn, Reason.NEWEST)))
        self._frame = draft.in_order()
        words.keep_words(draft, self._start, self._room * WORDS_HELD, limit=None)
        return draft.size.within(self._limit - self._warnings())

    def keep_frame_shortened(self) -> bool:
        """Whether the frame fits once it is shortened, if need be without the other words."""
        if self._newest:  # this cut is for one turn only, so it need free no room for the next
            self._roomy = self._limit - self._room * SLACK
        for shown in (self.draft.in_order(), self._frame):
            self.draft.reset(shown)
            if shorten_frame(self.draft, self._newest, self._limit - self._warnings()):
                return True
        return False

    def keep_long_texts(self, may_shorten: bool) -> bool:
        """Whether they stay as they were. If they cannot, the older one gives way first."""
        draft, without = self.draft, self.draft.in_order()
        texts = [(turn, item) for turn, item in self._long_texts() if turn.number >= self._start]
        for turn, item in texts:
            draft.offer(self._with_text(turn, item, self._legacy.shortened.get(item.place)))
        if draft.size.within(self._limit - self._warnings()):
            return True
        draft.reset(without)
        for turn, item in texts if may_shorten else ():
            limit, forms = self._roomy - self._warnings(), self._with_text(turn, item, None)
            if not forms or draft.offer(forms, limit):
                continue
            text = item.with_earlier()
            wanted = text.size - (draft.size + draft.growth(forms) - limit)
            if LEAST_TEXT.within(wanted):
                edit = draft.shortened(turn, text, wanted, Reason.TOO_LARGE)
                draft.offer(self._with_text(turn, item, edit), self._limit - self._warnings())
        return False

    def keep_words(self, and_all_of: Sequence[Shown] = ()) -> bool:
        """Whether all of the user's words from `start` on stay.

        Those in `and_all_of` stay whatever their share.
        """
        turns = [shown.turn for shown in reversed(and_all_of) if shown.turn.voice is Voice.REQUEST]
        words.keep_newest(self.draft, turns, self._start, self._room, self._limit)
        return words.keep_words(self.draft, self._start, self._room * WORDS, self._roomy)

    def keep_the_rest(self, depth: float, most: Size) -> Legacy:
        """`depth` is the share of the spare room that recent steps and excerpts fill."""
        draft, most = self.draft, most.at_most(self._roomy)
        shortened = self._review_shortened(most)
        bare = draft.in_order()
        self._keep_steering(most.at_most(draft.size + self._room * STEERING))
        end = self._newest[0].number if self._newest else len(self._history.turns)
        turns = range(self._start, end)
        pool, settled = fill(draft, self._legacy.pool, turns, self._limit, most, depth)
        if not draft.size.within(self._limit - self._warnings()):  # in a tiny room, guesses fail
            draft.reset(bare)
        words.warn(draft, self._start)
        return Legacy(settled, shortened, pool)

    def _warnings(self) -> Size:
        return words.size_of_warnings(self.draft, self._start)

    def _keep_as_before(self, turn: Turn, reason: Reason) -> None:
        if turn.number >= self._start:
            draft, shortened = self.draft, self._legacy.shortened
            edits = {
                item.place: shortened[item.place] for item in turn.items if item.place in shortened
            }
            draft.offer(draft.with_lead(draft.edited(draft.whole(turn, reason), edits)))

    def _long_texts(self) -> list[tuple[Turn, Item]]:
        """The two newest, newest first. A result too large to be whole costs one turn only."""
        task = self._history.task()
        beside_task = self._room - sum(
            (self.draft.shown[turn.number].size for turn in task), Size()
        )
        texts = []
        for turn, item in reversed(self._history.long_texts):
            can_be_whole = ((item.earlier or item).size + turn.frames).within(
                beside_task * (1 + SLACK)
            )
            if turn not in task and (
                can_be_whole or (turn.by_user and not turn.calls) or turn in self._newest
            ):
                texts.append((turn, item))
        return texts[:2]

    def _with_items(self, turn: Turn, items: Sequence[Item], reason: Reason) -> list[Shown]:
        """The forms that show these items of a turn whole; none if it is part of the frame."""
        present = self.draft.shown.get(turn.number)
        if present and present.reason in FRAME:
            return []
        shown = self.draft.restored(present or self.draft.brief(turn, reason), items)
        reason = Reason.LONG_TEXT if shown.reason is Reason.LONG_TEXT else reason
        return self.draft.with_lead(replace(shown, reason=reason))

    def _with_text(self, turn: Turn, item: Item, edit: Edit | None) -> list[Shown]:
        forms = self._with_items(turn, [item], Reason.LONG_TEXT)
        if forms and edit:
            forms[-1] = self.draft.edited(forms[-1], {item.place: edit})
        return forms

    def _review_shortened(self, limit: Size) -> dict[Place, Edit]:
        """Make whole again what there is now plenty of room for, and give what stays shortened."""
        draft, before = self.draft, self._legacy.shortened
        shortened: dict[Place, Edit] = {}
        for shown in draft.in_order():
            items = [item for item in shown.turn.items if item.place in before]
            if shown.turn.number < self._start:
                shortened |= {item.place: before[item.place] for item in items}
            elif shown.reason in _LARGE:
                is_whole = items and draft.offer([draft.restored(shown, items)], limit)
                if not is_whole:
                    reasons = (Reason.TOO_LARGE, Reason.OLD_MEDIA)
                    shortened |= {
                        at: edit for at, edit in shown.edits.items() if edit.reason in reasons
                    }
        return shortened

    def _keep_steering(self, limit: Size) -> None:
        history, draft = self._history, self.draft
        summary = history.summary
        if summary and summary.number >= self._start and len(summary.text) > SHORT / 2:
            forms = self._with_items(summary, summary.items, Reason.SUMMARY)
            answer = history.request_after(summary)
            if answer and answer.lead is summary and answer.number not in draft.shown:
                draft.offer([*forms, draft.emptied(answer)], limit)
            elif summary.number in draft.shown:
                draft.offer(forms, limit)
        for reason, calls in (
            (Reason.DOCUMENT, reversed(history.documents.values())),
            (Reason.TOOL, history.steering_calls()),
            (Reason.IN_HAND, history.file_in_hand()),
        ):
            for turn, call in calls:
                if turn.number >= self._start:
                    draft.offer(self._with_items(turn, call.results, reason), limit)
        plan = history.plan()
        if plan and plan.number >= self._start and draft.shown[plan.number].reason is Reason.LEAD:
            whole = draft.settled(plan, Reason.PLAN)
            if history.is_small(whole.size):
                draft.offer([whole], limit)
