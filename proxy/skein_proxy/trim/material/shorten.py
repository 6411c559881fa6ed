"""Making one text, or one tool call's arguments, fit a size."""

import math
import re
from bisect import bisect
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence, Set
from functools import cache
from itertools import chain, groupby
from typing import Any

import msgspec

from skein_proxy.calls.lines import FILE_HEADING
from skein_proxy.calls.verdicts import ERROR
from skein_proxy.trim import markers
from skein_proxy.trim.policy import POLICY
from skein_proxy.trim.size import SLICE, UNLIMITED, Size, bulk, json_bytes, slices
from skein_proxy.trim.terms import terms_in
from skein_proxy.trim.text import GLANCE, Span, is_code, joined, lines

_DEEPEST = 16  # levels of nesting that shortened arguments keep
_SHORTEST_PART = 24  # characters, of a line that is split
_DULL_RUN = 8  # lines of one shape
_MOST_SOUGHT = 8  # words of the request that are looked for in a huge text
_BODY_LINES = 32  # that are kept after a match in code
_ENCODED = 160  # characters without a space, which are taken for base64
_USUAL = 1 / 8  # a line is odd beside the one at this rank
_MEMBER_BYTES = 160  # that are allowed for each member of a shortened list
_PLACE = Size(8, 24)  # of the numbers in a gap's marker
_NUMBER = re.compile(r"\w*\d\w*")
_WORD = re.compile(r"[^\W\d_]{3,}")


def shorten_text(
    text: str,
    counts: Sequence[int],
    room: Size,
    gaps: Sequence[tuple[str, Size]],
    request: str = "",
    first_line: int = 0,
) -> tuple[str, int]:
    """The most telling lines of `text` that fit `room`, and their tokens.

    `gaps` are the markers for the first gap and for the others. The two ends always stay. Errors,
    passages that match `request` and odd lines each take a quarter of the room at most. The rest
    goes to the lines next to the ends, which keeps source code in two long stretches. A diff
    first names its files. In a file whose `first_line` is known, each gap names its lines.
    """
    # About how many characters will fit.
    length = int(min(len(text) * room.tokens / max(sum(counts), 1), room.guard_bytes))
    terms = terms_in(request)
    longest = min(max(int(length * POLICY.finds), _SHORTEST_PART), POLICY.short)
    sought = sorted(terms, key=lambda term: (-len(term), term))[:_MOST_SOUGHT]
    spans = list(lines(text, longest, max(POLICY.most_read, 2 * length), sought))
    parts = [text[start:end] for start, end in spans]
    gap = gaps[1][1] + (_PLACE if first_line else Size())
    sieve = _Sieve(text, counts, spans, room - gaps[0][1] - gap, gap)
    sieve.take_headings([at for at, part in enumerate(parts) if FILE_HEADING.match(part.strip())])
    shapes = [_NUMBER.sub("", part[:GLANCE]).strip() for part in parts]
    code, times = is_code(parts), Counter(shapes)

    # In code, a dull run has one shape. Elsewhere it may have any of the text's usual shapes.
    kinds = [shape if code or times[shape] < _DULL_RUN else "" for shape in shapes]
    runs = (list(run) for _, run in groupby(range(len(parts)), kinds.__getitem__))
    dull = {at for run in runs if len(run) >= _DULL_RUN for at in run}
    sieve.take_ends(room * (POLICY.finds / 2))
    errors = (
        {}
        if code
        else {shapes[at]: at for at in reversed(range(len(parts))) if ERROR.search(parts[at])}
    )
    matches = _matches(parts, terms, sieve.taken)
    # In code, what follows a match takes the place of odd lines: it may be a function's body.
    bodies = (at + n for n in range(_BODY_LINES) for at in matches if at + n < len(parts))
    for places in (sorted(errors.values()), matches, bodies if code else _odd_lines(shapes, times)):
        sieve.take_around(places, room * POLICY.finds)
    sieve.take_ends(room, skipped=dull)
    sieve.take_ends(room)
    return sieve.as_text(gaps, first_line)


