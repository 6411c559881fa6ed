"""Shortening one text, or one tool call's arguments, keeping head and tail."""

import re
import unicodedata
from bisect import bisect_right
from collections.abc import Iterable, Sequence
from typing import Any

import msgspec

from skein_proxy.trim.markers import SHORTENED
from skein_proxy.trim.size import UNLIMITED, Size, json_bytes, slices

_BASE64_RUN = re.compile(r"[A-Za-z0-9+/=_-]*")
_BASE64_MIX = [re.compile(pattern) for pattern in ("[a-z]", "[A-Z]", "[0-9]")]
_SHORTEST_BASE64 = 40
_JOINER = "\u200d"
_SMALLEST_VALUE = 96  # bytes that are worth giving to one member of a JSON value
_DEEPEST_VALUE = 32


def shorten_text(text: str, counts: Sequence[int], room: Size) -> tuple[str, Size]:
    """`text` with a marker for its middle, and the size of what was kept, which is within `room`."""
    parts = list(zip(slices(text), counts, strict=True))
    head, head_size = _take(parts, room * 0.5)
    tail, tail_size = _take(
        ((part[::-1], count) for part, count in reversed(parts)), room - head_size
    )
    return _without_middle(text, head, min(tail, len(text) - head)), head_size + tail_size


def shorten_arguments(text: str, counts: Sequence[int], room: Size) -> str:
    """Arguments that are still a JSON object, within `room` even if all that is kept is the densest."""
    density = max(
        count / len(part.encode()) for part, count in zip(slices(text), counts, strict=True)
    )
    try:
        value = msgspec.json.decode(text, type=dict[str, Any])
    except (msgspec.MsgspecError, RecursionError):
        value = {"arguments": text}
    density *= len(text.encode()) / json_bytes(
        value
    )  # it was counted with spaces, and is sized without
    budget = min(int(room.tokens / max(density, 0.01)), room.guard_bytes)
    return msgspec.json.encode(_shrink(value, budget, 0)).decode()


def _take(parts: Iterable[tuple[str, int]], room: Size) -> tuple[int, Size]:
    """How many leading characters are sure to fit `room`, and their size at most."""

    def size_of(part: str, count: int) -> Size:
        # Where in a slice its tokens lie is unknown, but no token is shorter than a byte.
        return Size(min(count, len(part.encode())), json_bytes(part) - 2)

    def fitting(part: str, count: int, left: Size) -> int:
        ends = range(1, len(part) + 1)
        return bisect_right(
            ends, False, key=lambda end: not size_of(part[:end], count).within(left)
        )

    taken, used = 0, Size()
    for part, count in parts:
        size = size_of(part, count)
        if not (used + size).within(room):
            end = fitting(part, count, room - used)
            return taken + end, used + size_of(part[:end], count)
        taken, used = taken + len(part), used + size
    return taken, used


def _without_middle(text: str, head: int, tail: int) -> str:
    end = _unbreakable(text, head)[0]
    start = _unbreakable(text, len(text) - tail)[1]
    return text[:end] + SHORTENED + text[start:]


def _unbreakable(text: str, at: int) -> tuple[int, int]:
    """The base64 string or composed character that a cut at `at` would split, or `at` twice."""
    start, end = at - _run_length(text[:at][::-1]), at + _run_length(text[at:])
    if start < at < end and end - start >= _SHORTEST_BASE64:
        labelled = text.endswith("base64,", 0, start)
        if labelled or all(kind.search(text, start, end) for kind in _BASE64_MIX):
            return start, end
    start = end = at
    while _continues(text, start):
        start -= 1
    while _continues(text, end):
        end += 1
    return start, end


def _run_length(text: str) -> int:
    run = _BASE64_RUN.match(text)
    return run.end() if run else 0


def _continues(text: str, at: int) -> bool:
    """Whether the character at `at` belongs to the one before: an accent, skin tone or joined emoji."""
    if not 0 < at < len(text):
        return False
    return _JOINER in text[at - 1 : at + 1] or unicodedata.category(text[at]) in (
        "Mn",
        "Mc",
        "Me",
        "Sk",
    )


def _shrink(value: Any, budget: int, depth: int) -> Any:
    if json_bytes(value) <= budget or not isinstance(value, str | list | dict):
        return value
    if depth > _DEEPEST_VALUE:
        return SHORTENED
    if isinstance(value, str):
        room = Size(UNLIMITED, max(budget - json_bytes(SHORTENED), 0))
        return shorten_text(value, [0 for _ in slices(value)], room)[0]
    members: list[tuple[Any, Any]] = list(
        value.items() if isinstance(value, dict) else enumerate(value)
    )
    if len(members) > (most := max(budget // _SMALLEST_VALUE, 4)):
        members = [*members[: most // 2], ("...", SHORTENED), *members[-(most // 2) :]]
    # Smallest first, so that what a small member does not use goes to the larger ones.
    order = sorted(range(len(members)), key=lambda index: json_bytes(members[index][1]))
    for left, index in zip(range(len(order), 0, -1), order, strict=True):
        key, member = members[index]
        frame = json_bytes(key) + 4
        members[index] = key, _shrink(member, budget // left - frame, depth + 1)
        budget -= frame + json_bytes(members[index][1])
    return dict(members) if isinstance(value, dict) else [member for _, member in members]
