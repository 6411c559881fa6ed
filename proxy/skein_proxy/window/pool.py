"""The queue for a pool: memory that several slots share, though each reports all of it.

Such a server checks nothing when it takes a request, and when the pool fills, every running request
fails. So a request waits here, first come first served, until it fits beside those that are
running. With nothing running, the first in line always goes, so no request waits for ever.
"""

from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Generic, Protocol, TypeVar


@dataclass(frozen=True, slots=True)
class Slots:
    """How many requests a server runs at once, and whether they share one pool."""

    count: int
    shared: bool  # as far as can be told


class Place(Protocol):
    @property
    def size(self) -> int:
        """The tokens that a request may come to take. It can change while it waits or runs."""


P = TypeVar("P", bound=Place)


class Pool(Generic[P]):
    """One model's queue. `ruling` is the user's `pool` setting, which overrules all evidence."""

    def __init__(self, ruling: bool | None = None) -> None:
        self._ruling = ruling
        self.has_overflowed = False
        self.slots: Slots | None = None
        self.last_sent: Sequence[int] = ()  # the hashes of the last prompt that was let in
        self.waiting: deque[P] = deque()
        self.running: list[P] = []

    @property
    def is_shared(self) -> bool:
        if self._ruling is not None:
            return self._ruling
        return self.has_overflowed or bool(self.slots and self.slots.shared)

    def saw_slots(self, slots: Slots | None) -> None:
        if self.slots and slots != self.slots:
            self.has_overflowed = False  # that was an earlier run of the server
        self.slots = slots

    def saw_overflow(self) -> None:
        self.has_overflowed = True

    def join(self, place: P, first: bool = False) -> None:
        """Queue a request. `first` puts it at the head, for one that failed on a full pool."""
        if first:
            self.waiting.appendleft(place)
        else:
            self.waiting.append(place)

    def leave(self, place: P) -> None:
        for places in (self.waiting, self.running):
            if place in places:
                places.remove(place)

    def admit(self, window: int | None) -> list[P]:
        """Start the requests at the head of the queue that now fit, and return them."""
        admitted = []
        while self.waiting and self._has_room_for(self.waiting[0], window):
            admitted.append(self.waiting.popleft())
            self.running.append(admitted[-1])
        return admitted

    def _has_room_for(self, place: P, window: int | None) -> bool:
        if not (self.is_shared and window and self.running):
            return True
        return place.size + sum(other.size for other in self.running) <= window
