"""Finding the passages of the history that best match a new request, by their rare words."""

import math
from array import array
from collections import defaultdict
from collections.abc import Sequence

from msgspec import Struct

from skein_proxy.calls.record import Author
from skein_proxy.trim.conversation import Kind
from skein_proxy.trim.history.facts import Facts
from skein_proxy.trim.history.steps import Item, Turn, Voice
from skein_proxy.trim.policy import POLICY
from skein_proxy.trim.terms import terms_in
from skein_proxy.trim.text import joined, lines, prose

_ALWAYS_RARE = 8  # passages. A word that is in no more is rare, however short the history is.
_NEWEST_MATCHES = 100  # passages that are scored for each word
_MOST_FOUND = 16


class Passage(Struct, frozen=True, gc=False):
    item: Item
    start: int
    end: int

    @property
    def text(self) -> str:
        return self.item.plain[self.start : self.end].strip("\n")

    def true_parts(self, facts: Facts) -> list["Passage"]:
        """Return the parts of it that no later edit or rerun replaced."""
        item, call = self.item, facts.call_of(self.item)
        untrue = facts.untrue(call, item) if call else ()
        if not untrue:
            return [self]
        own = lines(item.plain[self.start : self.end])
        spans = [(self.start + start, self.start + end) for start, end in own]
        true = joined(
            span for span in spans if item.plain.count("\n", 0, span[1] - 1) not in untrue
        )
        return [Passage(item, start, end) for start, end in true]


class Recalled(Struct, frozen=True, gc=False):
    """A passage, and the item beside which it is shown."""

    passage: Passage
    host: Item


class Library:
    """An index of the history's text, which is made only once a request has something to recall.

    It is the one part of a replay that is too large to copy, so a replay that goes on from a
    checkpoint first rewinds it.
    """

    def __init__(self) -> None:
        self._passages: list[Passage] = []
        # Arrays, because every stream waits while the garbage collector walks lists this long.
        self._postings: dict[str, array[int]] = defaultdict(lambda: array("I"))
        self._turns = 0

    def rewind(self, turns: int) -> None:
        """Forget all but that many turns."""
        while self._passages and self._passages[-1].item.turn >= turns:
            for term in terms_in(self._passages.pop().text):
                self._postings[term].pop()
        self._turns = min(self._turns, turns)

    def search(self, turns: Sequence[Turn], request: Item) -> list[Passage]:
        """Passages from before the request that match its words well, best first."""
        terms = terms_in(request.text)
        if not terms or (len(terms) == len(request.text.split()) == 1):
            return []
        self.rewind(request.turn)
        for turn in turns[self._turns : request.turn]:
            self._add(turn)
        total, possible = len(self._passages), 0.0
        scores: dict[int, float] = defaultdict(float)
        for term in sorted(terms):
            found = self._postings.get(term, ())
            if found and len(found) <= max(total * POLICY.common, _ALWAYS_RARE):
                possible += (weight := math.log(1 + total / len(found)))
                for number in found[-_NEWEST_MATCHES:]:
                    scores[number] += weight
        least = max(possible * POLICY.covered, max(scores.values(), default=0) * POLICY.near_best)
        best = sorted((score, number) for number, score in scores.items() if score >= least)
        return [self._passages[number] for _, number in best[::-1][:_MOST_FOUND]]

    def _add(self, turn: Turn) -> None:
        for item in turn.items:
            is_note = turn.voice is Voice.NOTE and item.author is not Author.SUB_AGENT
            if is_note or item.kind not in (Kind.TEXT, Kind.RESULT):
                continue
            spans = prose(item.text) if item.kind is Kind.TEXT else lines(item.plain)
            for start, end in joined(spans, POLICY.passage):
                for term in terms_in(item.plain[start:end]):
                    self._postings[term].append(len(self._passages))
                self._passages.append(Passage(item, start, end))
        self._turns = turn.number + 1
