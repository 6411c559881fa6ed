"""Changes to files, and which lines of an earlier text they make untrue."""

import re
from collections.abc import Iterable, Iterator, Sequence

from msgspec import Struct

ANY_FILE = "*"  # the path of a change whose files the call does not name

_PATCH_FILE = re.compile(
    r"^(?:\*\*\* (Add|Update|Delete) File: |--- .*\n\+\+\+ (?:b/)?)(.+)\n?", re.MULTILINE
)
_SEARCH_AND_REPLACE = re.compile(
    r"SEARCH\n(.*?)(?:\n=+\n|\Z)(.*?)(?:^[>+]+ REPLACE|\Z)", re.DOTALL | re.MULTILINE
)
_MOVED = re.compile(r"\*\*\* Move to: (.+)")
_LINE_NUMBER = re.compile(r"\s*\d+(?:[\t\u2192]|:| \|)")
_WORD = re.compile(r"\w")


class Change(Struct, frozen=True, gc=False):
    """`old` is None where the whole file is written. Both are empty where we cannot tell."""

    path: str
    old: str | None
    new: str
    is_revert: bool = False  # it takes back what was written to the file before

    def added(self) -> list[str]:
        old = set((self.old or "").splitlines())
        return [line for line in self.new.splitlines() if line.strip() and line not in old]


def changes_in_patch(text: str, path: str) -> Iterator[Change]:
    """Read a unified diff, a patch in Codex's format, or SEARCH and REPLACE blocks for `path`."""
    if "\n" not in text:
        return
    yield from (Change(path, old, new) for old, new in _SEARCH_AND_REPLACE.findall(text) if path)
    parts = iter(_PATCH_FILE.split(text)[1:])
    for verb, file, hunks in zip(parts, parts, parts, strict=True):
        old, new = (
            "\n".join(line[1:] for line in hunks.splitlines() if line.startswith((sign, " ")))
            for sign in "-+"
        )
        yield Change(file.strip(), None if verb in ("Add", "Delete") else old, new)
        if moved := _MOVED.match(hunks):
            yield Change(moved[1].strip(), "", "")


def replaced_lines(lines: Sequence[str], changes: Iterable[Change]) -> set[int]:
    """Which of these lines, from a file as it once was, the changes removed or rewrote."""
    text, found = "\n".join(lines), set[int]()
    for change in changes:
        if change.old is None:
            bare = (_LINE_NUMBER.sub("", line, count=1).strip() for line in lines)
            found.update(at for at, line in enumerate(bare) if line not in change.new)
            continue
        old, new = (
            {line.strip() for line in each.splitlines()} for each in (change.old, change.new)
        )
        for gone in old - new:
            if gone in text and _WORD.search(gone):
                places = [at for at, line in enumerate(lines) if gone in line]
                # A line that the file has many times is told by its neighbours in the old text.
                others = old - {gone, ""}
                beside = [
                    at for at in places if any(_is_beside(lines, at, each) for each in others)
                ]
                found.update(beside or places)
    return found


def _is_beside(lines: Sequence[str], at: int, other: str) -> bool:
    return any(line.rstrip().endswith(other) for line in lines[max(at - 1, 0) : at + 2])
