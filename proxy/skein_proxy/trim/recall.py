"""Bringing back the removed passages that best match a new request, by BM25."""

import math
import re
from array import array
from collections import defaultdict
from collections.abc import Iterator, Sequence

import Stemmer
from msgspec import Struct

from skein_proxy.trim import markers
from skein_proxy.trim.blocks import fragments
from skein_proxy.trim.conversation import Kind
from skein_proxy.trim.draft import Draft, surrounded
from skein_proxy.trim.history import TAGGED
from skein_proxy.trim.lines import line_of
from skein_proxy.trim.report import Reason, Shown
from skein_proxy.trim.size import Size, json_bytes
from skein_proxy.trim.steps import SHORT, Item, Turn, Voice

RECALL = 1 / 16  # of the room, at most
_NEAR = 1 / 8  # of the room: the most that is read again to put output into the newest result
_PASSAGE = 320  # characters
_CANDIDATES = 12
_COMMON = 0.05  # a word in more than this share of the passages tells nothing
_POSTINGS = 100  # the newest passages that are scored for each word, which bounds a search
_NEAR_BEST = 0.6  # of the best score
_COVERED = 0.25  # of the weight of the request's words
_K1, _B = 1.2, 0.5  # BM25's

# Words, parts of snake_case names, and pairs of Chinese or Japanese characters.
_WORD = re.compile(r"[\u3040-\u30ff\u3400-\u9fff]{1,2}|[^\W_\u3040-\u30ff\u3400-\u9fff]{3,}")
_PAIR = re.compile(r"(?=([\u3040-\u30ff\u3400-\u9fff]{2}))")  # at every offset
_FILLER = """
    about again ahead all also and any are back but can carry continue could did does done earlier
    for from going good great had has have her him his how into its just keep know let like look
    make many more much next not now off okay once one our out please proceed remember remind said
    say she should some sure tell than thank that the their them then there these they thing this
    those told try use very want was were what when where which who why will with would yeah yes
    you your
"""


class Passage(Struct, frozen=True, gc=False):
    turn: Turn
    item: Item
    start: int
    end: int

    @property
    def text(self) -> str:
        return self.item.text[self.start : self.end].strip("\n")


class Library:
    """An index of the history's text, which is made only once a request has something to recall.

    It is the one part of a replay that is too large to copy, so a replay that goes on from a
    checkpoint first rewinds it.
    """

    def __init__(self) -> None:
        self._stemmer = Stemmer.Stemmer("english")
        self._filler = set(self._stemmer.stemWords(_FILLER.split()))
        self._passages: list[Passage] = []
        # Arrays, because every stream waits while the garbage collector walks lists this long.
        self._postings: dict[str, array[int]] = defaultdict(lambda: array("I"))
        self._turns = 0

    def rewind(self, turns: int) -> None:
        """Forget all but that many turns."""
        while self._passages and self._passages[-1].turn.number >= turns:
            for term in self._terms(self._passages.pop().text):
                self._postings[term].pop()
        self._turns = min(self._turns, turns)

    def search(self, turns: Sequence[Turn], request: Turn, words: str) -> list[Passage]:
        """Passages from before the request that match its words well, best first."""
        terms = self._terms(words)
        if not terms or len(_WORD.findall(words)) < 2:
            return []
        self.rewind(request.number)
        for turn in turns[self._turns : request.number]:
            self._add(turn)
        total = len(self._passages)
        scores: dict[int, float] = defaultdict(float)
        possible = 0.0
        for term in sorted(terms):
            found = self._postings.get(term, ())
            if not found or len(found) > max(total * _COMMON, _CANDIDATES):
                continue
            weight = math.log(1 + (total - len(found) + 0.5) / (len(found) + 0.5))
            possible += weight
            for number in found[-_POSTINGS:]:
                scores[number] += weight
        ranked = sorted(
            (
                (score * self._brevity(number), number)
                for number, score in scores.items()
                if score >= possible * _COVERED
            ),
            reverse=True,
        )
        best = [number for score, number in ranked if score >= ranked[0][0] * _NEAR_BEST]
        return [self._passages[number] for number in best[:_CANDIDATES]]

    def _brevity(self, number: int) -> float:
        """BM25's factor for a word that a passage of this length holds once."""
        passage = self._passages[number]
        return (_K1 + 1) / (1 + _K1 * (1 - _B + _B * (passage.end - passage.start) / _PASSAGE))

    def _add(self, turn: Turn) -> None:
        for item in turn.items if turn.voice is not Voice.NOTE else ():
            if item.kind not in (Kind.TEXT, Kind.RESULT):
                continue
            start = 0
            for text in fragments(item.text, _PASSAGE):
                for term in self._terms(text):
                    self._postings[term].append(len(self._passages))
                self._passages.append(Passage(turn, item, start, start + len(text)))
                start += len(text)
        self._turns = turn.number + 1

    def _terms(self, text: str) -> set[str]:
        words = {*_WORD.findall(text.lower()), *(() if text.isascii() else _PAIR.findall(text))}
        return set(self._stemmer.stemWords(words)) - self._filler


