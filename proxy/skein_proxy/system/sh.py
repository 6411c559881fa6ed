"""Commands for the user to paste into a POSIX shell."""

import shlex
from collections.abc import Sequence

NAME = "shell"


def command(words: Sequence[str]) -> str:
    return shlex.join(words)


def export(name: str, value: str) -> str:
    return f"export {name}={shlex.quote(value)}"


def export_copy(name: str, variable: str) -> str:
    """Set one variable to the value of another."""
    return f'export {name}="${variable}"'


def post(url: str, body: str, key_variable: str | None) -> str:
    header = f' -H "Authorization: Bearer ${key_variable}"' if key_variable else ""
    return f"curl {shlex.quote(url)}{header} -d {shlex.quote(body)}"


def in_home(path: str) -> str:
    return f"~/{path}"