def shorten_arguments(text: str, counts: Sequence[int], room: Size) -> str:
    """Arguments that are still a JSON object, within `room` even if the densest part is kept."""
    density = max(
        (count / len(part.encode()) for part, count in zip(slices(text), counts, strict=True)),
        default=0,
    )
    try:
        value = msgspec.json.decode(text, type=dict[str, Any])
    except (msgspec.MsgspecError, RecursionError):
        value = {"arguments": text}
    # It was counted with spaces, and is sized without.
    density *= len(text.encode()) / json_bytes(value)
    budget = min(int(room.tokens / density) if density else UNLIMITED, room.guard_bytes)
    return msgspec.json.encode(_shrink(value, budget, _DEEPEST)).decode()


class _Sieve:
    """The lines of a text that have been taken so far, and the room that is left."""

    def __init__(
        self, text: str, counts: Sequence[int], spans: Sequence[Span], room: Size, gap: Size
    ) -> None:
        self._text, self._counts, self._spans = text, counts, spans
        self._left, self._gap = (float(room.tokens), float(room.guard_bytes)), gap
        self._bulk = cache(lambda at: bulk(text[at * SLICE : (at + 1) * SLICE]))
        self._headings: Sequence[int] = ()
        self.taken: set[int] = set()

    def take_headings(self, places: Sequence[int]) -> None:
        """Take the lines that name files. From then on, no line is taken without its own."""
        self._headings, floor = places, (self._left[0] / 4, self._left[1] / 4)
        for at in places:
            self._take(at, floor)

    def take_ends(self, budget: Size, skipped: Set[int] = frozenset()) -> None:
        """Take lines from both ends in turn.

        An end stops at the first line that does not fit, but skips one that looks like base64.
        """
        floor, count = self._floor(budget), len(self._spans)
        ends = [iter(range(count)), reversed(range(count))]
        while ends:
            end = ends.pop(0)
            at = next((at for at in end if at not in self.taken and at not in skipped), None)
            if at is None:
                continue
            start, stop = self._spans[at]
            if self._take(at, floor) or (
                " " not in self._text[start : min(stop, start + _ENCODED)]
                and stop - start > _ENCODED
            ):
                ends.append(end)

    def take_around(self, places: Iterable[int], budget: Size) -> None:
        floor = self._floor(budget)
        for place in places:
            if not self._take(place, floor):
                return
            for at in (place + 1, place - 1, place + 2, place - 2):
                if 0 <= at < len(self._spans) and self._neighbours(at):
                    self._take(at, floor)

    def as_text(self, gaps: Sequence[tuple[str, Size]], first_line: int) -> tuple[str, int]:
        text, shown, tokens, done, line = self._text, list[str](), 0.0, 0, first_line
        warning: tuple[str, Size] | None = gaps[0]
        for start, end in [*joined(self._spans[at] for at in sorted(self.taken)), (len(text),) * 2]:
            part = text[start:end].strip("\n")
            begins = text.index(part, start) if part else start
            first, line = line, line + text.count("\n", done, begins)
            if start > done:
                if first_line:
                    shown.append(
                        markers.LINES_MISSING.format(first, line - (text[begins - 1] == "\n"))
                    )
                    tokens += self._gap.tokens
                for marker, size in [warning] if warning else [] if first_line else [gaps[1]]:
                    shown.append(marker)
                    tokens += size.tokens
                warning = None
            shown.append(part)
            tokens += self._tokens_in(start, end)
            done, line = end, line + text.count("\n", begins, end)
        return "\n".join(filter(None, shown)), math.ceil(tokens)

    def _floor(self, budget: Size) -> tuple[float, float]:
        return max(self._left[0] - budget.tokens, 0), max(self._left[1] - budget.guard_bytes, 0)

    def _take(self, at: int, floor: tuple[float, float]) -> bool:
        if at in self.taken:
            return True
        above = bisect(self._headings, at)
        if (
            above
            and (heading := self._headings[above - 1]) != at
            and not self._take(heading, floor)
        ):
            return False
        start, end = self._spans[at]
        # A line on its own makes a gap, and one between two closes it.
        gaps = 1 - self._neighbours(at)
        tokens = self._left[0] - self._tokens_in(start, end) - gaps * self._gap.tokens
        if tokens < floor[0]:
            return False
        length = (
            self._left[1] - json_bytes(self._text[start:end]) + 2 - gaps * self._gap.guard_bytes
        )
        if length >= floor[1]:
            self._left = tokens, length
            self.taken.add(at)
        return at in self.taken

    def _neighbours(self, at: int) -> int:
        """How many of its two sides touch a taken line or an end of the text."""
        start, end = self._spans[at]
        before = start == 0 or (at - 1 in self.taken and self._spans[at - 1][1] == start)
        after = end == len(self._text) or (at + 1 in self.taken and self._spans[at + 1][0] == end)
        return before + after

    def _tokens_in(self, start: int, end: int) -> float:
        """Estimate a span's tokens from the counts of the slices that it overlaps."""
        tokens = 0.0
        for at in range(start // SLICE, -(-end // SLICE)):
            first, last = max(start, at * SLICE), min(end, (at + 1) * SLICE)
            share = 1 if last - first == SLICE else bulk(self._text[first:last]) / self._bulk(at)
            tokens += self._counts[at] * share
        return tokens


def _matches(parts: Sequence[str], terms: Set[str], taken: Set[int]) -> list[int]:
    """The lines that have most of the request's rare words, best first."""
    lowered, scores = [part.lower() for part in parts], Counter[int]()
    for term in sorted(terms):
        found = [at for at, part in enumerate(lowered) if term in part]
        if len(found) <= max(len(parts) * POLICY.common, 2):
            scores.update({at: len(parts) // len(found) for at in found if at not in taken})
    best = max(scores.values(), default=0)
    return [at for at, score in scores.most_common() if score >= best * POLICY.near_best]


def _odd_lines(shapes: Sequence[str], times: Counter[str]) -> Iterator[int]:
    """Yield the lines with many more rare words than the text's usual line, oddest first."""
    words = {shape: set(_WORD.findall(shape)) for shape in times}
    spread = Counter(chain.from_iterable(words[shape] for shape in shapes))
    rare = {shape: sum(spread[word] <= 2 for word in words[shape]) for shape in times}
    ranked = sorted(range(len(shapes)), key=lambda at: -rare[shapes[at]])
    usual = rare[shapes[ranked[int(len(ranked) * _USUAL)]]] if ranked else 0
    return (at for at in ranked if rare[shapes[at]] > 2 * usual)


def _shrink(value: Any, budget: int, depth: int) -> Any:
    if json_bytes(value) <= budget or not isinstance(value, str | list | dict):
        return value
    if isinstance(value, str):
        gap = markers.MISSING, Size(0, json_bytes(markers.MISSING) + 2)
        return shorten_text(value, [0 for _ in slices(value)], Size(UNLIMITED, budget), [gap, gap])[
            0
        ]
    if depth == 0:
        return markers.MISSING
    members: list[tuple[Any, Any]] = list(
        value.items() if isinstance(value, dict) else enumerate(value)
    )
    if len(members) > 2 * (half := max(budget // _MEMBER_BYTES, 2)):
        members = [*members[:half], ("...", markers.MISSING), *members[-half:]]
    # Smallest first, so that what a small member does not use goes to the larger ones.
    order = sorted(range(len(members)), key=lambda index: json_bytes(members[index][1]))
    for left, index in zip(range(len(order), 0, -1), order, strict=True):
        key, member = members[index]
        frame = json_bytes([key])
        members[index] = key, _shrink(member, budget // left - frame, depth - 1)
        budget -= frame + json_bytes(members[index][1])
    return dict(members) if isinstance(value, dict) else [member for _, member in members]