def wanted(draft: Draft, library: Library, request: Turn) -> list[Shown]:
    """The turns in view that change if the passages which match `request` come back.

    What was said goes beside the request. Tool output goes at the end of the newest result, since
    in a user message it would pass for the user's word.
    """
    texts = [item for item in request.items if item.kind is Kind.TEXT]
    # Agents put their own reminders beside the user's text.
    texts = [item for item in texts if not TAGGED.fullmatch(item.text)] or texts
    if not texts or len(texts[-1].text) > SHORT:
        return []
    matches = library.search(draft.history.turns, request, texts[-1].text)
    if not matches:
        return []
    host, budget = _newest_result(draft), draft.history.room * RECALL
    said: list[Passage] = []
    output: list[Passage] = []
    taken = set()
    for passage in _out_of_view(draft, matches):
        is_output = passage.item.kind is Kind.RESULT
        size = Size(passage.item.tokens_in(passage.text), json_bytes(passage.text))
        if size.within(budget) and (host or not is_output) and passage.text not in taken:
            budget -= size
            taken.add(passage.text)
            (output if is_output else said).append(passage)
    forms = []
    if said:
        shown = draft.shown[request.number]
        text, tokens = _quoted(draft, said)
        edits = surrounded(shown, texts[-1], text + "\n\n", "", tokens, Reason.RECALL)
        forms.append(draft.edited(shown, edits))
    if output and host:
        text, tokens = _quoted(draft, output)
        edits = surrounded(host[0], host[1], "", "\n\n" + text, tokens, Reason.RECALL)
        forms.append(draft.edited(host[0], edits))
    return forms


def _out_of_view(draft: Draft, passages: Sequence[Passage]) -> Iterator[Passage]:
    edited = "\n".join(edit.text for shown in draft.shown.values() for edit in shown.edits.values())
    for passage in passages:
        shown = draft.shown.get(passage.turn.number)
        if (shown is None or passage.item.place in shown.edits) and passage.text not in edited:
            yield passage


def _newest_result(draft: Draft) -> tuple[Shown, Item] | None:
    after = Size()
    for shown in reversed(draft.in_order()):
        results = [item for item in shown.turn.items if item.kind is Kind.RESULT]
        if results:
            return shown, results[-1]
        after += shown.size
        if after.share_of(draft.history.room) > _NEAR:
            break
    return None


def _quoted(draft: Draft, passages: Sequence[Passage]) -> tuple[str, int]:
    """The passages in their order, each under its source, and their tokens."""
    lines = [markers.RECALLED]
    tokens = (
        draft.costs.of_marker(markers.RECALLED) + draft.costs.of_marker(markers.RECALLED_END) + 4
    )
    for passage in sorted(passages, key=lambda passage: (passage.item.place, passage.start)):
        before = markers.GAP + " " if passage.start else ""
        after = " " + markers.GAP if passage.end < len(passage.item.text) else ""
        lines.append(f"{_source(passage)}\n{before}{passage.text}{after}")
        tokens += passage.item.tokens_in(lines[-1]) + 4
    return "\n".join([*lines, markers.RECALLED_END]), tokens


def _source(passage: Passage) -> str:
    for call in passage.turn.calls:
        if passage.item in call.results:
            return line_of(call)[0]
    return "The user said:" if passage.turn.voice is Voice.REQUEST else "The assistant said:"
