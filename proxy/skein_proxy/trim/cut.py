"""One cut: the table of passes, and the driver, which alone spends the budget.

The driver takes the rows in order, so what is highest in the table is the last to go. It accepts
each proposal that fits the row's budget. Then `render` turns what is kept into messages.
"""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import replace

from msgspec import Struct

from skein_proxy.trim import passes
from skein_proxy.trim.draft import Draft, Kept
from skein_proxy.trim.policy import POLICY
from skein_proxy.trim.render import render
from skein_proxy.trim.report import Reason, Shown
from skein_proxy.trim.size import Size


class Row(Struct, frozen=True):
    """A pass and its budget. The three sizes are shares of the room."""

    propose: Callable[[Draft], passes.Proposals]
    reason: Reason  # for the report
    max_share: float = 1  # what the pass may take, in this row and any earlier one
    fill_to: float | None = 1  # how full it may make the prompt (None is DEPTH),
    min_share: float = 0  # unless that would give it less than this
    misses: int = POLICY.few  # the pass ends after this many proposals in a row that do not fit
    is_soft: bool = False  # in a nearly empty prompt, half of a proposal may pass the budget
    # Another pass whose spending counts against `max_share`.
    shares_with: Callable[[Draft], passes.Proposals] | None = None


ROOMY = 1 - POLICY.freed  # as full as a prompt may be and still have room for the next turns
DEPTH = None  # stands for a level that is worked out for each cut; see `_Driver._depth`

RECALL = Row(passes.recalled, Reason.RECALL, max_share=POLICY.recall, fill_to=1 - POLICY.slack)
TABLE = (
    # The frame: the task, the latest request and the newest step. It is shortened to fit beside
    # the user's newest words.
    Row(passes.frame_at_its_least, Reason.NEWEST),
    Row(passes.words, Reason.WORDS, max_share=POLICY.words_held, misses=1),
    Row(passes.parallel_calls, Reason.JOURNAL, max_share=POLICY.parallel, misses=1),
    Row(passes.frame, Reason.NEWEST, misses=POLICY.furthest),
    # What the work cannot go on without.
    Row(passes.relayed_words, Reason.JOURNAL, max_share=POLICY.relayed),
    Row(passes.changed_files, Reason.JOURNAL, max_share=POLICY.files, misses=1),
    Row(passes.long_texts, Reason.LONG_TEXT),
    Row(passes.words, Reason.WORDS, max_share=POLICY.words, fill_to=ROOMY, misses=1),
    Row(passes.words_in_view, Reason.WORDS, fill_to=1 - POLICY.slack, misses=1),
    Row(
        passes.attached_images,
        Reason.WORDS,
        max_share=POLICY.words,
        fill_to=ROOMY,
        min_share=POLICY.small,
    ),
    Row(passes.file_in_hand, Reason.IN_HAND, max_share=POLICY.steering, fill_to=ROOMY),
    # What steers the work, and its story.
    Row(passes.steering, Reason.STEERING, max_share=POLICY.steering, fill_to=POLICY.spare),
    Row(
        passes.later_changes,
        Reason.JOURNAL,
        max_share=POLICY.files,
        fill_to=ROOMY,
        min_share=POLICY.slack,
    ),
    Row(
        passes.journal,
        Reason.JOURNAL,
        max_share=POLICY.journal,
        fill_to=POLICY.spare,
        min_share=POLICY.journal_held,
        shares_with=passes.words,
    ),
    Row(passes.pushed_out, Reason.RECENT, fill_to=ROOMY),
    RECALL,
    # The working set, and whole turns where there is little to put in it.
    Row(passes.excerpts, Reason.RECORD, fill_to=DEPTH, is_soft=True),
    Row(passes.rest_of_late_results, Reason.RECORD, max_share=POLICY.files, fill_to=POLICY.spare),
    Row(passes.recent_turns, Reason.RECENT, fill_to=POLICY.least_fill, misses=1, is_soft=True),
)


