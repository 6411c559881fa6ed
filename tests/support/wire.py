"""Responses recorded from the real servers. Long request strings are abridged."""

import json
import re
from pathlib import Path

FOLDER = Path(__file__).with_name("wire")
NAMES = sorted(path.stem for path in FOLDER.glob("*.json"))
OVERFLOWS = [name for name in NAMES if re.search("overflow|guarded|first-refused", name)]
OTHER_ERRORS = [
    "skein-backend-crash",
    "skein-does-not-fit",
    "skein-form-content-type",
    "skein-load-failure",
    "skein-memory-pressure",
    "skein-swap-blocked",
    "skein-too-many-requests",
    "skein-unauthorized",
    "skein-unknown-model",
]


def recorded(name):
    return json.loads((FOLDER / f"{name}.json").read_text(encoding="utf-8"))


def unabridged(value):
    """A recorded request, with each long string at its full length again."""
    if isinstance(value, dict):
        return {key: unabridged(item) for key, item in value.items()}
    if isinstance(value, list):
        return [unabridged(item) for item in value]
    if isinstance(value, str) and (match := re.fullmatch(r"(.*)\.\.\.<(\d+) chars in all>", value)):
        head, length = match[1], int(match[2])
        return head.ljust(length, "A") if head.startswith("data:") else (head * length)[:length]
    return value
