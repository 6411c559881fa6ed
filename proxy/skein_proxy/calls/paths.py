"""Whether two paths are one file. A file's extension decides nothing."""

import posixpath
import re
from collections.abc import Iterator
from enum import Enum, auto

_ABSOLUTE = re.compile(r"[/~]|[A-Za-z]:/")
# The start of a deep path, up to its last three dozen characters or so.
_DEEP_PATH = re.compile(r"(?<![\w./-])~?(?:/[\w.@-]++){2,}(?=/[\w.@/-]{21,}/[\w.@-]+)")


class Match(Enum):
    NO = auto()
    PERHAPS = auto()
    SAME = auto()


def resolved(path: str, folder: str = "") -> str:
    """Return the path in its plainest form, and inside `folder` if it is relative."""
    path, folder = path.replace("\\", "/"), folder.replace("\\", "/")
    return posixpath.normpath(path if is_absolute(path) else posixpath.join(folder, path))


def is_absolute(path: str) -> bool:
    return bool(_ABSOLUTE.match(path))


def match(first: str, second: str) -> Match:
    """Compare two resolved paths. One that is still relative may be the end of an absolute one."""
    if first == second:
        return Match.SAME
    short, long = sorted((first, second), key=len)
    is_end = is_absolute(long) and not is_absolute(short)
    return Match.PERHAPS if is_end and (short == "." or long.endswith(f"/{short}")) else Match.NO


def with_folders(path: str) -> Iterator[str]:
    """Yield a resolved path, each folder that it is in, and then the working folder."""
    while path:
        yield path
        path = path.rpartition("/")[0]
    yield "."


def base_name(path: str) -> str:
    return path.replace("\\", "/").rpartition("/")[2]


def short_paths(text: str) -> str:
    """Put dots for the start of each deep, absolute path."""
    return _DEEP_PATH.sub("...", text)
