"""Slimmer tool descriptions, for when the system prompt and tools crowd out the conversation."""

import re
from collections.abc import Callable
from typing import Any

CROWDED = 2 / 3  # of the limit: what the system prompt and tools may take before tools are slimmed

_VALUES = ("enum", "const", "default", "examples")  # hold a tool's data, whatever their keys say
_PARAGRAPH_END = re.compile(r"\n\s*\n")
_SENTENCE_END = re.compile(
    r"(?<=[.!?])(?<!e\.g\.)(?<!i\.e\.)\s|(?<=[\u3002\uff01\uff1f])|\n(?![a-z])"
)


def first_paragraph(text: str) -> str:
    return _PARAGRAPH_END.split(text.strip(), maxsplit=1)[0]


def first_sentence(text: str) -> str:
    return _SENTENCE_END.split(first_paragraph(text), maxsplit=1)[0]


STAGES = (first_paragraph, first_sentence)


def slimmed(value: Any, shorten: Callable[[str], str], names: bool = False) -> Any:
    """A tool's JSON with every description shortened, and nothing else changed.

    `names` says that the keys of `value` are parameters' names rather than a schema's keywords.
    """
    if isinstance(value, list):
        return [slimmed(item, shorten) for item in value]
    if not isinstance(value, dict):
        return value
    result = dict(value)
    for key, item in value.items():
        if names:
            result[key] = slimmed(item, shorten)
        elif key == "description" and isinstance(item, str):
            result[key] = shorten(item)
        elif key not in _VALUES:
            result[key] = slimmed(item, shorten, names=key == "properties")
    return result
