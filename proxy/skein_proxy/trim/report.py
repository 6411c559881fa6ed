"""What trimming gives back."""

from collections.abc import Mapping
from enum import Enum, StrEnum, auto

from msgspec import Struct

from skein_proxy.trim.size import Size


class Fate(StrEnum):
    KEPT = auto()
    MASKED = auto()
    DROPPED = auto()
    SHORTENED = auto()


class Trim(Struct, frozen=True):
    """The edits that make one prompt fit."""

    size: Size
    fates: Mapping[int, Fate]  # by message index; absent means kept
    edits: Mapping[int, Mapping[int, str]]  # message index -> piece index -> its new text


class Report(Struct, frozen=True):
    """One trim, for the header, the log, the metrics and the page: tokens, then counts of messages."""

    before: int
    after: int
    masked: int
    dropped: int
    shortened: int

    @classmethod
    def of(cls, trim: Trim, before: int, after: int) -> "Report":
        fates = list(trim.fates.values())
        return cls(before, after, *map(fates.count, (Fate.MASKED, Fate.DROPPED, Fate.SHORTENED)))

    @property
    def removed(self) -> int:
        return max(self.before - self.after, 0)

    def __str__(self) -> str:
        return ", ".join(f"{name}={getattr(self, name)}" for name in self.__struct_fields__)


class Obstacle(Enum):
    FIXED = auto()  # the system prompt and tools
    IMAGE = auto()  # the newest image
    PINNED = auto()  # what is always kept, even at its shortest
    REFUSED = auto()  # the backend went on refusing


class CannotFit(Struct, frozen=True):
    obstacle: Obstacle
    size: Size  # the obstacle's
