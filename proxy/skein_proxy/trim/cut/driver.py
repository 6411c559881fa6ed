"""The driver, which alone spends a cut's budget.

It takes the table's rows in order, and accepts each proposal that fits the row's budget. Then
`render` turns what is kept into messages.
"""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

from msgspec import Struct

from skein_proxy.trim.cut import passes
from skein_proxy.trim.cut.draft import Draft
from skein_proxy.trim.cut.table import ROOMY, TABLE, Row
from skein_proxy.trim.material.selection import Kept
from skein_proxy.trim.policy import POLICY
from skein_proxy.trim.render.placing import render
from skein_proxy.trim.render.shown import Shown
from skein_proxy.trim.size import Size

_MOST_ATTEMPTS = 7


class Layout(Struct):
    """The conversation as the model sees it."""

    kept: Kept = {}
    shown: dict[int, Shown] = {}  # by their turns' numbers, in order
    size: Size = Size()
    seam: int | None = None  # None before the first cut

    @classmethod
    def of(cls, draft: Draft, seam: int | None) -> "Layout":
        shown = render(draft, seam or 0)
        return cls(draft.kept, shown, sum((each.size for each in shown.values()), Size()), seam)


def cut(draft: Draft, before: Layout, squeeze: Size | None = None) -> tuple[Draft, Layout]:
    """A new prompt, which is too large only if even the frame at its least does not fit.

    With `squeeze`, old material gives way until the prompt is within that size, if it can be.
    """
    room = limit = draft.facts.room
    for attempt in range(1, _MOST_ATTEMPTS + 1):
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


def with_more(draft: Draft, before: Layout, rows: Sequence[Row]) -> Layout:
    """Return the prompt with what these rows add to its newest step. It may be too large."""
    driver = _Driver(replace(draft, kept=dict(before.kept)), draft.facts.room, None)
    for row in rows:
        driver.run(row)
    has_more = len(driver.draft.kept) > len(before.kept)
    return Layout.of(driver.draft, before.seam) if has_more else before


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
        reread = self.spent[passes.long_texts]
        share = (free * POLICY.depth - reread * POLICY.reread).at_least(free * POLICY.depth_least)
        least, most = self._limit * POLICY.least_fill, self._limit * ROOMY
        return (self._size + share).at_least(least).at_most(most)
