"""Commands for the user to paste into PowerShell. They are ASCII, so any code page carries them."""

import re
from collections.abc import Sequence

NAME = "PowerShell"

_BARE = re.compile(r"[A-Za-z-][\w-]*", re.ASCII)


def command(words: Sequence[str]) -> str:
    line = " ".join(word if _BARE.fullmatch(word) else _quoted(word) for word in words)
    return line if _BARE.fullmatch(words[0]) else f"& {line}"


def export(name: str, value: str) -> str:
    return f"$env:{name} = {_quoted(value)}"


def export_copy(name: str, variable: str) -> str:
    """Set one variable to the value of another."""
    return f"$env:{name} = $env:{variable}"


def post(url: str, body: str, key_variable: str | None) -> str:
    header = f' -Headers @{{Authorization = "Bearer $env:{key_variable}"}}' if key_variable else ""
    return f"Invoke-RestMethod {_quoted(url)} -Method Post{header} -Body {_quoted(body)}"


def in_home(path: str) -> str:
    return "$HOME\\" + path.replace("/", "\\")


def _quoted(text: str) -> str:
    """Single quotes keep everything literal. Other characters are spelled by their numbers."""
    if text.isascii() and text.isprintable():
        return "'" + text.replace("'", "''") + "'"
    parts = (
        each if each.isascii() and each.isalnum() else f"$([char]::ConvertFromUtf32({ord(each)}))"
        for each in text
    )
    return f'"{"".join(parts)}"'
