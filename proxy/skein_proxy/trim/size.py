"""Sizes on the two meters, and what each part of a conversation costs."""

from collections.abc import Iterator, Mapping, Sequence

import msgspec
from msgspec import Struct

from skein_proxy.trim.conversation import Conversation, Kind, Message, Piece, Role

UNLIMITED = 1 << 50

# Texts are counted in slices of this many characters, so that a text whose density changes can be
# shortened in one go. Each seam may split a token, which overstates prose by about half a percent.
SLICE = 512


class Size(Struct, frozen=True, gc=False):
    tokens: int = 0
    guard_bytes: int = 0

    def __add__(self, other: "Size") -> "Size":
        return Size(self.tokens + other.tokens, self.guard_bytes + other.guard_bytes)

    def __sub__(self, other: "Size") -> "Size":
        return Size(self.tokens - other.tokens, self.guard_bytes - other.guard_bytes)

    def __mul__(self, share: float) -> "Size":
        return Size(int(self.tokens * share), int(self.guard_bytes * share))

    def within(self, limit: "Size") -> bool:
        return self.tokens <= limit.tokens and self.guard_bytes <= limit.guard_bytes

    def share_of(self, room: "Size") -> float:
        """How much of `room` this takes on the tighter meter."""
        return max(self.tokens / max(room.tokens, 1), self.guard_bytes / max(room.guard_bytes, 1))


class Template(Struct, frozen=True):
    """The tokens that the chat template adds, and the reasoning that it leaves out."""

    base: int = 32  # tool definitions, preamble and the prompt for the reply
    user: int = 6  # the frame of a user or system message
    assistant: int = 6
    call: int = 24  # one tool call and the frame of its result
    shows_reasoning: bool = True  # since the latest user message
    shows_old_reasoning: bool = True  # before it


class Costs(Struct, frozen=True):
    template: Template
    counts: Mapping[str, Sequence[int]]  # text -> the tokens in each of its slices
    image: int  # tokens for one image

    def of_text(self, text: str, guarded: bool) -> Size:
        return Size(sum(self.counts[text]), json_bytes(text) if guarded else 0)

    def shows(self, piece: Piece, old: bool) -> bool:
        """`old` says that a user message follows, after which most templates hide reasoning."""
        template = self.template
        return piece.kind is not Kind.REASONING or (
            template.shows_old_reasoning if old else template.shows_reasoning
        )

    def of_piece(self, piece: Piece, old: bool) -> Size:
        if piece.kind is Kind.IMAGE:
            return Size(self.image, piece.guard_bytes)
        return Size(
            sum(self.counts[piece.text]) if self.shows(piece, old) else 0, piece.guard_bytes
        )

    def of_message(self, message: Message, old: bool) -> Size:
        tokens = self.template.call * len(message.calls)
        if message.role is Role.ASSISTANT:
            tokens += 0 if message.joined else self.template.assistant
        elif message.role is not Role.TOOL:
            tokens += self.template.user
        for piece in message.pieces:
            tokens += self.of_piece(piece, old).tokens
        return Size(tokens, message.guard_bytes)

    def of_preamble(self, conversation: Conversation) -> Size:
        """Everything outside the messages. The guard sees none of it."""
        system = conversation.system
        return Size(
            self.template.base + (self.template.user + sum(self.counts[system]) if system else 0)
        )

    def of_conversation(self, conversation: Conversation) -> Size:
        size, old = self.of_preamble(conversation), False
        for message in reversed(conversation.messages):
            old = old or message.role is Role.USER
            size += self.of_message(message, old)
        return size


def slices(text: str) -> Iterator[str]:
    return (text[start : start + SLICE] for start in range(0, len(text), SLICE))


def json_bytes(value: object) -> int:
    """The length of `value` as we send it: compact JSON in UTF-8."""
    return len(msgspec.json.encode(value))
