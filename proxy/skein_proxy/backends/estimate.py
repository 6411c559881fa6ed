"""Counting without the model's tokenizer: on the high side, whatever the vocabulary.

Each byte is put in a class, and each pattern of classes has a price. The prices were fitted so that
the sum is near the highest count of seven common vocabularies, on agents' runs, ten languages, and
dense text such as base64, hexadecimal, numbers and random letters.
"""

import asyncio
import math
import string
from collections.abc import Sequence

import msgspec
from msgspec import Raw

from skein_proxy.apis.base import Json, texts_in
from skein_proxy.apis.tool_list import OTHER_TOOLS

# What templates say about calling tools takes up to this many tokens.
_TOOL_PREAMBLE = "word " * 256
_MARKUP = str.maketrans({mark: f"\\u{ord(mark):04x}" for mark in "<>&\u2028\u2029"})
_LINE_SEPARATORS = ("\u2028".encode(), "\u2029".encode())
_OFF_LOOP_CHARACTERS = 64 * 1024


def _classes(**members: str) -> bytes:
    """A table for `bytes.translate`. Other ASCII bytes become `.`, and those beyond it `x`."""
    table = bytearray(b"." * 128 + b"x" * 128)
    for name, characters in members.items():
        for byte in characters.encode():
            table[byte] = ord(name)
    return bytes(table)


_KINDS = _classes(a=string.ascii_lowercase, A=string.ascii_uppercase, d=string.digits, s=" ")
_SOUNDS = _classes(c="bcdfghlmnprstvwx", r="jkqz")

# A lower-case word is paid for where it starts. One that is very long, or hard to say, is not in
# the vocabulary and falls apart.
_KIND_PRICES = {
    b"x": 1,
    b".": 1,
    b"d": 1,
    b"A": 0.72,
    b"s": 0.07,
    b"sa": 0.8,
    b".a": 0.8,
    b"da": 1.1,
    b"aA": 1,
    b"sd": 1,
    b"a" * 12: 7,
}
_SOUND_PRICES = {b"r": 2.8, b"ccc": 0.6}


def at_most(text: str) -> int:
    data = text.encode()
    kinds, sounds = (b" " + data).translate(_KINDS), data.translate(_SOUNDS)
    tokens = sum(kinds.count(pattern) * price for pattern, price in _KIND_PRICES.items())
    tokens += sum(sounds.count(pattern) * price for pattern, price in _SOUND_PRICES.items())
    return min(math.ceil(tokens), len(data))


def at_least(text: str) -> int:
    """Return a low estimate of the tokens in a text.

    No token spans two words, more than three digits, or more than a few wide characters.
    """
    kinds = text.encode().translate(_KINDS)
    return max(len(text.split()), kinds.count(b"d") // 3 + kinds.count(b"x") // 16) * 9 // 10


def with_markup_escaped(text: str) -> str:
    """Return the text with `<`, `>`, `&` and line separators escaped, as in Go and Jinja JSON."""
    return text.translate(_MARKUP)


class Estimate:
    """Stands in for a tokenizer and a chat template. It never fails."""

    is_exact = can_render = False

    def most_tokens(self, text: bytes | Raw) -> int:
        """Return an upper bound on the tokens in some JSON: no token is shorter than a byte."""
        return len(text)

    async def render(self, chat: Json) -> str:
        """A prompt with everything that a chat template might show."""
        tools = [self._as_json(chat[name]) for name in ("tools", OTHER_TOOLS) if name in chat]
        lines = [_TOOL_PREAMBLE, *tools] if tools else []
        for message in chat["messages"]:
            lines += [f"<|{message.get('role')}|>", *texts_in(message)]
            lines += [str(message.get(name) or "") for name in ("reasoning", "reasoning_content")]
            for call in message.get("tool_calls") or ():
                fields = map(self._as_json, (call.get("function") or call).values())
                lines += ["<tool_call>", *fields, "</tool_call>"]
        return "\n".join(filter(None, [*lines, "<|assistant|>"]))

    async def count(self, texts: Sequence[str], starts_prompt: bool = False) -> list[int]:
        if sum(map(len, texts)) > _OFF_LOOP_CHARACTERS:
            return await asyncio.to_thread(lambda: list(map(at_most, texts)))
        return list(map(at_most, texts))

    def _as_json(self, value: object) -> str:
        if isinstance(value, str):
            return value
        return msgspec.json.format(msgspec.json.encode(value), indent=0).decode()


class EscapingEstimate(Estimate):
    """For a server that writes `<`, `>` and `&` in calls and tools as six characters each."""

    def most_tokens(self, text: bytes | Raw) -> int:
        data = bytes(text)
        marks = len(data) - len(data.translate(None, b"<>&"))
        breaks = 0 if data.isascii() else sum(map(data.count, _LINE_SEPARATORS))
        return len(data) + 5 * marks + 3 * breaks

    def _as_json(self, value: object) -> str:
        return with_markup_escaped(super()._as_json(value))
