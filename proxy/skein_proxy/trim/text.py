"""Where a text may be cut: between lines, or else sentences, or else words.

No cut falls inside a character or a base64 string.
"""

import re
import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice, pairwise

from skein_proxy.trim.policy import POLICY

Span = tuple[int, int]

GLANCE = 600  # characters at the start of a line or a text, which are enough to tell its kind

_LINE = re.compile(r"\s*+.*\n?")  # with the blank lines before it
_SENTENCE_END = re.compile(
    r"(?<=[.!?])(?<!\b\d\.)(?<!e\.g\.)(?<!i\.e\.) +(?![a-z])"
    r"|[\u3002\uff01\uff1f]"
)
_BASE64 = re.compile(r"[A-Za-z0-9+/=_-]*")
_BASE64_MIX = re.compile(r"(?=.*[a-z])(?=.*[A-Z])(?=.*\d).{40}|(?<=base64,)")
_ALARMS = ("rror", "ERROR", "FAIL", "atal", "panic")
CODE = re.compile(r"[{};,(]\s*$| = |^\W*(?:return|import|def|from|if .*:$)\b|\):\s*$")
DECLARES = re.compile(
    r"[\s+]*(?:(?:export|default|pub|public|private|protected|static|async) )*"
    r"(?:(?:def|fn|func|function|class|type|interface|struct|enum|import|from) "
    r"|(?:(?:const|var) )?[A-Z][A-Z_\d]+\b.* = )"
)
_FENCED = re.compile(r"^ *```.*?^ *```[ \t]*\n?", re.MULTILINE | re.DOTALL)
_WORDS_IN_A_ROW = re.compile(r"(?:\b[^\W\d_]+,? ){3}[^\W\d_]|[\u3040-\u9fff]{4}")
_ENDS_AS_CODE = re.compile(r"[{};(]\s*$|^\s*(?://|/?\*[ */]*$)")
_PROSE_SHARE = 0.5  # of the characters
_WHOLE_LINE = 160  # characters. A shorter line is never split.
_SAMPLED = 100  # lines, of which
_CODE_SHARE = 0.25  # this share must look like code
_PLACES = 8  # that are looked at for each word, in a huge text
_AROUND = 600  # characters on each side of such a place
_REACH = 1000  # how far from a wanted cut a better place is looked for
_JOINER = "\u200d"


def lines(
    text: str, longest: int = POLICY.short, most: int = POLICY.most_read, sought: Iterable[str] = ()
) -> Iterator[Span]:
    """The spans of a text's lines. A line of over `longest` characters comes in parts.

    Of a text with over `most` characters, they cover only its ends and the first few places that
    have an error or one of the `sought` words.
    """
    for start, end in _regions(text, most, sought):
        for line in _LINE.finditer(text, start, end):
            if len(line[0]) > max(longest, _WHOLE_LINE):
                yield from _sentences(text, *line.span(), longest)
            elif line[0]:
                yield line.span()


def prose(text: str) -> Iterator[Span]:
    """The spans of a text's sentences. A block of code that is not long stays in one piece."""
    fenced = _FENCED.finditer(text, 0, POLICY.most_read)
    ends, done = {each.start(): each.end() for each in fenced if len(each[0]) <= POLICY.long}, 0
    for start, end in lines(text):
        if start >= done:
            done = ends.get(end - len(text[start:end].lstrip("\n")), 0)
            yield from [(start, done)] if done else _sentences(text, start, end, POLICY.short)


def joined(spans: Iterable[Span], longest: int | None = None) -> list[Span]:
    """Spans in order, with those that touch made one, up to a length."""
    runs: list[Span] = []
    for start, end in spans:
        if runs and runs[-1][1] >= start and (longest is None or end - runs[-1][0] <= longest):
            start = runs.pop()[0]
        runs.append((start, end))
    return runs


def is_code(parts: Sequence[str]) -> bool:
    """Whether these lines are source code, as opposed to prose or a program's output."""
    sample = parts[:: len(parts) // _SAMPLED + 1]
    return sum(bool(CODE.search(part)) for part in sample) > len(sample) * _CODE_SHARE


def is_prose(text: str) -> bool:
    """Whether a text is mostly written for people, as opposed to code, data or a log."""
    rows = [row for row in _FENCED.sub("", text[: POLICY.most_read]).split("\n") if row.strip()]
    sample = [row[:GLANCE] for row in rows[:: len(rows) // _SAMPLED + 1]]
    said = sum(
        len(row) for row in sample if _WORDS_IN_A_ROW.search(row) and not _ENDS_AS_CODE.search(row)
    )
    return said > sum(map(len, sample)) * _PROSE_SHARE


def _sentences(text: str, start: int, end: int, longest: int) -> Iterator[Span]:
    """The spans of one line's sentences. A longer sentence comes in parts."""
    ends = (match.end() for match in _SENTENCE_END.finditer(text, start, end))
    for first, last in pairwise([start, *(at for at in ends if text[at : at + 1] != "\n"), end]):
        while last - first > longest:
            yield first, (first := min(_word_end(text, first, first + longest // 2), last))
        if first < last:
            yield first, last


def _regions(text: str, most: int, sought: Iterable[str]) -> list[Span]:
    if len(text) <= most:
        return [(0, len(text))]
    found = (re.finditer(re.escape(word), text) for word in (*_ALARMS, *sought))
    places = [match.start() for each in found for match in islice(each, _PLACES)]
    regions = [(0, most // 2), (len(text) - most // 2, len(text))]
    regions += [(max(at - _AROUND, 0), min(at + _AROUND, len(text))) for at in places]
    starts, ends = (
        sorted(_line_end(text, at) for at in side) for side in zip(*regions, strict=True)
    )
    return joined(zip(starts, ends, strict=True))


def _line_end(text: str, at: int) -> int:
    """The nearest place to cut, at or soon after `at`."""
    if not 0 < at < len(text):
        return at
    return text.find("\n", at, at + _REACH) + 1 or _word_end(text, max(at - _REACH, 0), at)


def _word_end(text: str, start: int, at: int) -> int:
    """A place to cut after `start`: at or before `at`, unless a base64 string is in the way."""
    space = text.rfind(" ", (start + at) // 2, at)
    if space >= 0:
        return space + 1
    first = at - _run_length(text[start:at][::-1], 0)
    last = at + _run_length(text, at, at + _REACH)
    if first < at < last and _BASE64_MIX.match(text, first, last):
        return first if first > start else at + _run_length(text, at)
    while at > start + 1 and _continues(text, at):
        at -= 1
    return at


def _run_length(text: str, at: int, end: int | None = None) -> int:
    run = _BASE64.match(text, at, end or len(text))
    return run.end() - at if run else 0


def _continues(text: str, at: int) -> bool:
    """Whether the character at `at` belongs to the one before, as accents and joined emoji do."""
    marks = ("Mn", "Mc", "Me", "Sk")
    return at < len(text) and (
        _JOINER in text[at - 1 : at + 1] or unicodedata.category(text[at]) in marks
    )
