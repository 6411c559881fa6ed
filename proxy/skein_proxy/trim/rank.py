"""Which blocks of old work are worth their tokens.

A block's worth is how likely the model's next actions are to use its names and its lines. That
follows from their own past, and from how near their section is to the topic. Each name and each
line counts once, so a block that repeats what is in view is worth nothing.
"""

import heapq
from collections.abc import Iterable, Iterator, Mapping, Sequence

from msgspec import Struct

from skein_proxy.trim.blocks import Block, digest
from skein_proxy.trim.steps import Turn
from skein_proxy.trim.topic import Section, Topic

# All the weights, as tests/bench/loss.py chose them. A name that was seen once is worth about 1.
FADING = 0.99  # what is left of a use or a sighting after each further turn
TALK_FADING = 0.85  # the same for a word of the topic
SEEN_POWER = 0.5  # the worth of a name or a line grows with its sightings
USED = 3.0  # and with the turns in which the model or the user wrote it,
USED_POWER = 0.6  # but less than in proportion
FILE_NAME = 3.0  # a file's name, against any other
DECLARED = 1.2  # a name in a line that declares something
SEARCHED = 2.0  # one from a call about no single file, such as a search or a build
LINE = 1.2  # a whole line, against a name
INDENTED = 1.6  # such a line is more often code than a log's or a listing's
# A section's relevance is a product of these powers.
TEXT_POWER = 1.8  # of the topic in its text
FILE_POWER = 1.35  # of the topic in its file's name
AGE_POWER = -0.4  # of its age in turns
NAME_POWER = 0.5  # a name is of use far from its section too, so relevance counts less for it
# For lines alone: the model copies from long texts, and from those in everyday words.
LENGTH_POWER = 0.35
RARITY_POWER = -1.3
GAP_TOKENS = 7  # a gap's mark and the break in the text, which a block beside another saves
JOINING = 0.3  # the worth of closing a gap, so that excerpts read as text
ANY_TEXT = 0.001  # for each token, so that spare room goes to the newest text

_FORGOTTEN = 0.05  # of a faded count
_LONGEST = 32_000  # characters, past which a text's length says nothing more


class Pool(Struct, frozen=True):
    """What a cut ranks. It is bounded by the window, however long the history is.

    Its counts fade with every turn.
    """

    turns: int = 0  # how many it has taken in
    blocks: Sequence[Block] = ()  # in their order
    used: Mapping[str, float] = {}  # turns that wrote each name and each line
    seen: Mapping[str, float] = {}  # blocks that had it
    talk: Mapping[str, float] = {}  # turns that had each word of the topic

    def with_turns(self, turns: Sequence[Turn]) -> "Pool":
        passed = len(turns) - self.turns
        used, seen = _faded(self.used, FADING**passed), _faded(self.seen, FADING**passed)
        talk = _faded(self.talk, TALK_FADING**passed)
        blocks = list(self.blocks)
        for turn in turns[self.turns :]:
            new, written, words = digest(turn)
            blocks += new
            age = len(turns) - turn.number
            _count(used, written, FADING**age)
            _count(seen, (key for block in new for key in block.names + block.lines), FADING**age)
            _count(talk, words, TALK_FADING**age)
        return Pool(len(turns), blocks, used, seen, talk)


class Ranking:
    """Of the blocks that are out of view, given those that are in view."""

    def __init__(self, pool: Pool, blocks: Sequence[Block], in_view: Iterable[Block]) -> None:
        self._blocks = blocks
        self._taken: set[int] = set()
        lines = {line: LINE for block in blocks for line in block.lines}
        names = {name: FILE_NAME if "." in name else 1 for block in blocks for name in block.names}
        self._worths = lines | names
        for key, worth in self._worths.items():
            worth *= (1 + pool.seen.get(key, 0)) ** SEEN_POWER
            self._worths[key] = worth * (1 + USED * pool.used.get(key, 0) ** USED_POWER)
        for block in in_view:
            self._show(block)
        sections = list(dict.fromkeys(block.section for block in pool.blocks))
        topic = Topic(pool.talk, sections)
        self._factors = {section: _factors(section, topic, pool.turns) for section in sections}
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
        for_names, for_lines = self._factors[block.section]
        worth = sum(map(worth_of, block.names)) * for_names * (DECLARED if block.declares else 1)
        for_lines *= INDENTED if block.is_indented else 1
        worth += sum(map(worth_of, block.lines)) * for_lines
        tokens = block.tokens + GAP_TOKENS
        if number - 1 in taken or number + 1 in taken:
            joined = len(taken.intersection(self._neighbours(number)))
            tokens -= GAP_TOKENS * joined
            worth += JOINING * for_names * (joined == 2)
        return worth / max(tokens, 1) + ANY_TEXT * for_names


def _factors(section: Section, topic: Topic, turns: int) -> tuple[float, float]:
    """What the worths of a section's names, and of its lines, are multiplied by."""
    relevance = (
        (1 + topic.in_text(section)) ** TEXT_POWER
        * (1 + topic.in_file_name(section)) ** FILE_POWER
        * (turns - section.turn) ** AGE_POWER
    )
    copied = min(section.length / _LONGEST, 1) ** LENGTH_POWER
    copied *= ((1 + topic.rarity(section)) / 4) ** RARITY_POWER
    return relevance**NAME_POWER * (1 if section.files else SEARCHED), relevance * copied


def _faded(counts: Mapping[str, float], fading: float) -> dict[str, float]:
    least = _FORGOTTEN / max(fading, 1e-9)
    return {key: count * fading for key, count in counts.items() if count > least}


def _count(counts: dict[str, float], keys: Iterable[str], weight: float) -> None:
    for key in keys:
        counts[key] = counts.get(key, 0) + weight