class Layout(Struct):
    """The conversation as the model sees it."""

    kept: Kept = {}
    shown: dict[int, Shown] = {}  # by their turns' numbers, in order
    size: Size = Size()
    seam: int | None = None  # None before the first cut

    @classmethod
    def of(cls, draft: Draft, seam: int) -> "Layout":
        shown = render(draft, seam)
        return cls(draft.kept, shown, sum((each.size for each in shown.values()), Size()), seam)


def cut(draft: Draft, before: Layout, squeeze: Size | None = None) -> tuple[Draft, Layout]:
    """A new prompt, which is too large only if even the frame at its least does not fit.

    With `squeeze`, old material gives way until the prompt is within that size, if it can be.
    """
    room = limit = draft.facts.room
    for attempt in range(1, POLICY.few):
        driver = _Driver(
            replace(draft, previous=before.kept, is_squeeze=bool(squeeze), kept={}),
            limit,
            squeeze,
        )
        for row in TABLE:
            driver.run(row)
        prompt = Layout.of(driver.draft, draft.facts.newest[0].number)
        if prompt.size.within(room):
            break
        # Proposals leave out the notes that only the finished prompt turns out to need.
        over, spent = prompt.size - room, sum(driver.spent.values(), Size()).at_most(limit)
        lower = spent - over * attempt
        limit = Size(
            lower.tokens if over.tokens > 0 else limit.tokens,
            lower.guard_bytes if over.guard_bytes > 0 else limit.guard_bytes,
        )
    return driver.draft, prompt


def with_recall(draft: Draft, before: Layout) -> Layout:
    """The prompt with what its newest request brings back. It may be too large."""
    driver = _Driver(replace(draft, kept=dict(before.kept)), draft.facts.room, None)
    driver.run(RECALL)
    has_more = len(driver.draft.kept) > len(before.kept)
    return Layout.of(driver.draft, before.seam or 0) if has_more else before


class _Driver:
    def __init__(self, draft: Draft, limit: Size, squeeze: Size | None) -> None:
        self.draft, self._limit, self._squeeze = draft, limit, squeeze
        self._size = Size()  # of the prompt so far
        self.spent: dict[object, Size] = defaultdict(Size)  # by each pass

    def run(self, row: Row) -> None:
        draft, misses = self.draft, 0
        draft.left = self._budget(row)
        for proposal in row.propose(draft):
            cost = draft.cost(proposal)
            # The first proposal of all is always taken, since there is no prompt without it.
            misses = misses + 1 if draft.kept and not self._allows(row, cost) else 0
            if misses == row.misses:
                return
            if not misses:
                for keep in proposal:
                    keep.reason = keep.reason or row.reason
                    draft.kept.setdefault(keep.what, keep)
                draft.left, self._size = draft.left - cost, self._size + cost
                self.spent[row.propose] += cost

    def _allows(self, row: Row, cost: Size) -> bool:
        """Return True if a cost fits. In a nearly empty prompt, half of it is enough."""
        is_low = (self._size * 2 + cost).within(self._limit)
        has_slack = row.is_soft and is_low and not self._squeeze
        return (cost * (1 / 2) if has_slack else cost).within(self.draft.left.at_least(Size()))

    def _budget(self, row: Row) -> Size:
        room = self.draft.facts.room
        until = self._depth() if row.fill_to is None else self._limit * row.fill_to
        least = (
            (room * row.min_share)
            .at_most(self._limit * (1 - POLICY.slack) - self._size)
            .at_least(Size())
        )
        if self._squeeze and (row.fill_to or 0) <= POLICY.spare:
            until, least = until.at_most(self._squeeze - room * POLICY.slack), Size()
        most = room * row.max_share - self.spent[row.propose] - self.spent[row.shares_with]
        return (until - self._size).at_most(most).at_least(least)

    def _depth(self) -> Size:
        """How full the working set may make the prompt.

        The server reads the working set again at each cut, and the old long texts with it. So the
        larger those are, the more room a cut leaves free, to put off the next one.
        """
        free = self._limit - self._size
        reread = self.spent[passes.long_texts] + self.spent[passes.file_in_hand]
        share = (free * POLICY.depth - reread * POLICY.reread).at_least(free * POLICY.depth_least)
        least, most = self._limit * POLICY.least_fill, self._limit * ROOMY
        return (self._size + share).at_least(least).at_most(most)
