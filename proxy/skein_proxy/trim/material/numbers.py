"""A file's line numbers. They are a third of a read, so one that must be shortened keeps few."""

import re

from skein_proxy.calls.lines import NUMBER
from skein_proxy.trim import markers

NUMBER_TOKENS = 9  # in the marker for one
NUMBERS_SHARE = 0.06  # of a shortened file, for those markers

_EVERY = 20  # lines
_UNNUMBERED = 4  # lines that an agent may put after a file's own
_GAP = re.compile(re.escape(markers.LINES_MISSING).replace(r"\{\}", r"(\d+)"))


def without_numbers(text: str) -> tuple[str, int] | None:
    """Return a read without its numbers, and the first of them. They must go up by one."""
    rows = text.rstrip("\n").split("\n")
    start = NUMBER.match(rows[0])
    first, plain = int(start[1]) if start else 0, list[str]()
    for line, row in enumerate(rows, first) if first else ():
        number = NUMBER.match(row)
        if not number or int(number[1]) != line:
            break
        plain.append(row[number.end() :])
    rest = rows[len(plain) :]
    return ("\n".join(plain + rest), first) if len(plain) > len(rest) <= _UNNUMBERED else None


def with_some_numbers(text: str, line: int) -> tuple[str, int]:
    """Number every twentieth line of a shortened file. Return it, and how many were numbered."""
    rows: list[str] = []
    count, since = 0, _EVERY
    for row in text.split("\n"):
        if gap := _GAP.fullmatch(row):
            line, since = int(gap[2]) + 1, 0
        elif row != markers.FILE_MISSING:
            if since >= _EVERY:
                rows.append(markers.LINE.format(line))
                count, since = count + 1, 0
            line, since = line + 1, since + 1
        rows.append(row)
    return "\n".join(rows), count
