"""Which lines of an earlier text are no longer in their file.

A line counts as replaced only if the edit can be placed in that text. In doubt it stays, and the
text says that its file has changed.
"""

import re
from collections import Counter
from collections.abc import Iterator, Sequence

from skein_proxy.calls.lines import Line
from skein_proxy.calls.record import Change

_Row = tuple[int | None, str]  # a line's row in the text, or None if an edit wrote it

_WORD = re.compile(r"\w")
_DISTINCTIVE = 8  # characters of a line that place an edit which runs past the text's end


def replaced_rows(lines: Sequence[Line], changes: Sequence[Change]) -> set[int]:
    """Return the rows of the lines, all from one file, that these later changes took out of it."""
    if lines[0].is_alone:
        return _replaced_alone(lines, changes)
    rows: list[_Row] = [(line.row, line.text.strip()) for line in lines]
    for change in changes:
        rows = _applied(rows, change)
    kept, written = {row for row, _ in rows}, {text for row, text in rows if row is None}
    gone = (line for line in lines if line.row not in kept and line.text.strip() not in written)
    return {line.row for line in gone if _WORD.search(line.text)}


def disagree(earlier: Sequence[Line], later: Sequence[Line]) -> bool:
    """Return True if two reads of one file show different lines in the same place."""
    places = _by_place(earlier)
    return any(places.get(place, text) != text for place, text in _by_place(later).items())


def _by_place(lines: Sequence[Line]) -> dict[object, str]:
    """A line's place is its number, and the two lines around it if no other line has those."""
    texts = [line.text.strip() for line in lines if line.text.strip()]
    around = list(zip([None, *texts], [*texts[1:], None], strict=False))
    times = Counter(texts)
    places: dict[object, str] = {line.number: line.text.strip() for line in lines if line.number}
    for pair, text in zip(around, texts, strict=False):
        known = [each for each in pair if each is not None]
        if known and all(times[each] == 1 and len(each) >= _DISTINCTIVE for each in known):
            places[pair] = text
    return places


def _replaced_alone(lines: Sequence[Line], changes: Sequence[Change]) -> set[int]:
    """A search's matches have no neighbours, so a line that two of them share stays."""
    replaced: set[int] = set()
    for change in changes:
        new, old = set(_stripped(change.new)), _stripped(change.old or "")
        gone = set(old) - new - {""}
        hit = [
            line
            for line in lines
            if (text := line.text.strip()) not in new
            if change.old is None or text in gone or (len(old) == 1 and gone and old[0] in text)
        ]
        times = Counter(line.text.strip() if len(old) > 1 else "" for line in hit)
        is_all = change.old is None or change.is_everywhere
        replaced |= {
            line.row
            for line in hit
            if is_all or times[line.text.strip() if len(old) > 1 else ""] == 1
        }
        replaced -= {line.row for line in lines if line.text.strip() in new}
    return replaced


def _applied(rows: list[_Row], change: Change) -> list[_Row]:
    if change.old is None:
        return [(None, text) for text in _stripped(change.new)]
    old = _stripped(change.old)
    if not (rows and any(old)):
        return rows
    starts = list(_starts(rows, old))
    inside = [start for start in starts if start >= 0 and start + len(old) <= len(rows)]
    starts = inside or starts
    for start in reversed(starts) if change.is_everywhere or len(starts) == 1 else ():
        first, end = max(start, 0), start + len(old)
        before = "\n".join(text for _, text in rows[first:end])
        new = "\n".join(_stripped(change.new))
        after = before.replace("\n".join(old), new) if inside else new
        rows = [*rows[:first], *((None, text.strip()) for text in after.split("\n")), *rows[end:]]
    return rows


def _starts(rows: Sequence[_Row], old: Sequence[str]) -> Iterator[int]:
    """Yield each row at which the old text may begin. It can run past either end of the rows."""
    longest = max(range(len(old)), key=lambda at: len(old[at]))
    starts = {at - longest for at, (_, text) in enumerate(rows) if old[longest] in text}
    for end in {0, len(rows) - 1}:
        if len(text := rows[end][1]) >= _DISTINCTIVE:
            starts.update(end - at for at, line in enumerate(old) if text in line)
    for start in sorted(starts):
        shared = range(max(start, 0), min(start + len(old), len(rows)))
        is_placed = len(shared) == len(old) or any(
            len(rows[at][1]) >= _DISTINCTIVE for at in shared
        )
        if is_placed and all(_agree(rows, old, at, at - start) for at in shared):
            yield start


def _agree(rows: Sequence[_Row], old: Sequence[str], row: int, line: int) -> bool:
    """The first and the last line of either text may be only part of a line in the file."""
    ours, theirs = rows[row][1], old[line]
    if line in (0, len(old) - 1) and theirs in ours:
        return True
    return ours == theirs or (row in (0, len(rows) - 1) and bool(ours) and ours in theirs)


def _stripped(text: str) -> list[str]:
    return [line.strip() for line in text.strip("\n").split("\n")]
