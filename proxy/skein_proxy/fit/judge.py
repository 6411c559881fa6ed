"""Whether a prompt fits, as far as can be told without counting it.

No token is shorter than a byte. So a prompt has at most as many tokens as it has bytes, and one
that differs from a counted prompt by some bytes differs from that count by at most as many tokens.
(Where a server writes a character as several, it counts as that many.)
An agent's next turn is its last one plus a little, so these bounds settle nearly every request.
"""

from array import array
from collections.abc import Callable, Sequence
from enum import Enum, auto
from typing import Self

from msgspec import Raw, Struct
from xxhash import xxh3_64_intdigest as digest

from skein_proxy.apis.prompt import Prompt, system_messages

# What a chat template may add to a prompt, beyond the frames of its messages.
TEMPLATE_ALLOWANCE = 512
NOISE = 16  # tokens by which two counts of one prompt may differ
# From one turn to the next, clients move `cache_control` and reminders among the last messages.
_LOOSE_MESSAGES = 4
_ALIKE = 1 / 4  # the share of their bytes in which two such prompts differ at most


class Verdict(Enum):
    FITS = auto()
    OVER = auto()
    COUNT_IT = auto()


class Outline(Struct, frozen=True, gc=False):
    """A hash and a length in bytes for each part of a prompt: tools, system prompt, messages."""

    hashes: "array[int]"
    lengths: "array[int]"
    system_messages: int  # how many the messages open with

    @classmethod
    def of(cls, prompt: Prompt, most_tokens: Callable[[Raw], int] = len) -> Self:
        parts = [prompt.tools, prompt.system, *prompt.items]
        hashes, lengths = array("Q", map(digest, parts)), array("Q", map(most_tokens, parts))
        return cls(hashes, lengths, len(system_messages(prompt)))

    @property
    def message_hashes(self) -> "array[int]":
        """Those after the system prompt, which may have the time in it."""
        return self.hashes[2 + self.system_messages :]

    def continues(self, earlier: Sequence[int]) -> bool:
        """Whether this is the prompt with these hashes, or a later turn of its conversation."""
        firm = max(len(earlier) - _LOOSE_MESSAGES, min(len(earlier), 2 + _LOOSE_MESSAGES))
        return len(self.hashes) >= len(earlier) and self.hashes[2:firm] == earlier[2:firm]

    def bytes_beyond(self, other: "Outline") -> int:
        """The bytes in those parts that `other` does not have in the same place."""
        shared = min(len(self.hashes), len(other.hashes))
        extra = sum(self.lengths[shared:])
        if self.hashes[:shared] == other.hashes[:shared]:
            return extra
        parts = zip(self.lengths, self.hashes, other.hashes, strict=False)
        return extra + sum(length for length, ours, theirs in parts if ours != theirs)


class Count(Struct, frozen=True, gc=False):
    """The backend's own count of one prompt."""

    outline: Outline
    tokens: int

    def scaled_to(self, outline: Outline) -> int | None:
        """Estimate another prompt's tokens by its bytes. Return None unless it is much the same."""
        size = sum(self.outline.lengths)
        changed = outline.bytes_beyond(self.outline) + self.outline.bytes_beyond(outline)
        return self.tokens * sum(outline.lengths) // size if changed < size * _ALIKE else None


class Bounds(Struct, frozen=True, gc=False):
    """A prompt has at least and at most this many tokens."""

    least: int
    most: int

    def narrowed(self, outline: Outline, earlier: Count | None) -> "Bounds":
        """Return these bounds, tightened by the count of an earlier prompt.

        The result holds however little the two prompts have in common.
        """
        if earlier is None:
            return self
        gone, new = earlier.outline.bytes_beyond(outline), outline.bytes_beyond(earlier.outline)
        return Bounds(max(self.least, earlier.tokens - gone), min(self.most, earlier.tokens + new))


def judge(bounds: Bounds, limit: int) -> Verdict:
    if bounds.most <= limit:
        return Verdict.FITS
    return Verdict.OVER if bounds.least > limit else Verdict.COUNT_IT
