"""Token counts without a tokenizer: a first guess, which refusals then correct."""

import math
from collections.abc import Iterable

from skein_proxy.trim.size import bulk, slices


def estimate(texts: Iterable[str]) -> dict[str, tuple[int, ...]]:
    return {text: tuple(math.ceil(bulk(part)) for part in slices(text)) for text in texts}
