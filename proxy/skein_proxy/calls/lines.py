"""Which file each line of a result is from, and its text there."""

import re
from collections.abc import Iterator
from itertools import pairwise

from msgspec import Struct

from skein_proxy.calls.record import Kind, Record

# What agents put before each line of a file that they read.
NUMBER = re.compile(r" *(\d{1,9})(?:[\t\u2192]|: ?| \| ?|\|)")
# The line that begins each file's part of a diff, or its matches in a search.
FILE_HEADING = re.compile(r"diff --git a/.+? b/(.+)|(\S*[./]\S+):$")

_MATCH = re.compile(r"(?:([^\s:]*[./][^\s:]*?)(?:[:-](?=\d+[:-])|:))?(?: *Line )?(?:(\d+)[:-])?")


class Line(Struct, frozen=True, gc=False):
    row: int  # its place among the lines of the result
    path: str
    text: str
    number: str = ""  # in the file, if the result gives it
    is_alone: bool = False  # the lines around it in the file may not be the ones around it here


def is_numbered(rows: list[str]) -> bool:
    """Return True if most rows begin with a rising number. The hour in a log does not rise so."""
    numbers = [int(number[1]) for row in rows if (number := NUMBER.match(row.lstrip("\n")))]
    return sum(low < high for low, high in pairwise([0, *numbers])) * 2 > len(rows)


def lines_of(record: Record, text: str) -> Iterator[Line]:
    """Yield the lines of files in `text`, which is the result of a call that only looks."""
    rows, paths = text.split("\n"), record.files.read
    if record.kind is Kind.SEARCH:
        yield from _of_search(rows, paths[0] if len(paths) == 1 else "")
    elif record.kind is Kind.READ and len(paths) == 1:
        has_numbers = is_numbered([row for row in rows if row])
        for at, row in enumerate(rows):
            number = NUMBER.match(row) if has_numbers else None
            if number or not has_numbers:
                yield Line(
                    at,
                    paths[0],
                    row[number.end() :] if number else row,
                    number[1] if number else "",
                )
    elif record.kind is Kind.READ:
        yield from _of_search(rows, "")


def _of_search(rows: list[str], path: str) -> Iterator[Line]:
    is_diff = False
    for at, row in enumerate(rows):
        if heading := FILE_HEADING.match(row):
            path, is_diff = heading[1] or heading[2], bool(heading[1])
        elif is_diff:
            if row.startswith((" ", "+")) and not row.startswith("+++"):
                yield Line(at, path, row[1:], is_alone=True)
        elif (match := _MATCH.match(row)) and (match[1] or path):
            yield Line(at, match[1] or path, row[match.end() :], is_alone=True)
