"""Which blocks of old work are worth their tokens."""

import heapq
from collections import defaultdict
from collections.abc import Iterable, Sequence

from msgspec import Struct

from skein_proxy.trim.blocks import Block, Mention, digest
from skein_proxy.trim.steps import Turn

W = dict(  # noqa: C408
    MEMORY=80,
    DECAY=0.93,
    FILE_DECAY=0.9,
    NAME_BASE=0.02,
    NAME_USED=0.5,
    NAME_FILE=0.08,
    LINE_BASE=0.004,
    LINE_FILE=0.05,
    LINE_HOT=0.03,
    LINE_CALL=0.03,
    AGE=0.97,
    GAP=3,
)


class Pool(Struct, frozen=True):
    """What a cut ranks. It is bounded by the window, however long the history is."""

    blocks: Sequence[Block] = ()
    excerpts: frozenset[Block] = frozenset()  # those that the prompt shows as excerpts
    mentions: Sequence[Mention] = ()  # of the latest turns
    turns: int = 0  # how many turns it has taken in

    def with_turns(self, turns: Sequence[Turn]) -> "Pool":
        blocks, mentions = list(self.blocks), list(self.mentions)
        for turn in turns[self.turns :]:
            new, mention = digest(turn)
            blocks += new
            mentions.append(mention)
        return Pool(blocks, self.excerpts, mentions[-int(W["MEMORY"]) :], len(turns))


class Ranking:
    def __init__(self, pool: Pool) -> None:
        self._now = pool.turns
        self._used: dict[str, float] = defaultdict(float)
        self._touched: dict[str, float] = defaultdict(float)
        self._written: set[str] = set()
        for mention in pool.mentions:
            age = self._now - mention.turn
            for name in mention.names:
                self._used[name] += W["DECAY"] ** age
            for file in mention.files:
                self._touched[file] += W["FILE_DECAY"] ** age
            self._written |= mention.lines

    def worth(self, block: Block, seen: set[str]) -> float:
        heat = max((self._touched.get(file, 0) for file in block.files), default=0)
        heat = heat / (1 + heat)
        fresh = W["AGE"] ** (self._now - block.turn)
        worth, hot = 1e-4 * fresh * block.tokens, 0.0
        for name in block.names:
            used = self._used.get(name, 0)
            used = used / (1 + used)
            hot = max(hot, used)
            if name not in seen:
                worth += (
                    W["NAME_BASE"] * fresh + W["NAME_USED"] * used + W["NAME_FILE"] * heat * fresh
                )
        for line in block.lines:
            if line not in seen:
                worth += W["LINE_BASE"] * fresh + W["LINE_FILE"] * heat + W["LINE_HOT"] * hot
                worth += W["LINE_CALL"] * fresh * (line in self._written)
        return worth

    def best_first(self, blocks: Sequence[Block], seen: set[str]) -> Iterable[Block]:
        heap = [(-self.worth(b, seen) / (b.tokens + W["GAP"]), -n) for n, b in enumerate(blocks)]
        heapq.heapify(heap)
        while heap:
            _, n = heapq.heappop(heap)
            block = blocks[-n]
            score = -self.worth(block, seen) / (block.tokens + W["GAP"])
            if heap and score > heap[0][0]:
                heapq.heappush(heap, (score, n))
                continue
            seen.update(block.names, block.lines)
            yield block
