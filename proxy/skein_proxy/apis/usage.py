"""The token counts in a reply: reading them, and restating them for a trimmed prompt."""

from collections.abc import Iterable

from msgspec import Struct

from skein_proxy.apis.base import Api, Json

_CACHED = "cache_read_input_tokens"  # its name on messages


class Usage(Struct, frozen=True):
    prompt: int | None = None  # cached tokens included
    reply: int | None = None
    reused: int | None = None  # of the prompt's tokens, those that came from the cache
    reading_seconds: float | None = None  # that the server took for the others


def read(api: Api, objects: Iterable[Json]) -> Usage:
    """From a whole reply, or a stream's events. A later count replaces an earlier one."""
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
    """With the tokens that a trim removed added to its usage; None if that changes nothing.

    Cached counts and timings stay.
    """
    changed = None
    for usage in api.usages_in(reply) if removed else ():
        for name in (api.prompt_usage[0], "total_tokens"):
            if type(usage.get(name)) is int:
                usage[name] += removed
                changed = reply
    return changed
