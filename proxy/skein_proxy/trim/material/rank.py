"""Which blocks of old work are worth their tokens.

A block's worth is how likely the model's next actions are to use its names and its lines. That
follows from their own past, and from how near their section is to the topic. Each name and each
line counts once, so a block that repeats what is in view is worth nothing.
"""

import heapq
import math
from collections.abc import Iterable, Iterator, Mapping, Sequence, Set
from itertools import chain, groupby
from operator import attrgetter

from msgspec import Struct
from msgspec.structs import replace

from skein_proxy.trim.conversation import Kind
from skein_proxy.trim.history.facts import Facts
from skein_proxy.trim.material.blocks import Block, digest
from skein_proxy.trim.material.topic import Section, Topic, words_in
from skein_proxy.trim.names import names_in
from skein_proxy.trim.policy import POLICY


class Stock(Struct, frozen=True):
    """What a cut ranks. It is bounded by the window, however long the history is.

    Its counts fade with every turn.
    """

    turns: int = 0  # how many it has taken in
    blocks: Sequence[Block] = ()  # in their order
    used: Mapping[str, float] = {}  # turns that wrote each name and each line
    talk: Mapping[str, float] = {}  # turns that had each word of the topic

    def with_turns(self, facts: Facts) -> "Stock":
        """Return a stock with the new turns' blocks, less those that the new turns made untrue."""
        turns, passed = facts.turns, len(facts.turns) - self.turns
        used = _faded(self.used, POLICY.fading**passed)
        talk = _faded(self.talk, POLICY.talk_fading**passed)
        blocks = list(self.blocks)
        for turn in turns[self.turns :]:
            new, written, words = digest(turn)
            blocks += new
            age = len(turns) - turn.number
            _count(used, written, POLICY.fading**age)
            _count(talk, words, POLICY.talk_fading**age)
        true: list[Block] = []
        for source, group in groupby(blocks, attrgetter("source")):
            is_result = source.item.kind is Kind.RESULT
            quoted = source.item if is_result else source.change
            untrue = facts.untrue(source.call, quoted) if quoted else ()
            true += (block for block in group if block.row not in untrue)
        return Stock(len(turns), true, used, talk)

    def pruned(self, kept: Set[Block], runners_up: Iterable[Block], tokens: int) -> "Stock":
        """Return a stock of the kept blocks, and `tokens` of others for a later cut to choose."""
        wanted = set(kept)
        for block in runners_up:
            if (tokens := tokens - block.tokens) < 0:
                break
            wanted.add(block)
        return replace(self, blocks=[block for block in self.blocks if block in wanted])


class Ranking:
    """Orders the blocks that are out of view by how much each would add to the prompt."""

    def __init__(self, stock: Stock, in_view: Set[Block], quoted: str) -> None:
        """`quoted` is what the journal shows of calls and results, whose names are in view too."""
        self._blocks = blocks = [block for block in stock.blocks if block not in in_view]
        self._taken: set[int] = set()
        sections = list(dict.fromkeys(block.section for block in stock.blocks))
        topic = Topic(stock.talk, sections)
        self._factors = {section: _factors(section, topic, stock.turns) for section in sections}
        self._worths = {line: 1.0 for block in blocks for line in block.lines}
        names = (name for block in blocks for name in block.names)
        self._worths |= {
            name: (POLICY.file_name if "." in name else 1) * (1 + topic.in_words(words_in(name)))
            for name in set(names)
        }
        for key, worth in self._worths.items():
            self._worths[key] = worth * (1 + POLICY.used * math.sqrt(stock.used.get(key, 0)))
        self._show(names_in(quoted), *(block.names + block.lines for block in in_view))
        self._heap = sorted((-self._score(number), -number) for number in range(len(blocks)))

    def best_first(self) -> Iterator[tuple[list[Block], int]]:
        """Yield the piece that adds most for each token, again and again.

        A piece is one block, or a few together where one would tell nothing. Each comes with how
        many of its two sides touch an earlier piece.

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
            piece = self._piece(number)
            yield [self._blocks[each] for each in piece], sum(map(self._joined, piece))
            self._taken.update(piece)
            for each in piece:
                self._show(self._blocks[each].names, self._blocks[each].lines)
            for other in {
                other for each in piece for other in self._neighbours(each)
            } - self._taken:
                heapq.heappush(heap, (-self._score(other), -other))

    def _piece(self, number: int) -> list[int]:
        is_usable = self._blocks[number].stands_alone or self._joined(number)
        return [number] if is_usable else [number, *self._neighbours(number)]

    def runners_up(self) -> Iterator[Block]:
        """The blocks that were not taken, roughly best first."""
        numbers = dict.fromkeys(-number for _, number in sorted(self._heap))
        return (self._blocks[number] for number in numbers if number not in self._taken)

    def _show(self, *keys: Iterable[str]) -> None:
        self._worths.update(dict.fromkeys(chain(*keys), 0))

    def _neighbours(self, number: int) -> list[int]:
        block, blocks = self._blocks[number], self._blocks
        return [
            other
            for other in (number - 1, number + 1)
            if 0 <= other < len(blocks) and blocks[other].source is block.source
            if abs(blocks[other].position - block.position) == 1
        ]

    def _score(self, number: int) -> float:
        block, worth_of = self._blocks[number], self._worths.__getitem__
        for_names, for_lines = self._factors[block.section]
        worth = sum(map(worth_of, block.names)) * for_names
        worth += sum(map(worth_of, block.lines)) * for_lines
        tokens = block.tokens + POLICY.gap_tokens * (1 - self._joined(number))
        if not (block.stands_alone or self._joined(number)):
            tokens += POLICY.neighbours_tokens
        return worth / max(tokens, 1) + POLICY.any_text * for_names

    def _joined(self, number: int) -> int:
        """How many of its neighbours have been taken."""
        is_near = number - 1 in self._taken or number + 1 in self._taken  # which is quick to tell
        return len(self._taken.intersection(self._neighbours(number))) if is_near else 0


def _factors(section: Section, topic: Topic, turns: int) -> tuple[float, float]:
    """What the worths of a section's names, and of its lines, are multiplied by."""
    relevance = (
        (1 + topic.in_text(section)) ** POLICY.text_power
        * (1 + topic.in_file_name(section))
        * (turns - section.turn) ** POLICY.age_power
    )
    copied = POLICY.copied * section.length**POLICY.copy_power
    # A name is of use far from its section too, so relevance counts less for it.
    return math.sqrt(relevance) * (1 if section.files else POLICY.searched), relevance * copied


def _faded(counts: Mapping[str, float], fading: float) -> dict[str, float]:
    least = POLICY.forgotten
    return {key: left for key, count in counts.items() if (left := count * fading) > least}


def _count(counts: dict[str, float], keys: Iterable[str], weight: float) -> None:
    for key in keys:
        counts[key] = counts.get(key, 0) + weight
