"""Token counts by the hash of their text, in 2 MB of flat arrays.

A dict would take ten times that, and its small objects would keep the allocator from giving back the
memory around them.
"""

from array import array
from collections.abc import Sequence

Counts = Sequence[int]

_KEY_BYTES = 8
_WAYS = 32  # the slots that one key may take


class CountCache:
    """Counts that go unused give way to new ones. The defaults hold 30,000 texts or 100 MB of text."""

    def __init__(self, slots: int = 1 << 16, numbers: int = 1 << 18) -> None:
        self._buckets = slots // _WAYS
        self._keys = bytearray(slots * _KEY_BYTES)
        self._places = array("Q", [0]) * slots  # what `_written` was when the slot's record began
        self._ring = array("I", [0]) * numbers  # a record is a length, then that many counts
        self._written = 2 * numbers  # laps ahead, so that an unused slot reads as overwritten

    def get(self, key: int) -> Counts | None:
        slot = self._find(key)
        if slot is None or (age := self._written - self._places[slot]) > len(self._ring):
            return None
        start = self._places[slot] % len(self._ring) + 1
        counts = self._ring[start : start + self._ring[start - 1]]
        if age > len(self._ring) // 4:
            self.put(key, counts)  # still in use, so move it out of the way of what is written next
        return counts

    def put(self, key: int, counts: Counts) -> None:
        record, size = array("I", [len(counts), *counts]), len(self._ring)
        if len(record) > size:
            return
        if self._written % size + len(record) > size:
            self._written += -self._written % size  # a record never wraps
        if (slot := self._find(key)) is None:
            first = key % self._buckets * _WAYS
            slot = self._places.index(min(self._places[first : first + _WAYS]), first)
            self._keys[slot * _KEY_BYTES : (slot + 1) * _KEY_BYTES] = key.to_bytes(
                _KEY_BYTES, signed=True
            )
        start = self._written % size
        self._ring[start : start + len(record)] = record
        self._places[slot] = self._written
        self._written += len(record)

    def _find(self, key: int) -> int | None:
        start = key % self._buckets * _WAYS * _KEY_BYTES
        at = self._keys.find(
            key.to_bytes(_KEY_BYTES, signed=True), start, start + _WAYS * _KEY_BYTES
        )
        return None if at < 0 or at % _KEY_BYTES else at // _KEY_BYTES
