"""Choosing a cut's excerpts, and the blocks that the next cut may choose from."""

from collections.abc import Iterable, Iterator, Sequence, Set
from itertools import groupby
from operator import attrgetter

from msgspec.structs import replace

from skein_proxy.trim.blocks import Block
from skein_proxy.trim.conversation import Kind
from skein_proxy.trim.draft import Draft, is_removed
from skein_proxy.trim.rank import Pool, Ranking
from skein_proxy.trim.record import Record
from skein_proxy.trim.size import Size
from skein_proxy.trim.steps import LONG

# Shares of the room.
COMPLETING = 1 / 14  # may be added, to make whole the late results that are mostly there
RESERVE = 1.0  # the best blocks that were left out, which a later cut may bring back

_LATE = 8  # turns
_MISSES = 8  # blocks that do not fit, after which the excerpts are full


def add_excerpts(draft: Draft, record: Record, pool: Pool, target: Size, most: Size) -> Pool:
    """Add the best blocks up to `target`, and never past `most`. Gives the next cut's pool."""
    old = out_of_view(draft, pool.blocks)
    shown = set(pool.blocks).difference(old)
    ranking, missed = Ranking(pool, old, in_view=shown), []
    for block in ranking.best_first():
        if record.add_excerpt(block, target):
            shown.add(block)
            continue
        missed.append(block)
        if len(missed) == _MISSES:
            break

    most = most.at_most(target + draft.history.room * COMPLETING)
    for rest in _nearly_whole(old, shown, since=pool.turns - _LATE):
        if (draft.size + record.size + size_of(rest)).within(most):
            shown.update(block for block in rest if record.add_excerpt(block, most))

    kept, reserve = shown.union(missed), draft.history.room_in_tokens * RESERVE
    for block in ranking.runners_up():
        reserve -= block.tokens
        if reserve < 0:
            break
        kept.add(block)
    return replace(pool, blocks=[block for block in pool.blocks if block in kept])


def out_of_view(draft: Draft, blocks: Iterable[Block]) -> list[Block]:
    shown = draft.shown
    excerpts = {block for each in shown.values() for block in each.excerpts}
    return [
        block
        for block in blocks
        if block.turn not in shown or is_removed(shown[block.turn], block.item)
        if block not in excerpts
    ]


def size_of(blocks: Sequence[Block]) -> Size:
    return Size(sum(block.tokens for block in blocks), sum(len(block.text) for block in blocks))


def _nearly_whole(blocks: Sequence[Block], shown: Set[Block], since: int) -> Iterator[list[Block]]:
    """What is missing of each late, long result that is half in view, newest first.

    A model that is told of a gap in the file that it is using reads all of the file again.
    """
    late = (block for block in reversed(blocks) if block.turn >= since)
    for item, group in groupby(late, key=attrgetter("item")):
        own = list(group)
        rest = [block for block in own if block not in shown]
        is_long_result = item.kind is Kind.RESULT and len(item.text) > LONG
        is_all = sum(len(block.text) for block in own) >= len(item.text.strip())
        if is_long_result and is_all and size_of(rest).tokens * 2 <= size_of(own).tokens:
            yield rest
