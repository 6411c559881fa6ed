"""A trimmed prompt, turn by turn and message by message."""

from collections.abc import Mapping, Sequence, Set
from enum import Enum, auto

from msgspec import Struct

from skein_proxy.trim.conversation import Place, Role
from skein_proxy.trim.history.steps import Turn
from skein_proxy.trim.report import Edit, Fate, Reason, Report
from skein_proxy.trim.size import Size


class Held(Enum):
    """What a prompt holds of a turn, away from that turn's own place."""

    NAME = auto()  # the name of its tool or its file
    ENTRY = auto()  # an entry in the journal
    EXCERPT = auto()  # an excerpt in the working set, or a passage that was recalled
    ORDER = auto()  # a plan, a document or the to-do list that it holds


class Trace(Struct, frozen=True, gc=False):
    """What one message holds of another turn."""

    turn: int  # its number
    held: Held
    texts: Sequence[str] = ()
    tokens: int = 0


class Shown(Struct, frozen=True, gc=False):
    """A turn as it stands in the prompt."""

    turn: Turn
    edits: Mapping[Place, Edit]
    size: Size
    reason: Reason  # why it is there
    traces: Sequence[Trace] = ()  # what its messages hold of other turns


class Trim(Struct, frozen=True):
    """The edits that make one prompt fit. Mappings are by message index."""

    size: Size
    whole: Size  # before the trim
    length: int  # how many messages the conversation has
    kept: Mapping[int, Reason]  # in order; a message that is absent is dropped
    edits: Mapping[int, Mapping[int, Edit]]  # then by piece index
    # For a message with both tool results and the user's words: the role whose part is kept.
    parted: Mapping[int, Role]
    folded: Mapping[int, Set[int]]  # the pieces to remove, where only some parallel calls stay
    shown: Sequence[Shown]
    turns: Sequence[Turn]
    task: Sequence[Turn]
    seam: int | None  # the number of the turn at which the last cut was made

    @property
    def changes(self) -> bool:
        return bool(self.edits or self.parted or self.folded) or len(self.kept) < self.length

    def count(self, fate: Fate) -> int:
        if fate is Fate.DROPPED:
            return self.length - len(self.kept)
        return sum(reason.fate is fate for reason in self.kept.values())

    def report(self, before: int, after: int, slimmed: int) -> Report:
        fates = Fate.MASKED, Fate.DROPPED, Fate.SHORTENED, Fate.RECALLED
        masked, dropped, shortened, recalled = map(self.count, fates)
        lists = sum(reason is Reason.LISTS for reason in self.kept.values())
        return Report(before, after, masked, dropped, shortened - lists, recalled, slimmed + lists)
