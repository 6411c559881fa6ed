"""Reading the changes in a unified diff, in Codex's patch format, or in SEARCH/REPLACE blocks."""

import re
from collections.abc import Iterator

from skein_proxy.calls.record import Change, Files

_FILE = re.compile(
    r"^(?:\*\*\* (Add|Update|Delete) File: |--- .*\n\+\+\+ (?:b/)?)(.+)\n?", re.MULTILINE
)
_HUNK = re.compile(r"^@@.*\n?", re.MULTILINE)
_MOVED = re.compile(r"\*\*\* Move to: (.+)")
_BLOCK = re.compile(r"^[<-]+ SEARCH\n(.*?)^=+\n(.*?)^[>+]+ REPLACE", re.DOTALL | re.MULTILINE)


def read_patch(text: str, path: str = "") -> Files:
    """Return what a patch asks for. SEARCH/REPLACE blocks name no file, and are for `path`."""
    changed = [Change(path, old, new) for old, new in _BLOCK.findall(text) if path]
    deleted: list[str] = []
    parts = iter(_FILE.split(text)[1:])
    for verb, name, hunks in zip(parts, parts, parts, strict=True):
        file = name.strip()
        if verb == "Delete":
            deleted.append(file)
        elif verb == "Add":
            changed.append(Change(file, None, _side(hunks, "+")))
        elif file != "/dev/null":
            if moved := _MOVED.match(hunks):
                deleted.append(file)
                file = moved[1].strip()
            changed += list(_hunks(file, hunks)) or [Change(file, "", "")]
    return Files(changed=changed, deleted=deleted)


def is_shown(change: Change, diff: str) -> bool:
    """Return True if the diff has the lines that this change removes and adds, to the letter."""
    if change.old is None:
        return True
    old, new = change.old.splitlines(), change.new.splitlines()
    return _has_lines(_side(diff, "-"), old, set(new)) and _has_lines(
        _side(diff, "+"), new, set(old)
    )


def _has_lines(text: str, lines: list[str], unchanged: set[str]) -> bool:
    """The first may be only the end of a line, and the last only the start of one."""
    whole = unchanged | set(text.splitlines())
    return all(
        line in whole
        or (at == 0 and line in text)
        or (at == len(lines) - 1 and f"\n{line}" in f"\n{text}")
        for at, line in enumerate(lines)
    )


def _hunks(path: str, text: str) -> Iterator[Change]:
    for hunk in _HUNK.split(text):
        old, new = _side(hunk, "-"), _side(hunk, "+")
        if old != new:
            yield Change(path, old, new)


def _side(hunk: str, sign: str) -> str:
    """Return a hunk's lines as they were before it, or after it."""
    return "\n".join(line[1:] for line in hunk.splitlines() if line[:1] in (sign, " ", ""))
