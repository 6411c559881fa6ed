"""What is remembered of recent conversations.

A thread holds hashes and numbers, and saves counting. Losing it costs a few calls to the tokenizer,
or one refusal. A conversation that is being trimmed also has its progress kept, so that a turn
costs what is new in it. Losing that costs one replay, which arrives at the same cut.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from cachetools import LRUCache

from skein_proxy.apis.document import Reading
from skein_proxy.backends.visit import Visit
from skein_proxy.fit.judge import Count, Outline
from skein_proxy.trim.plan import Checkpoint, Squeeze
from skein_proxy.trim.size import Size

_IMAGE_STEP = 256  # tokens
_KEY_MESSAGES = 4  # Codex opens every conversation with the same three
_MOST_MESSAGES = 1 << 18  # in all threads together
_LEAST_WEIGHT = 64
_MOST_BYTES = 16 << 20  # in the requests whose progress is kept
_LEAST_BYTES = 256 << 10
_BUDGETS = 3  # how many budgets a conversation keeps a checkpoint for


@dataclass(slots=True)
class Progress:
    """The work done on a conversation's last request. It holds that request's text."""

    reading: Reading | None = None
    counts: Mapping[str, Sequence[int]] = field(default_factory=dict)
    is_exact: bool = True  # `counts` came from the tokenizer, not from an estimate
    checkpoints: LRUCache[Size, Checkpoint] = field(default_factory=lambda: LRUCache(_BUDGETS))
    weight: int = 0


@dataclass(frozen=True, slots=True)
class ExtraRoom:
    """The extra room that a conversation leaves after a reply was cut off. See `room`."""

    said: Sequence[int] = ()  # the fingerprints of the last request that it applied to
    is_owed: bool = False
    squeezes: tuple[Squeeze, ...] = ()
    thought: int = 0  # the tokens of a reply that was still reasoning at the window's end


@dataclass(slots=True)
class Thread:
    """One conversation, or several that begin alike."""

    original: Count | None = None  # of the client's own prompt, when it was last counted
    trimmed: Count | None = None  # of the last trim that was counted
    # The backend's tokens for each of ours, by whether ours were counted or only estimated.
    factors: dict[bool, float] = field(default_factory=lambda: {True: 1.0, False: 1.0})
    image_tokens: int = 0
    extra_rooms: tuple[ExtraRoom, ...] = ()
    outgrew_pool: bool = False  # its last reply failed after it had begun
    left_whole: tuple[int, int] | None = None  # its tools' hash and a limit that they suit
    weight: int = 0  # its share of the cache
    key: int = 0

    def correct(self, exact: bool, ours: int, theirs: int, images: int) -> None:
        """Learn from the backend's count of a prompt that we made out to be `ours`.

        The difference is put down to its images, if it has any. Corrections move in coarse steps,
        because each one moves the cut.
        """
        if images:
            extra = (theirs - ours * self.factors[exact]) / images
            self.image_tokens += max(math.ceil(extra / _IMAGE_STEP - 0.25), 0) * _IMAGE_STEP
        else:
            sixteenths = math.ceil(math.log2(theirs / max(ours, 1)) * 16 - 0.25)
            self.factors[exact] = 2 ** (sixteenths / 16)


class Threads:
    """The recent threads, each under the hash of its conversation's first few messages."""

    def __init__(self) -> None:
        self._cache: LRUCache[int, Thread] = LRUCache(_MOST_MESSAGES, lambda thread: thread.weight)
        self._progress: LRUCache[int, Progress] = LRUCache(_MOST_BYTES, lambda each: each.weight)

    def progress_of(self, thread: Thread) -> Progress:
        return self._progress.get(thread.key) or Progress()

    def keep(self, thread: Thread, progress: Progress, body_bytes: int) -> None:
        progress.weight = min(max(body_bytes, _LEAST_BYTES), _MOST_BYTES)
        self._progress[thread.key] = progress

    def of(self, visit: Visit, outline: Outline) -> Thread:
        thread = self.find(visit.scope, outline)
        thread.image_tokens = max(thread.image_tokens, visit.overflow.image_tokens)
        return thread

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
            thread = Thread(younger.original, extra_rooms=younger.extra_rooms, key=key)
        thread.weight = min(_LEAST_WEIGHT + len(messages), _MOST_MESSAGES)
        self._cache[key] = thread
        return thread
