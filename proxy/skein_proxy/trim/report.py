"""The results of trimming: the edits, the reason for each, and the report of a trim."""

from collections.abc import Sequence
from enum import Enum, StrEnum, auto

from msgspec import Struct

from skein_proxy.trim.size import Size


class Fate(StrEnum):
    """What became of a message. One with several edits has the last of their fates in this list."""

    KEPT = auto()
    RECALLED = auto()  # it is whole, and earlier text stands beside it
    MASKED = auto()  # a result, reasoning or attachment gave way to excerpts, or to nothing
    SHORTENED = auto()
    DROPPED = auto()


class Reason(Enum):
    """Why a message is as it is, in words for the user."""

    FIXED = Fate.KEPT, "The system prompt is never cut."
    TASK = Fate.KEPT, "It is the task."
    REQUEST = Fate.KEPT, "It is the latest request."
    NEWEST = Fate.KEPT, "It is part of the newest step."
    WORDS = Fate.KEPT, "The user's words and later instructions are kept."
    LEAD = Fate.KEPT, "The user's next message answers it."
    LONG_TEXT = Fate.KEPT, "At the last cut, it had one of the two newest long texts."
    STEERING = (
        Fate.KEPT,
        "It is an order that is in force, such as a skill, a plan or a named file.",
    )
    JOURNAL = Fate.KEPT, "It is part of the journal."
    CARRIER = Fate.KEPT, "Its step holds the journal of the steps around it."
    RECENT = Fate.KEPT, "There is room for it."

    RECALL = Fate.RECALLED, "Removed text that matches a request was put back here."
    REPEAT = Fate.RECALLED, "The call was a repeat, so its earlier result was put back here."
    DEFINED = Fate.KEPT, "It is whole, with the full description of its shortened tool."
    NOTED = Fate.KEPT, "It is whole, with a note on what is missing or has changed around it."
    RECORD = Fate.MASKED, "Its result was replaced by the journal, or by lines from old steps."
    OLD_RESULT = Fate.MASKED, "It is an old result, so at most its most telling lines are left."
    OLD_REASONING = Fate.MASKED, "Its reasoning was removed."
    OLD_MEDIA = Fate.MASKED, "Its image or attachment was removed."
    PARTED = Fate.MASKED, "It held both results and words, and only one of the two is left."
    SOME_CALLS = Fate.MASKED, "Its step has more parallel calls than fit, so only some are left."
    OLD_TEXT = Fate.SHORTENED, "Only some of its sentences were kept."
    ORDER_IN_PART = (
        Fate.SHORTENED,
        "It is a long order, so its rules and its current part were kept.",
    )
    REPLACED = Fate.SHORTENED, "The lines that a later edit replaced were left out."
    LISTS = Fate.SHORTENED, "The long entries in its list of skills or sub-agents were shortened."
    TOO_LARGE = Fate.SHORTENED, "It does not fit whole, even with the old steps gone."

    FOLDED = Fate.DROPPED, "It is an old step. The journal or the working set has part of it."
    OLD_STEP = Fate.DROPPED, "It is an old step, and newer or more telling ones needed the room."
    OLD_TURN = Fate.DROPPED, "It is among the oldest turns, and newer ones needed the room."
    OLD_NOTE = Fate.DROPPED, "It is an old note, and newer ones repeat it or needed the room."

    def __init__(self, fate: Fate, sentence: str) -> None:
        self.fate = fate
        self.sentence = sentence


class Edit(Struct, frozen=True, gc=False):
    """The text that takes a piece's place."""

    text: str
    size: Size
    reason: Reason


# These are left out of a report's text while they are zero.
_RARE = ("by_server", "unsupported", "cap", "moved", "surrogates", "thinking")


class Report(Struct, frozen=True):
    """One trim, for the header, the log, the metrics and the page.

    `before` and `after` are tokens, `slimmed` is tools and lists of skills, `repaired` is calls
    that had been cut off, and the others are messages. `by_server` is tokens that the server itself
    dropped silently.
    `unsupported` is images and sounds that the model cannot take, and `cap` a lowered output cap.
    `moved` is messages that were moved, joined or given another role for the chat template,
    `surrogates` is halves of characters that were replaced, and `thinking` is a thinking budget.
    """

    before: int
    after: int
    masked: int = 0
    dropped: int = 0
    shortened: int = 0
    recalled: int = 0
    slimmed: int = 0
    repaired: int = 0
    by_server: int = 0
    unsupported: int = 0
    cap: int = 0
    moved: int = 0
    surrogates: int = 0
    thinking: int = 0

    @property
    def is_trim(self) -> bool:
        """False if the request was only mended, or given a limit on its reply."""
        return self.before != self.after or self.touches_history or bool(self.slimmed)

    @property
    def touches_history(self) -> bool:
        """False if at most the opening was shortened."""
        return any((self.masked, self.dropped, self.shortened, self.recalled))

    @property
    def is_mended(self) -> bool:
        counts = self.repaired, self.unsupported, self.moved, self.surrogates
        return any(counts) or bool(self.cap or self.thinking)

    @property
    def removed(self) -> int:
        return max(self.before - self.after, 0)

    def __str__(self) -> str:
        names = (
            name for name in self.__struct_fields__ if name not in _RARE or getattr(self, name)
        )
        return ", ".join(f"{name}={getattr(self, name)}" for name in names)


class Obstacle(Enum):
    FIXED = auto()  # the system prompt and tools
    IMAGE = auto()  # the newest image
    PINNED = auto()  # what is always kept, even at its shortest
    REFUSED = auto()  # the backend went on refusing


class ToolGroup(Struct, frozen=True):
    name: str  # of an MCP server; empty for the agent's own tools
    tools: int
    tokens: int


class CannotFit(Struct, frozen=True):
    obstacle: Obstacle
    size: Size  # the size of the obstacle
    tool_groups: Sequence[ToolGroup] = ()  # largest first
