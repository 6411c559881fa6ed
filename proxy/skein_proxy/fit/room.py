"""Extra room for the reply, in a conversation where one was cut off at the window's end.

Until a whole reply has come, each of its requests that leaves too little is squeezed: old material
goes, though the prompt would fit. The squeezes are remembered, so that later turns repeat those
cuts and keep the cache. A restart forgets them.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

from skein_proxy.trim.plan import Squeeze

MOST_ROOM = 0.5  # of the window


@dataclass(frozen=True, slots=True)
class ExtraRoom:
    hashes: Sequence[int] = ()  # of the last request that it applied to
    is_owed: bool = False
    squeezes: tuple[Squeeze, ...] = ()

    def with_squeeze(self, squeeze: Squeeze) -> Self:
        """It replaces any for as many messages or more, which a retry or a rewind has outdated."""
        earlier = [each for each in self.squeezes if each.messages < squeeze.messages]
        return replace(self, squeezes=(*earlier, squeeze))


NO_EXTRA_ROOM = ExtraRoom()
