"""Which blocks of old work are worth their tokens.

A block's worth is how likely the model's next actions are to use its names and its lines. Each name
and each line counts once, so a block that repeats what is in view is worth nothing.
"""

import heapq
from collections.abc import Iterable, Iterator, Mapping, Sequence

from msgspec import Struct

from skein_proxy.trim.blocks import Block, digest
from skein_proxy.trim.steps import Turn, Voice

# All the weights, as tests/bench/loss.py chose them. A name that nobody has used is worth 1.
FADING = 0.97  # what is left of a use or a sighting after each further turn
USED = 3.0  # a name's worth grows with its uses by the model or the user,
USED_POWER = 0.7  # but less than in proportion
SEEN_POWER = 0.3  # and with the turns that showed it; a line's worth grows in proportion to those
FILE_NAME = 3.0  # a file's name, against any other
DECLARED = 1.45  # a name in a line that declares something
LINE = 0.45  # a whole line, against a name
WRITTEN = 3.5  # a line that has been in a call
TOUCHED_POWER = 0.5  # a line's worth grows with the calls about its file
UNTOUCHED = 0.4  # added to those
ASKED = 3.0  # a request that names the file, against one such call
AGEING = 0.3  # worth falls with this power of the block's age in turns
GAP_TOKENS = 4  # for the mark of a gap, which a block saves if its neighbour is in view
JOINING = 0.3  # the worth of closing a gap, so that excerpts read as text
ANY_TEXT = 0.001  # for each token, so that spare room goes to the newest text

_FORGOTTEN = 0.05  # of a faded count


class Pool(Struct, frozen=True):
    """What a cut ranks. It is bounded by the window, however long the history is.

    Its counts fade with every turn.
    """

    turns: int = 0  # how many it has taken in
    blocks: Sequence[Block] = ()  # in their order
    used: Mapping[str, float] = {}  # turns that wrote each name and each line
    seen: Mapping[str, float] = {}  # turns that had it in a block
    touched: Mapping[str, float] = {}  # turns that were about each file

    def with_turns(self, turns: Sequence[Turn]) -> "Pool":
        fading = FADING ** (len(turns) - self.turns)
        used, seen, touched = (
            _faded(each, fading) for each in (self.used, self.seen, self.touched)
        )
        blocks = list(self.blocks)
        for turn in turns[self.turns :]:
            new, written, files = digest(turn)
            blocks += new
            weight = FADING ** (len(turns) - turn.number)
            _count(used, written, weight)
            _count(seen, {key for block in new for key in block.names + block.lines}, weight)
            _count(touched, files, weight * ASKED if turn.voice is Voice.REQUEST else weight)
        return Pool(len(turns), blocks, used, seen, touched)


class Ranking:
    """Of the blocks that are out of view, given those that are in view."""

    def __init__(self, pool: Pool, blocks: Sequence[Block], in_view: Iterable[Block]) -> None:
        self._blocks = blocks
        self._taken: set[int] = set()
        used, seen = pool.used, pool.seen
        self._worths = {
            line: LINE * (1 + seen.get(line, 0)) * (WRITTEN if line in used else 1)
            for block in blocks
            for line in block.lines
        }
        for name in {name for block in blocks for name in block.names}:
            worth = (1 + USED * used.get(name, 0)) ** USED_POWER
            worth *= (1 + seen.get(name, 0)) ** SEEN_POWER
            self._worths[name] = worth * FILE_NAME if "." in name else worth
        for block in in_view:
            self._show(block)
        self._of_call: dict[object, tuple[float, float]] = {}
        for call, block in {block.call: block for block in blocks}.items():
            touched = max((pool.touched.get(file, 0) for file in block.files), default=0)
            freshness = (pool.turns - block.turn) ** -AGEING
            self._of_call[call] = freshness, (UNTOUCHED + touched) ** TOUCHED_POWER
        self._heap = [(-self._score(number), -number) for number in range(len(blocks))]
        heapq.heapify(self._heap)

    def best_first(self) -> Iterator[Block]:
        """Each next block is the one that adds most, for each token, to those before it.

        Taking a block raises the scores of its two neighbours, and can only lower the others. So
        another's score is worked out again only when it comes to the top.
        """
        heap = self._heap
        while heap:
            number = -heapq.heappop(heap)[1]
            if number in self._taken:
                continue
            entry = -self._score(number), -number
            if heap and entry > heap[0]:
                heapq.heappush(heap, entry)
                continue
            yield self._blocks[number]
            self._taken.add(number)
            self._show(self._blocks[number])
            for other in self._neighbours(number):
                if other not in self._taken:
                    heapq.heappush(heap, (-self._score(other), -other))

    def runners_up(self) -> Iterator[Block]:
        """The blocks that were not taken, roughly best first."""
        numbers = dict.fromkeys(-number for _, number in sorted(self._heap))
        return (self._blocks[number] for number in numbers if number not in self._taken)

    def _show(self, block: Block) -> None:
        for key in block.names + block.lines:
            self._worths[key] = 0

    def _neighbours(self, number: int) -> list[int]:
        block, blocks = self._blocks[number], self._blocks
        return [
            other
            for other in (number - 1, number + 1)
            if 0 <= other < len(blocks) and blocks[other].call is block.call
            if abs(blocks[other].position - block.position) == 1
        ]

    def _score(self, number: int) -> float:
        block, worth_of, taken = self._blocks[number], self._worths.__getitem__, self._taken
        freshness, touched = self._of_call[block.call]
        worth = sum(map(worth_of, block.names)) * (DECLARED if block.declares else 1)
        worth += sum(map(worth_of, block.lines)) * touched
        tokens = block.tokens + GAP_TOKENS
        if number - 1 in taken or number + 1 in taken:
            joined = len(taken.intersection(self._neighbours(number)))
            tokens -= GAP_TOKENS * joined
            worth += JOINING * (joined == 2)
        return freshness * (worth / max(tokens, 1) + ANY_TEXT)


def _faded(counts: Mapping[str, float], fading: float) -> dict[str, float]:
    least = _FORGOTTEN / max(fading, 1e-9)
    return {key: count * fading for key, count in counts.items() if count > least}


def _count(counts: dict[str, float], keys: Iterable[str], weight: float) -> None:
    for key in keys:
        counts[key] = counts.get(key, 0) + weight
