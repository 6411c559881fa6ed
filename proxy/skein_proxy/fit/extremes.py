"""The most and the fewest tokens that a text is likely to take, whatever the vocabulary.

Each byte is put in a class, and each pattern of classes has a price. The prices were fitted so that
the sum is near the highest count of seven common vocabularies, on agents' runs, ten languages, and
dense text such as base64, hexadecimal, numbers and random letters.
"""

import math
import string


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
    """No token spans two words, more than three digits, or more than a few wide characters."""
    kinds = text.encode().translate(_KINDS)
    return max(len(text.split()), kinds.count(b"d") // 3 + kinds.count(b"x") // 16) * 9 // 10
