"""Making one text, or one tool call's arguments, shorter. A cut falls between lines if it can."""

import math
import re
import unicodedata
from bisect import bisect_right
from collections.abc import Sequence
from typing import Any

import msgspec

from skein_proxy.trim.markers import SHORTENED
from skein_proxy.trim.size import UNLIMITED, Size, bulk, json_bytes, slices

_BASE64_RUN = re.compile(r"[A-Za-z0-9+/=_-]*")
_BASE64_MIX = [re.compile(pattern) for pattern in ("[a-z]", "[A-Z]", "[0-9]")]
_SHORTEST_BASE64 = 40
_JOINER = "\u200d"
_SMALLEST_VALUE = 96  # bytes that are worth giving to one member of a JSON value
_DEEPEST_VALUE = 32
_UNEVEN = 1.3
_SHORT_LINE = 120  # characters
_LONGEST_LINE = 2000  # characters that a cut gives up in order to fall between lines
_SENTENCE_START = re.compile(r"(?<=[.!?:] )\S|(?<=[\u3002\uff01\uff1f]).")


def shorten_text(text: str, counts: Sequence[int], room: Size) -> tuple[str, Size]:
    """`text` with a marker for its middle, and the size of what was kept: at most `room`."""
    parts = list(zip(slices(text), counts, strict=True))
    head = start_of(text, _take(parts, room * 0.5))
    if len(head) < text.find("\n", 0, _SHORT_LINE):
        head = ""  # half of an ordinary line would pass for a whole one
    head_size = _size_of(parts, len(head))
    tail, tail_size = shorten_end(text, counts, room - head_size, len(text) - len(head))
    return head + SHORTENED + tail, head_size + tail_size


def shorten_end(
    text: str, counts: Sequence[int], room: Size, longest: int = UNLIMITED
) -> tuple[str, Size]:
    """The end of `text` with no marker, and its size, which is within `room`."""
    parts = [(part[::-1], count) for part, count in zip(slices(text), counts, strict=True)][::-1]
    end = end_of(text, min(_take(parts, room), longest))
    return end, _size_of(parts, len(end))


def start_of(text: str, length: int) -> str:
    """At most `length` characters from the start: whole lines, or else whole words."""
    if len(text) <= length:
        return text
    end = text.rfind("\n", max(length - _LONGEST_LINE, 0), length + 1)
    if end <= 0:
        end = text.rfind(" ", length * 3 // 4, length + 1)
    return text[: end if end > 0 else _unbreakable(text, length)[0]]


def end_of(text: str, length: int) -> str:
    """At most `length` characters from the end: whole lines, or else sentences, or else words."""
    at = len(text) - length
    if at <= 0:
        return text
    last = len(text.rstrip())
    line = text.find("\n", at - 1, min(at + _LONGEST_LINE, last))
    if line >= 0:
        return text[line + 1 :]
    sentence = _SENTENCE_START.search(text, at, at + length // 2)
    if sentence:
        return text[sentence.start() :]
    word = text.find(" ", at - 1, at + length // 4)
    return text[word + 1 if word >= 0 else _unbreakable(text, at)[1] :]


def shorten_arguments(text: str, counts: Sequence[int], room: Size) -> str:
    """Arguments that are still a JSON object, within `room` even if the densest part is kept."""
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


def _take(parts: Sequence[tuple[str, int]], room: Size) -> int:
    """How many leading characters of these counted slices fit `room`."""
    taken = 0
    for part, count in parts:
        size = _size_of_start(part, count, len(part))
        if not size.within(room):
            ends, left = range(1, len(part) + 1), room
            return taken + bisect_right(
                ends, False, key=lambda end: not _size_of_start(part, count, end).within(left)
            )
        taken, room = taken + len(part), room - size
    return taken


def _size_of(parts: Sequence[tuple[str, int]], length: int) -> Size:
    """The size of that many leading characters."""
    size = Size()
    for part, count in parts:
        if length <= 0:
            break
        size += _size_of_start(part, count, length)
        length -= len(part)
    return size


def _size_of_start(part: str, count: int, length: int) -> Size:
    """Where in a slice its tokens lie is unknown, so a part of one gets more than its share."""
    start = part[:length]
    share = math.ceil(count * _UNEVEN * bulk(start) / bulk(part))
    return Size(min(count, share, len(start.encode())), json_bytes(start) - 2)


def _unbreakable(text: str, at: int) -> tuple[int, int]:
    """The base64 string or composed character that a cut at `at` would split, or `at` twice."""
    start, end = at - _run_length(text[:at][::-1], 0), at + _run_length(text, at)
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


def _run_length(text: str, at: int) -> int:
    run = _BASE64_RUN.match(text, at)
    return run.end() - at if run else 0


def _continues(text: str, at: int) -> bool:
    """Whether the character at `at` belongs to the one before, as accents and joined emoji do."""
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
