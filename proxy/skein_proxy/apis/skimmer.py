"""Peeking at a growing conversation without scanning its old messages again.

An agent resends its whole history on every turn, and scanning that is most of what a large request costs
us. Hashing it is twenty times faster. So we note where a body's old messages lie, and if a later body
has the same bytes up to there, we read it with that stretch cut out. Only offsets and hashes are kept.
"""

from array import array
from collections import deque
from typing import NamedTuple

from xxhash import xxh3_64_intdigest as digest

from skein_proxy.apis.prompt import LOOSE_MESSAGES, Prompt, Skipped, guard_count_of, peek

_WORTH_SKIPPING = 16 * 1024  # bytes
_MOST_MESSAGES = 1 << 14
_MOST_STRETCHES = 32
_PROBE_BYTES = 256


class _Stretch(NamedTuple):
    start: int  # of the first message
    end: int  # the start of the first message that is not skipped
    probe: (
        int  # the hash of the last bytes before `end`, which rules out other conversations cheaply
    )
    prefix: int  # the hash of all bytes before `end`
    skipped: Skipped


class Skimmer:
    def __init__(self) -> None:
        self._stretches: deque[_Stretch] = deque(maxlen=_MOST_STRETCHES)

    def peek(self, body: bytes) -> Prompt | None:
        if len(body) < _WORTH_SKIPPING:
            return peek(body)
        view = memoryview(body)
        known = next((each for each in self._stretches if _matches(each, view)), None)
        prompt = peek(body[: known.start] + body[known.end :] if known else body)
        if prompt is None:
            return None
        if known:
            prompt.skipped = known.skipped
        if len(prompt.items) > LOOSE_MESSAGES and (longer := _extend(known, body, prompt)):
            if known:
                self._stretches.remove(known)
            self._stretches.appendleft(longer)
        return prompt


def _matches(stretch: _Stretch, view: memoryview) -> bool:
    end = stretch.end
    return (
        digest(view[end - _PROBE_BYTES : end]) == stretch.probe
        and digest(view[:end]) == stretch.prefix
    )


def _extend(known: _Stretch | None, body: bytes, prompt: Prompt) -> _Stretch | None:
    old, before = prompt.items[:-LOOSE_MESSAGES], prompt.skipped
    lengths = array("Q", map(len, old))
    if sum(lengths) < _WORTH_SKIPPING or len(before.hashes) + len(old) > _MOST_MESSAGES:
        return None
    first = end = body.find(old[0], known.end if known else 0)
    for length in lengths:
        end = body.find(b"{", end + length)
    start = known.start if known else first
    # The first message's bytes might also stand earlier, and a message might be no object: prove the offsets.
    rest = peek(body[:start] + body[end:])
    if rest is None or len(rest.items) != LOOSE_MESSAGES:
        return None
    hashes = before.hashes + array("Q", map(digest, old))
    skipped = Skipped(hashes, before.lengths + lengths, before.guard_bytes + guard_count_of(old))
    return _Stretch(
        start, end, digest(body[end - _PROBE_BYTES : end]), digest(memoryview(body)[:end]), skipped
    )
