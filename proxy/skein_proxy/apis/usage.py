"""The token counts in a reply: reading them, and restating them for a trimmed prompt."""

import re
from functools import cache
from typing import Any

import msgspec

from skein_proxy.apis.base import Api
from skein_proxy.backend import contract

_DATA_LINE = re.compile(rb'^(data: ?)([^\r\n]*"usage"[^\r\n]*)', re.MULTILINE)
_USAGE_BYTES = 512
_TIMINGS = (
    f'"{contract.TIMINGS_FIELD}"'.encode()
)  # a chat stream has no usage unless the client asks


def prompt_tokens(api: Api, reply: bytes) -> int | None:
    """`reply` is a JSON body, or a stream's first and last events."""
    return _total(reply, b'"usage"', api.prompt_usage) or _total(
        reply, _TIMINGS, contract.PROMPT_TIMINGS
    )


def reply_tokens(api: Api, reply: bytes) -> int | None:
    return _total(reply, b'"usage"', (api.reply_usage,)) or _total(
        reply, _TIMINGS, contract.REPLY_TIMINGS
    )


def restate_body(api: Api, body: bytes, removed: int) -> bytes:
    """Add the tokens that a trim removed to the prompt's usage. Cached counts and timings stay."""
    try:
        reply = msgspec.json.decode(body, type=dict[str, Any])
    except (ValueError, RecursionError):
        return body
    changed = False
    for holder in (reply, reply.get("message"), reply.get("response")):
        usage = holder.get("usage") if isinstance(holder, dict) else None
        for name in (api.prompt_usage[0], "total_tokens"):
            if isinstance(usage, dict) and type(usage.get(name)) is int:
                usage[name] += removed
                changed = True
    return msgspec.json.encode(reply) if changed else body


def restate_events(api: Api, events: bytes, removed: int) -> bytes:
    return _DATA_LINE.sub(lambda line: line[1] + restate_body(api, line[2], removed), events)


def _total(reply: bytes, section: bytes, names: tuple[str, ...]) -> int | None:
    """Sum the fields in the last section that has any. Model text cannot pose as one: its quotes are escaped."""
    end = len(reply)
    for _ in range(2):  # Anthropic's closing usage leaves the prompt to its opening one
        if (end := reply.rfind(section, 0, end)) < 0:
            break
        total = None
        for name in names:
            if found := _field(name).search(reply, end, end + _USAGE_BYTES):
                total = (total or 0) + int(found[1])
        if total is not None:
            return total
    return None


@cache
def _field(name: str) -> re.Pattern[bytes]:
    return re.compile(rb'"%b": ?(\d{1,12})' % name.encode())
