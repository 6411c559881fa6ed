"""The one conversation model that every API is read into."""

from collections.abc import Sequence
from enum import Enum, auto

from msgspec import Struct

Path = tuple[str | int, ...]


class Role(Enum):
    SYSTEM = auto()  # developer messages too
    USER = auto()
    ASSISTANT = auto()
    TOOL = auto()


class Kind(Enum):
    TEXT = auto()
    RESULT = auto()
    REASONING = auto()
    IMAGE = auto()
    ARGUMENTS = auto()  # a tool call's arguments, as JSON text
    NAME = auto()  # a tool call's name: counted, never edited


class Piece(Struct, frozen=True, gc=False):
    kind: Kind
    text: str  # empty for an image, whose base64 is never counted as text
    path: Path  # where the API finds it in the message; the trimmer only passes it back
    guard_bytes: int = 0  # its share of the message's; 0 where the guard does not look


class Message(Struct, frozen=True, gc=False):
    role: Role
    pieces: Sequence[Piece]
    guard_bytes: int = 0
    calls: Sequence[str] = ()  # ids of the tool calls that it makes
    answers: Sequence[str] = ()  # ids of the tool calls whose results it carries
    joined: bool = False  # the server folds it into the assistant turn before it


class Conversation(Struct, frozen=True):
    messages: Sequence[Message]
    system: str = ""  # a system prompt given outside the messages
