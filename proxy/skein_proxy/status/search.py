"""Finding a text in a prompt, however a tool has dressed it.

People search for a file's lines. A prompt has them behind line numbers or a patch's signs, with
JSON's escapes, or indented in the journal. So each text is searched in all of its plain forms.
"""

import re
from collections.abc import Iterable, Iterator, Sequence, Set
from itertools import groupby

import msgspec

from skein_proxy.calls.lines import NUMBER, is_numbered
from skein_proxy.calls.paths import short_paths
from skein_proxy.trim import markers

# The parts of a text that are looked for one by one: a line, or some words of a long one.
_PIECE = re.compile(r"\s*(?:[^\n]{1,100}(?:\n|\Z)|[^\n]{30,60}?\s|[^\n]{1,40})")
_SURE_NUMBER = re.compile(r"(?<!\S)\d{1,9}[\t\u2192]|^ *\d{1,9}\|")  # "404: " may be text
_MOST_NESTED = 2  # JSON in JSON
_ESCAPES = re.compile(r'(?:\\(?:u[0-9a-fA-F]{4}|["\\/bfnrt]))+')
# A search's file and line, a read's line number, or our own mark for one.
_PLACE = re.compile(
    rf"^(?: *[^\s:]{{0,200}}[./]\w+[:-]\d+[:-]|(?: *Line)?{NUMBER.pattern}| *\d+-|.*\[line \d+:]$)",
    re.MULTILINE,
)
# A patch's signs stand at the start of a line, or after the journal's indent.
_INDENTS = ("", markers.INDENT)
_SIGNS = [re.compile(rf"^{indent}[-+]", re.MULTILINE) for indent in _INDENTS]
_HUNK = re.compile(r"^ *(?:@@|\*\*\* Update File)", re.MULTILINE)
# Taking these out leaves the file as it is after the patch, or as it was before.
_OTHER_SIDE = [
    re.compile(rf"^{indent}(?:{lines})", re.MULTILINE)
    for indent in _INDENTS
    for lines in (r"-.*|\+", r"\+.*|-")
]


class Haystack:
    """Texts to search. Case and spacing do not count."""

    def __init__(self, texts: Iterable[str]) -> None:
        self._text = "\0".join(form for text in texts for form in _forms(text))

    def has(self, forms: Set[str]) -> bool:
        return any(each in self._text for each in forms)

    def runs(self, wanted: str) -> Sequence[tuple[bool, str]]:
        """Split a text into runs of lines, and say of each run whether it is here."""
        pieces, has_numbers = _PIECE.findall(wanted.strip()), _has_numbers(wanted)

        def is_here(piece: str) -> bool:
            bare = _PLACE.sub("", piece) if has_numbers else piece
            return not bare.strip() or self.has(forms_sought(bare))

        return [(is_seen, "".join(run)) for is_seen, run in groupby(pieces, is_here)]


def forms_sought(wanted: str) -> Set[str]:
    """Return the plain forms of a text that was typed, or copied with its numbers or escapes."""
    bare = (_PLACE if _has_numbers(wanted) else _SURE_NUMBER).sub("", wanted)
    forms = {*_unescaped(wanted), bare, short_paths(wanted)}  # the journal shortens long paths
    return set(filter(None, map(_plain, forms)))


def _has_numbers(text: str) -> bool:
    rows = [row for row in text.split("\n") if row.strip()]
    return len(rows) > 1 and is_numbered(rows)


def _forms(text: str) -> set[str]:
    forms = set()
    for each in _unescaped(text):
        dressings = [_PLACE, *_SIGNS, *(_OTHER_SIDE if _HUNK.search(each) else ())]
        forms |= {each, *(dressing.sub("", each) for dressing in dressings)}
    return set(map(_plain, forms))


def _unescaped(text: str) -> Iterator[str]:
    yield text
    for _ in range(_MOST_NESTED):
        if "\\" in text:
            yield (text := _ESCAPES.sub(_decoded, text))


def _decoded(escapes: re.Match[str]) -> str:
    try:
        return msgspec.json.decode(f'"{escapes[0]}"', type=str)
    except ValueError:  # half of a surrogate pair
        return escapes[0]


def _plain(text: str) -> str:
    return " ".join(text.casefold().split())
