"""One cut: the table of passes, and the driver, which alone spends the budget.

The driver takes the rows in order, so what is highest in the table is the last to go. It accepts
each proposal that fits the row's budget. Then `render` turns what is kept into messages.
"""

from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import replace
from itertools import takewhile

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
    most: float = 1  # what the pass may take, in this row and any earlier one
    until: float = 1  # how full it may make the prompt (or DEPTH),
    least: float = 0  # unless that would give it less than this
    misses: int = POLICY.few  # the pass ends after this many proposals in a row that do not fit
    # Another pass whose spending counts against `most`.
    beside: Callable[[Draft], passes.Proposals] | None = None


ROOMY = 1 - POLICY.freed  # as full as a prompt may be and still have room for the next turns
DEPTH = 0  # stands for a level that is worked out for each cut; see `_Driver._depth`

RECALL = Row(passes.recalled, Reason.RECALL, most=POLICY.recall, until=1 - POLICY.slack)
TABLE = (
    # The frame: the task, the latest request and the newest step. It is shortened to fit beside
    # the user's newest words.
    Row(passes.frame_at_its_least, Reason.NEWEST),
    Row(passes.words, Reason.WORDS, most=POLICY.words_held, misses=1),
    Row(passes.frame, Reason.NEWEST, misses=POLICY.furthest),
    # What the work cannot go on without.
    Row(passes.relayed_words, Reason.JOURNAL, most=POLICY.relayed),
    Row(passes.changed_files, Reason.JOURNAL, most=POLICY.files, misses=1),
    Row(passes.long_texts, Reason.LONG_TEXT),
    Row(passes.words, Reason.WORDS, most=POLICY.words, until=ROOMY, misses=1),
    Row(passes.words_in_view, Reason.WORDS, until=1 - POLICY.slack, misses=1),
    Row(passes.attached_images, Reason.WORDS, most=POLICY.words, until=ROOMY, least=POLICY.small),
    Row(passes.file_in_hand, Reason.IN_HAND, most=POLICY.steering, until=ROOMY),
    # What steers the work, and its story.
    Row(passes.steering, Reason.STEERING, most=POLICY.steering, until=POLICY.spare),
    Row(passes.later_changes, Reason.JOURNAL, most=POLICY.files, until=ROOMY, least=POLICY.slack),
    Row(
        passes.journal,
        Reason.JOURNAL,
        most=POLICY.journal,
        until=POLICY.spare,
        least=POLICY.journal_held,
        beside=passes.words,
    ),
    Row(passes.pushed_out, Reason.RECENT, until=POLICY.spare),
    RECALL,
    # The working set, and whole turns where there is little to put in it.
    Row(passes.excerpts, Reason.RECORD, until=DEPTH),
    Row(passes.rest_of_late_results, Reason.RECORD, most=POLICY.files, until=POLICY.spare),
    Row(passes.recent_turns, Reason.RECENT, until=DEPTH, misses=1),
)


class Layout(Struct):
    """The conversation as the model sees it."""

    kept: Kept = {}
    shown: dict[int, Shown] = {}  # by their turns' numbers, in order
    size: Size = Size()
    seam: int | None = None  # the first turn of the last cut's newest step

    @classmethod
    def of(cls, draft: Draft, seam: int) -> "Layout":
        shown = render(draft, seam)
        return cls(draft.kept, shown, sum((each.size for each in shown.values()), Size()), seam)

    def lines(self) -> Iterator[tuple[int, str]]:
        """Each line of its text, with its turn's number."""
        for number, shown in self.shown.items():
            texts = ((shown.edits.get(item.place) or item).text for item in shown.turn.items)
            yield from (
                (number, line) for text in texts for line in text.split("\n", POLICY.furthest)
            )


def cut(draft: Draft, before: Layout, squeeze: Size | None = None) -> tuple[Draft, Layout]:
    """A new prompt, which is too large only if even the frame at its least does not fit.

    With `squeeze`, old material gives way until the prompt is within that size, if it can be.
    """
    room = limit = draft.facts.room
    for attempt in range(1, POLICY.few):
        driver = _Driver(
            replace(draft, previous=before.kept, is_squeeze=bool(squeeze), kept={}),
            before,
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
    driver = _Driver(replace(draft, kept=dict(before.kept)), before, draft.facts.room, None)
    driver.run(RECALL)
    has_more = len(driver.draft.kept) > len(before.kept)
    return Layout.of(driver.draft, before.seam or 0) if has_more else before


class _Driver:
    def __init__(self, draft: Draft, before: Layout, limit: Size, squeeze: Size | None) -> None:
        self.draft, self._before, self._limit, self._squeeze = draft, before, limit, squeeze
        self._size = Size()  # of the prompt so far
        self.spent: dict[object, Size] = defaultdict(Size)  # by each pass
        self._level: Size | None = None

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
        """The depth is only an aim. A nearly empty prompt may pass it by half of a proposal."""
        is_low = (self._size * 2 + cost).within(self._limit)
        has_slack = row.until == DEPTH and is_low and not self._squeeze
        return (cost * (1 / 2) if has_slack else cost).within(self.draft.left.at_least(Size()))

    def _budget(self, row: Row) -> Size:
        room = self.draft.facts.room
        until = self._depth() if row.until == DEPTH else self._limit * row.until
        least = (
            (room * row.least)
            .at_most(self._limit * (1 - POLICY.slack) - self._size)
            .at_least(Size())
        )
        if self._squeeze and row.until <= POLICY.spare:
            until, least = until.at_most(self._squeeze - room * POLICY.slack), Size()
        most = room * row.most - self.spent[row.propose] - self.spent[row.beside]
        return (until - self._size).at_most(most).at_least(least)

    def _depth(self) -> Size:
        """How full the working set may make the prompt.

        The server reads again all that follows the first change. So the more of the cache a cut
        leaves, the sooner the next cut may come for the same cost.
        """
        if self._level is None:
            prompt = Layout.of(self.draft, self.draft.facts.newest[0].number)
            limit, self._size, lines = self._limit, prompt.size, list(prompt.lines())
            same = takewhile(
                lambda pair: pair[0] == pair[1], zip(lines, self._before.lines(), strict=False)
            )
            share = sum(len(new[1]) for new, _ in same) / (1 + sum(len(line) for _, line in lines))
            by_cache = limit - (limit - prompt.size * share) * (1 - POLICY.depth)
            least = prompt.size + (limit - prompt.size) * POLICY.depth_least
            self._level = by_cache.at_least(least).at_most(limit * ROOMY)
        return self._level
