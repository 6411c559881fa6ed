"""What is remembered of recent conversations: hashes and numbers, never text.

It saves counting. Losing it costs a few calls to the tokenizer, or one refusal.
"""

from array import array
from dataclasses import dataclass, field

from cachetools import LRUCache
from msgspec import Struct
from xxhash import xxh3_64_intdigest as digest

from skein_proxy.apis.prompt import LOOSE_MESSAGES, Prompt

# What a chat template may add to a prompt, beyond the frames of its messages.
TEMPLATE_ALLOWANCE = 512
IMAGE_TOKENS = 256  # a low guess, so that no prompt is cut for tokens that it may not have

_OUTSIDE = 2  # the tools and the system prompt come before the messages in a fingerprint
_KEY_MESSAGES = 4  # Codex opens every conversation with the same three


class Fingerprint:
    """A hash and a length for each part of a request."""

    def __init__(self, epoch: int, prompt: Prompt, body_bytes: int) -> None:
        outside, skipped = (prompt.tools, prompt.system), prompt.skipped
        self.hashes = (
            array("Q", map(digest, outside))
            + skipped.hashes
            + array("Q", map(digest, prompt.items))
        )
        self.lengths = (
            array("Q", map(len, outside)) + skipped.lengths + array("Q", map(len, prompt.items))
        )
        self.body_bytes = body_bytes
        # The newest message is no part of the key, since it loses its `cache_control` on the next turn.
        opening = self.hashes[
            _OUTSIDE : _OUTSIDE + min(max(len(self.hashes) - _OUTSIDE - 1, 1), _KEY_MESSAGES)
        ]
        # Its own key first, then the keys that it had as a shorter conversation.
        self.keys = [hash((epoch, *opening[:length])) for length in range(len(opening), -1, -1)]


class Anchor(Struct, frozen=True, gc=False):
    """A prompt whose size is known."""

    hashes: "array[int]"
    body_bytes: int
    tokens: int

    def most_tokens(self, now: Fingerprint) -> int:
        """An upper bound for a related prompt: no token is shorter than a byte."""
        known = len(self.hashes)
        new = sum(now.lengths[known:])
        if now.hashes[:known] != self.hashes:
            new += sum(
                length
                for length, a, b in zip(now.lengths, now.hashes, self.hashes, strict=False)
                if a != b
            )
        return self.tokens + new

    def grew_into(self, now: Fingerprint) -> bool:
        firm = slice(_OUTSIDE, max(len(self.hashes) - LOOSE_MESSAGES, _OUTSIDE + 1))
        same = now.hashes[firm] == self.hashes[firm]
        return same and len(now.hashes) >= len(self.hashes) and now.body_bytes >= self.body_bytes


@dataclass(slots=True)
class Corrections:
    """What the backend's own figures have shown about one conversation."""

    factor: float = 1.0  # its tokens for each of ours
    image_tokens: int = IMAGE_TOKENS


def _words(anchor: Anchor) -> int:
    return 64 + len(anchor.hashes)


@dataclass
class Memory:
    _anchors: LRUCache[int, Anchor] = field(
        default_factory=lambda: LRUCache(1 << 18, getsizeof=_words)
    )
    _corrections: LRUCache[tuple[int, bool], Corrections] = field(
        default_factory=lambda: LRUCache(1024)
    )

    def clear(self) -> None:
        self._anchors.clear()
        self._corrections.clear()

    def anchor(self, prompt: Fingerprint) -> Anchor | None:
        return next(filter(None, map(self._anchors.get, prompt.keys)), None)

    def note(self, prompt: Fingerprint, tokens: int) -> None:
        if len(prompt.hashes) < self._anchors.maxsize / 2:
            self._anchors[prompt.keys[0]] = Anchor(prompt.hashes, prompt.body_bytes, tokens)

    def most_tokens(self, prompt: Fingerprint) -> int:
        by_bytes, anchor = prompt.body_bytes + TEMPLATE_ALLOWANCE, self.anchor(prompt)
        return min(by_bytes, anchor.most_tokens(prompt)) if anchor else by_bytes

    def corrections(self, prompt: Fingerprint, estimating: bool) -> Corrections:
        return self._corrections.setdefault((prompt.keys[0], estimating), Corrections())
