"""Finding the passages of the history that best match a new request, by their rare words."""

import math
import re
from array import array
from collections import defaultdict
from collections.abc import Sequence
from itertools import islice

from msgspec import Struct

from skein_proxy.calls.record import Author
from skein_proxy.trim.conversation import Kind
from skein_proxy.trim.history.facts import Facts
from skein_proxy.trim.history.steps import Item, Turn, Voice
from skein_proxy.trim.material.outline import outline
from skein_proxy.trim.policy import POLICY
from skein_proxy.trim.terms import terms_in
from skein_proxy.trim.text import joined, lines, prose

_ALWAYS_RARE = 8  # passages. A word that is in no more is rare, however short the history is.
_NEWEST_MATCHES = 100  # passages that are scored for each word
_MOST_FOUND = 16
_TURNS_TO_CORRECT = 2
_POINTING = 160  # characters of a request
_NUMBER = re.compile(r"\d+")
_ITEM_NUMBER = re.compile(r"(?<![\w.:/-])\d{1,2}(?![\w:/%-]|\.\d)")
_CORRECTS = re.compile(
    r"^\W*no\b|\b(?:actually|sorry|correction|wrong|I meant?|my mistake|scratch that|typo)\b",
    re.IGNORECASE,
)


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


def corrections(facts: Facts, passage: Passage) -> list[Passage]:
    """Return what was said just after a statement, if that may have corrected it."""
    said, found = terms_in(passage.text), []
    is_statement = passage.item.kind is Kind.TEXT
    later = facts.turns[passage.item.turn + 1 : passage.item.turn + 1 + _TURNS_TO_CORRECT]
    for turn in later if is_statement else ():
        items = turn.own_words() if turn.voice is Voice.REQUEST else turn.items
        for item in (
            each for each in items if each.kind is Kind.TEXT and turn.voice is not Voice.NOTE
        ):
            for start, end in islice(joined(prose(item.text), POLICY.passage), _TURNS_TO_CORRECT):
                text = item.text[start:end]
                has_other_number = set(_NUMBER.findall(text)) - set(_NUMBER.findall(passage.text))
                is_about_it = (
                    _NUMBER.search(passage.text) and has_other_number and said & terms_in(text)
                )
                found += (
                    [Passage(item, start, end)] if is_about_it or _CORRECTS.search(text) else []
                )
    return found


def pointed_at(facts: Facts, request: Item) -> list[Passage]:
    """Return the items that a request such as "now do 5" means, from the last list with them."""
    numbers = _ITEM_NUMBER.findall(request.text) if len(request.text) <= _POINTING else []
    if not numbers or not facts.lists:
        return []
    starts = re.compile(rf"\s*[#*]* ?(?:\w+ )?(?:{'|'.join(numbers)})[.):]")
    for item in (each for each in reversed(facts.lists) if each.turn < request.turn):
        sentences, chosen = outline(item.text), set[int]()
        for at, each in enumerate(sentences):
            if starts.match(each.text) or each.parent in chosen:
                chosen.add(at)
        if chosen:
            spans = joined((sentences[at].span for at in sorted(chosen)), POLICY.passage)
            return [Passage(item, *span) for span in spans]
    return []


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
