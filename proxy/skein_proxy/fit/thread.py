"""What is remembered of recent conversations: hashes and numbers, never text.

It saves counting. Losing it costs a few calls to the tokenizer, or one refusal.
"""

import math
from dataclasses import dataclass, field

from cachetools import LRUCache

from skein_proxy.fit.judge import Count, Outline

IMAGE_TOKENS = 256  # a low guess, so that no prompt is cut for tokens that it may not have

_KEY_MESSAGES = 4  # Codex opens every conversation with the same three
_MOST_MESSAGES = 1 << 18  # in all threads together
_LEAST_WEIGHT = 64


@dataclass(slots=True)
class Thread:
    """One conversation."""

    original: Count | None = None  # of the client's own prompt, when it was last counted
    trimmed: Count | None = None  # of the last trim that was counted
    # The backend's tokens for each of ours, by whether ours were counted or only estimated.
    factors: dict[bool, float] = field(default_factory=lambda: {True: 1.0, False: 1.0})
    image_tokens: int = IMAGE_TOKENS
    weight: int = 0  # its share of the cache

    def correct(self, exact: bool, ours: int, theirs: int, images: int) -> None:
        """Learn from the backend's count of a prompt that we made out to be `ours`.

        The difference is put down to its images, if it has any. Corrections move in coarse steps,
        because each one moves the cut.
        """
        if images:
            extra = (theirs - ours * self.factors[exact]) / images
            self.image_tokens += max(math.ceil(extra / IMAGE_TOKENS - 0.25), 0) * IMAGE_TOKENS
        else:
            sixteenths = math.ceil(math.log2(theirs / max(ours, 1)) * 16 - 0.25)
            self.factors[exact] = 2 ** (sixteenths / 16)


class Threads:
    """A conversation is known by the hash of its first few messages."""

    def __init__(self) -> None:
        self._cache: LRUCache[int, Thread] = LRUCache(_MOST_MESSAGES, lambda thread: thread.weight)

    def find(self, scope: int, outline: Outline) -> Thread:
        """The thread of this prompt, made if need be. No thread is shared between scopes."""
        # The newest message is no part of the key: it loses its `cache_control` on the next turn.
        messages = outline.message_hashes
        opening = messages[: min(max(len(messages) - 1, 1), _KEY_MESSAGES)]
        key, *shorter = [hash((scope, *opening[:n])) for n in range(len(opening), -1, -1)]
        thread = self._cache.get(key)
        if thread is None:
            # The key changes while a conversation is young, but its last count still bounds it.
            younger = next(filter(None, map(self._cache.get, shorter)), Thread())
            thread = Thread(younger.original)
        thread.weight = min(_LEAST_WEIGHT + len(messages), _MOST_MESSAGES)
        self._cache[key] = thread
        return thread
