"""Sizes on the two meters, and what each part of a conversation costs."""

import string
from collections.abc import Iterator, Mapping, Sequence

import msgspec
from msgspec import Struct

from skein_proxy.calls.authors import author_of
from skein_proxy.calls.record import Author
from skein_proxy.trim import markers
from skein_proxy.trim.conversation import Conversation, Kind, Message, Piece, Role

UNLIMITED = 1 << 50

# Texts are counted in slices of this many characters, so that a text whose density changes can be
# shortened in one go. Each seam may split a token, which overstates prose by about half a percent.
SLICE = 512

_LOWER_CASE = string.ascii_lowercase.encode()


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

    def at_most(self, other: "Size") -> "Size":
        return Size(min(self.tokens, other.tokens), min(self.guard_bytes, other.guard_bytes))

    def at_least(self, other: "Size") -> "Size":
        return Size(max(self.tokens, other.tokens), max(self.guard_bytes, other.guard_bytes))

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
    shows_old_think: bool = True  # the same for <think> text inside a reply
    escapes_markup: bool = False  # in a call's arguments, `<` takes six characters


class Costs(Struct, frozen=True):
    """Prices the parts of a conversation. `old` means that a user message comes after the part."""

    template: Template
    counts: Mapping[str, Sequence[int]]  # text -> the tokens in each of its slices
    image: int  # tokens for one image

    def of_marker(self, text: str) -> Size:
        """With the line break after it."""
        return Size(sum(self.counts[text]) + 1, json_bytes(text))

    def of_piece(self, piece: Piece, old: bool) -> Size:
        if piece.kind is Kind.MEDIA:
            return Size(max(self.image, piece.least_tokens), piece.guard_bytes)
        tokens = sum(self.counts[piece.text]) if self._shows(piece.kind, old) else 0
        return Size(tokens, piece.guard_bytes)

    def of_frame(self, message: Message) -> Size:
        """What a message costs beside its pieces."""
        tokens = self.template.call * len(message.calls)
        if message.role is Role.ASSISTANT:
            tokens += 0 if message.joined else self.template.assistant
        elif message.is_moved:
            tokens += self.of_marker(markers.FROM_SYSTEM).tokens
        elif message.role is not Role.TOOL or not message.answers:
            tokens += self.template.user
        in_pieces = sum(piece.guard_bytes for piece in message.pieces)
        return Size(tokens, message.guard_bytes - in_pieces)

    def of_message(self, message: Message, old: bool) -> Size:
        return sum((self.of_piece(piece, old) for piece in message.pieces), self.of_frame(message))

    def of_preamble(self, conversation: Conversation) -> Size:
        """Everything outside the messages. The guard sees none of it."""
        system = conversation.system
        return Size(
            self.template.base + (self.template.user + sum(self.counts[system]) if system else 0)
        )

    def of_fixed(self, conversation: Conversation) -> Size:
        """The tools, and every system message before the first reply."""
        sizes = (self.of_message(message, old=False) for message in conversation.fixed())
        return sum(sizes, self.of_preamble(conversation))

    def of_opening(self, conversation: Conversation) -> int:
        """Return the tokens in the fixed prompt and in the agent's notes before the first reply.

        A stamp in the system prompt does not change the figure.
        """
        short = conversation.with_short_lists()
        pieces = (p for each in short.opening() if each.role is Role.USER for p in each.pieces)
        notes = (piece for piece in pieces if author_of(piece.text) is Author.AGENT)
        tokens = sum(self.of_piece(piece, old=False).tokens for piece in notes)
        return tokens + self.of_fixed(short.unstamped()).tokens

    def of_conversation(self, conversation: Conversation) -> Size:
        size, old = self.of_preamble(conversation), False
        for message in reversed(conversation.messages):
            old = old or (message.role is Role.USER and not message.is_moved)
            size += self.of_message(message, old)
        return size

    def _shows(self, kind: Kind, old: bool) -> bool:
        if kind is Kind.REASONING:
            return self.template.shows_old_reasoning if old else self.template.shows_reasoning
        return self.template.shows_old_think or not (old and kind is Kind.THINK)


def slices(text: str) -> Iterator[str]:
    return (text[start : start + SLICE] for start in range(0, len(text), SLICE))


def bulk(text: str) -> float:
    """A measure that is about proportional to tokens, for sharing a text's count among its parts.

    Lower-case words merge well and blanks better. Digits, capitals, marks and other scripts
    hardly do.
    """
    data = text.encode()
    visible = data.translate(None, b" \t")
    dense = len(visible.translate(None, _LOWER_CASE))
    return dense * 0.85 + (len(visible) - dense) / 4 + (len(data) - len(visible)) / 12


def json_bytes(value: object) -> int:
    """The length of `value` as we send it: compact JSON in UTF-8."""
    return len(msgspec.json.encode(value))
