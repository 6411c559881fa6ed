"""Token counts without a tokenizer: a first guess, which refusals then correct."""

import math
import string
from collections.abc import Iterable

from skein_proxy.trim.size import slices

_LETTERS = string.ascii_lowercase.encode()
_BLANKS = b" \t"


def estimate(texts: Iterable[str]) -> dict[str, tuple[int, ...]]:
    return {text: tuple(map(_tokens, slices(text))) for text in texts}


def _tokens(text: str) -> int:
    """Blanks and lower-case words merge well. Digits, capitals, marks and other scripts do not."""
    data = text.encode()
    without_blanks = data.translate(None, _BLANKS)
    dense = len(without_blanks.translate(None, _LETTERS))
    return math.ceil(
        dense * 0.85 + (len(without_blanks) - dense) / 4 + (len(data) - len(without_blanks)) / 12
    )
