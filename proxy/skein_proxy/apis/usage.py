"""The token counts in a reply: reading them, and restating them for a trimmed prompt."""

from collections.abc import Iterable

from msgspec import Struct

from skein_proxy.apis.base import Api, Json

_CACHED = "cache_read_input_tokens"  # the messages API's name for the cached tokens


class Usage(Struct, frozen=True):
    prompt: int | None = None  # cached tokens included
    reply: int | None = None
    reused: int | None = None  # of the prompt's tokens, those that came from the cache
    reading_seconds: float | None = None  # the server's prefill time for the uncached tokens


def read(api: Api, objects: Iterable[Json]) -> Usage:
    """Return the usage in a whole reply or a stream's events. A later count replaces an earlier."""
    counts: dict[str, int] = {}
    for each in objects:
        for usage in api.usages_in(each):
            for name, count in usage.items():
                if type(count) is int and count >= 0:
                    counts[name] = count
                elif isinstance(count, dict) and type(count.get("cached_tokens")) is int:
                    counts[_CACHED] = count["cached_tokens"]
    prompt = sum(counts.get(name, 0) for name in api.prompt_usage)
    return Usage(prompt or None, counts.get(api.reply_usage), counts.get(_CACHED))


def restated(api: Api, reply: Json, removed: int) -> Json | None:
    """Add the tokens that a trim removed to the reply's usage, in place, and return the reply.

    Return None if that changes nothing. Cached counts and timings are left as they are.
    """
    changed = None
    for usage in api.usages_in(reply) if removed else ():
        for name in (api.prompt_usage[0], "total_tokens"):
            if type(usage.get(name)) is int:
                usage[name] += removed
                changed = reply
    return changed
