"""The token counts in a reply: reading them, and restating them for a trimmed prompt."""

import re
from collections.abc import Iterable, Iterator

import msgspec
from msgspec import Struct

from skein_proxy.apis.base import Api, Json

_DATA_LINE = re.compile(rb"^(data: ?)([^\r\n]*)", re.MULTILINE)
_object = msgspec.json.Decoder(Json)


class Usage(Struct, frozen=True):
    prompt: int | None = None  # cached tokens included
    reply: int | None = None


def parse_object(payload: bytes) -> Json:
    """Empty for anything but a JSON object."""
    try:
        return _object.decode(payload)
    except (ValueError, RecursionError):
        return {}


def objects_in_events(events: bytes) -> list[Json]:
    return list(filter(None, (parse_object(line[2]) for line in _DATA_LINE.finditer(events))))


def read(api: Api, objects: Iterable[Json]) -> Usage:
    """From a whole reply, or a stream's events. A later count replaces an earlier one."""
    counts: dict[str, int] = {}
    for each in objects:
        for usage in _usages_in(each):
            for name, count in usage.items():
                if type(count) is int and count >= 0:
                    counts[name] = count
    prompt = sum(counts.get(name, 0) for name in api.prompt_usage)
    return Usage(prompt or None, counts.get(api.reply_usage))


def restate_body(api: Api, body: bytes, removed: int) -> bytes:
    """Add the tokens that a trim removed to the prompt's usage. Cached counts and timings stay."""
    reply, changed = parse_object(body), False
    for usage in _usages_in(reply):
        for name in (api.prompt_usage[0], "total_tokens"):
            if type(usage.get(name)) is int:
                usage[name] += removed
                changed = True
    return msgspec.json.encode(reply) if changed else body


def restate_events(api: Api, events: bytes, removed: int) -> bytes:
    if not (removed and b'"usage"' in events):
        return events
    return _DATA_LINE.sub(lambda line: line[1] + restate_body(api, line[2], removed), events)


def _usages_in(reply: Json) -> Iterator[Json]:
    """Some events wrap the reply as their `message` or `response`."""
    for holder in (reply, reply.get("message"), reply.get("response")):
        if isinstance(holder, dict) and isinstance(holder.get("usage"), dict):
            yield holder["usage"]
