"""Finding the names in a text: what a model must have seen to write, and cannot guess."""

import re

# A word with a short ending after a dot, which is no method call and no attribute of an object.
_FILE = re.compile(
    r"(?<![\w-])(?!self\.|this\.)[\w-]{2,}+\.[a-z][a-z\d]{0,3}(?![\w(]|\.\w)", re.ASCII
)
# snake_case, camelCase or PascalCase, of six characters or more.
_IDENTIFIER = re.compile(r"\b(?=\w{6})[A-Z0-9]*+[a-z0-9]*+[A-Z_]\w*", re.ASCII)


def files_in(text: str) -> list[str]:
    """Return what look like file names, without their folders. It serves only for ranking."""
    return _FILE.findall(text) if "." in text else []


def names_in(text: str) -> list[str]:
    return _IDENTIFIER.findall(text) + files_in(text)
