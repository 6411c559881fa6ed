"""Finding the names in a text: what a model must have seen to write, and cannot guess."""

import re

_EXTENSIONS = (
    "py|pyi|ipynb|go|mod|rs|c|h|cc|cpp|hpp|cs|java|kt|scala|swift|rb|php|lua|dart|ex|exs|zig|sh|sql|"
    "js|jsx|mjs|cjs|ts|tsx|vue|svelte|css|scss|html|xml|json|jsonl|yaml|yml|toml|ini|cfg|conf|lock|"
    "proto|tf|gradle|csv|log|md|mdx|txt|rst|adoc|pdf"
)
_FILE = re.compile(rf"(?<![\w-])[\w-]++\.(?:{_EXTENSIONS})\b", re.ASCII)
_EXTENSION = re.compile(rf"\.(?:{_EXTENSIONS})\b", re.ASCII)
# Not every script has spaces, so a document with a name outside ASCII is known by how that ends.
_FOREIGN_END = re.compile(r"[^\x00-\x7f]{1,2}\.(?:mdx?|txt|rst|adoc|pdf)")
# Such as Makefile and .env.
_BARE_FILE = re.compile(r"(?:^|/)(?:[A-Z][a-z]+file|\.(?:env|\w+(?:rc|ignore)))$")
_PATH = re.compile(r"[\w./~@\\-]+")
# The start of a deep path, up to its last three dozen characters or so.
_DEEP_PATH = re.compile(r"(?<![\w./-])~?(?:/[\w.@-]++){2,}(?=/[\w.@/-]{21,}/[\w.@-]+)")
# snake_case, camelCase or PascalCase, of six characters or more.
_IDENTIFIER = re.compile(r"\b(?=\w{6})[A-Z0-9]*+[a-z0-9]*+[A-Z_]\w*", re.ASCII)


def files_in(text: str) -> list[str]:
    """File names without their folders."""
    if not _EXTENSION.search(text):
        return []
    return _FILE.findall(text) + ([] if text.isascii() else _FOREIGN_END.findall(text))


def names_in(text: str) -> list[str]:
    return _IDENTIFIER.findall(text) + files_in(text)


def paths_in(text: str) -> list[str]:
    """File names with their folders."""
    return [
        word for word in _PATH.findall(text) if _EXTENSION.search(word) or _BARE_FILE.search(word)
    ]


def base_name(path: str) -> str:
    return path.replace("\\", "/").rpartition("/")[2]


def same_file(first: str, second: str) -> bool:
    """Whether two paths can name one file, since either may be relative."""
    one, other = ("/" + path.replace("\\", "/").lstrip("./") for path in (first, second))
    return one.endswith(other) or other.endswith(one)


def short_paths(text: str) -> str:
    """With dots for the start of each deep, absolute path."""
    return _DEEP_PATH.sub("...", text)
