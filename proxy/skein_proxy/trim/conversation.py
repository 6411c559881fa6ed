"""The one conversation model that every API is read into."""

import re
from collections.abc import Mapping, Sequence
from enum import Enum, auto
from itertools import takewhile

from msgspec import Struct
from msgspec.json import encode
from msgspec.structs import replace

Path = tuple[str | int, ...]
Place = tuple[int, int]  # of a piece: its message's index, and its own within that message

# A number, a time or an id: what agents write afresh into the system prompt of each request.
_STAMP = re.compile(r"\b(?:[A-Za-z]*+\d[A-Za-z\d]*|[a-f]{5,})\b|(?<==)[A-Za-z]+\b")


class Role(Enum):
    SYSTEM = auto()  # developer messages too
    USER = auto()
    ASSISTANT = auto()
    TOOL = auto()  # unknown roles too, so that their text gains no authority


class Kind(Enum):
    TEXT = auto()
    RESULT = auto()
    REASONING = auto()
    THINK = auto()  # reasoning in <think> tags at the start of a reply's text
    MEDIA = auto()  # an image, a sound or an encoded document
    ARGUMENTS = auto()  # a tool call's arguments, as JSON text
    INPUT = auto()  # a custom tool call's free text
    NAME = auto()  # a tool call's name: counted, never edited


REASONING = (Kind.REASONING, Kind.THINK)


class Piece(Struct, frozen=True, gc=False):
    kind: Kind
    text: str  # empty for media, whose base64 is never counted as text
    path: Path  # where the API finds it in the message; the trimmer only passes it back
    guard_bytes: int = 0  # its share of the message's; 0 where the guard does not look
    call: str | None = None  # the id of the call that it is part of, or that it answers
    least_tokens: int = 0  # for media that is too large to cost as little as an image
    parts: int = 1  # how many parts of a list, from the one at `path` on, were read as this text


class Message(Struct, frozen=True, gc=False):
    role: Role
    pieces: Sequence[Piece]
    guard_bytes: int = 0
    calls: Sequence[str] = ()  # ids of the tool calls that it makes
    answers: Sequence[str] = ()  # ids of the tool calls whose results it carries
    joined: bool = False  # the server folds it into the assistant turn before it
    errors: Sequence[Path] = ()  # of the results that the API flags as failed
    loads: Sequence[str] = ()  # the names of the tools that its results load
    is_moved: bool = False  # its text will be sent inside another author's message, tagged


class Conversation(Struct, frozen=True):
    messages: Sequence[Message]
    system: str = ""  # a system prompt given outside the messages
    # Where the opening is shortened: the new texts of the agent's notes, and by each called
    # tool's name, what was left out of its definition.
    lists: Mapping[Place, str] = {}
    definitions: Mapping[str, str] = {}

    def opening(self) -> list[Message]:
        """The messages before the first reply."""
        return list(takewhile(lambda message: message.role is not Role.ASSISTANT, self.messages))

    def fixed(self) -> list[Message]:
        """The system messages before the first reply."""
        return [message for message in self.opening() if message.role is Role.SYSTEM]

    def with_short_lists(self) -> "Conversation":
        """Return the conversation with the texts of `lists` in their places."""
        messages = list(self.messages) if self.lists else []
        for (index, number), text in self.lists.items():
            message, pieces = messages[index], list(messages[index].pieces)
            old = pieces[number]
            saved = len(encode(old.text)) - len(encode(text)) if old.guard_bytes else 0
            pieces[number] = replace(old, text=text, guard_bytes=old.guard_bytes - saved)
            messages[index] = replace(
                message, pieces=pieces, guard_bytes=message.guard_bytes - saved
            )
        return replace(self, messages=messages, lists={}) if self.lists else self

    def unstamped(self) -> "Conversation":
        """The fixed prompt with each stamp at its most tokens, so that its size does not vary."""

        def plain(text: str) -> str:
            return _STAMP.sub(lambda stamp: ("0a" * len(stamp[0]))[: len(stamp[0])], text)

        messages = [
            replace(each, pieces=[replace(piece, text=plain(piece.text)) for piece in each.pieces])
            for each in self.fixed()
        ]
        return Conversation(messages, plain(self.system))
