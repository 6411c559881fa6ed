"""Finding a text in a prompt, however a tool has dressed it.

People search for a file's lines. A prompt has them behind line numbers or a patch's signs, with
JSON's escapes, or indented in the journal. So each text is searched in all of its plain forms.
"""

import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby

import msgspec

from skein_proxy.calls.lines import NUMBER

_PIECE = 40  # characters of a long text that are looked for together
_MOST_NESTED = 2  # JSON in JSON
_ESCAPES = re.compile(r'(?:\\(?:u[0-9a-fA-F]{4}|["\\/bfnrt]))+')
# A search's file and line, a read's line number, or our own mark for one.
_PLACE = re.compile(
    rf"^(?: *[^\s:]{{0,200}}[./]\w+[:-]\d+[:-]|(?: *Line)?{NUMBER.pattern}| *\d+-|.*\[line \d+:]$)",
    re.MULTILINE,
)
# What a patch adds and removes: without signs, and then as the file was before and after.
_PATCH_FORMS = [
    re.compile(pattern, re.MULTILINE)
    for pattern in (r"^ *[-+]", r"^ *(?:-.*|\+)", r"^ *(?:\+.*|-)")
]


class Haystack:
    """Texts to search. Case and spacing do not count."""

    def __init__(self, texts: Iterable[str]) -> None:
        self._forms = [form for text in texts for form in _forms(text)]

    def has(self, wanted: str) -> bool:
        forms = {_plain(each) for each in _unescaped(wanted)}
        forms |= {_plain(_PLACE.sub("", wanted))} if "\n" in wanted.strip() else set()
        return any(each in form for each in forms if each for form in self._forms)

    def runs(self, wanted: str) -> Sequence[tuple[bool, str]]:
        """Split a text into runs, and say of each whether it is here. A short text is one run."""
        text, whole = " ".join(wanted.split()), "\0".join(self._forms)
        count = max(len(text) // _PIECE, 1)
        pieces = [text[len(text) * n // count : len(text) * (n + 1) // count] for n in range(count)]
        found = groupby(pieces, lambda piece: _plain(piece) in whole)
        return [(is_here, "".join(run)) for is_here, run in found]


def _forms(text: str) -> set[str]:
    forms = set()
    for each in _unescaped(text):
        bare = _PLACE.sub("", each)
        forms |= {each, bare, *(signs.sub("", each) for signs in _PATCH_FORMS)}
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
