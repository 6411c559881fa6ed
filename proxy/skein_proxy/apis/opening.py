"""Telling conversations apart by their first messages."""

import msgspec
from cachetools import FIFOCache
from msgspec import Raw
from xxhash import xxh3_64_intdigest as digest

from skein_proxy.apis.base import ConversationApi, Json, Unreadable
from skein_proxy.apis.prompt import Prompt
from skein_proxy.trim.conversation import Role

_MESSAGES = 8  # some agents open every conversation with the same few
_LONGEST_READ = 1 << 18  # bytes. A longer message is hashed as it is, without being parsed


class Openings:
    """Hashes messages by their text, since clients change a message's form from turn to turn."""

    def __init__(self) -> None:
        self._known: FIFOCache[int, int | None] = FIFOCache(4096)

    def of(self, api: ConversationApi, prompt: Prompt) -> list[int]:
        """Return a hash for each of the first messages.

        System messages are left out, since agents change details in them, such as the time.
        """
        return list(filter(None, (self._hash(api, raw) for raw in prompt.items[:_MESSAGES])))

    def _hash(self, api: ConversationApi, raw: Raw) -> int | None:
        key = digest(raw)
        if len(raw) > _LONGEST_READ:
            return key
        if key not in self._known:
            try:
                message = next(api.read([msgspec.json.decode(raw, type=Json)]))
                text = hash(tuple(piece.text for piece in message.pieces))
                self._known[key] = None if message.role is Role.SYSTEM else text
            except (Unreadable, ValueError, RecursionError):
                self._known[key] = key
        return self._known[key]
