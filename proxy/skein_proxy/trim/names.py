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
# snake_case, camelCase or PascalCase, of six characters or more.
_IDENTIFIER = re.compile(r"\b(?=\w{6})[A-Z0-9]*+[a-z0-9]*+[A-Z_]\w*", re.ASCII)


def files_in(text: str) -> list[str]:
    """File names without their folders."""
    if not _EXTENSION.search(text):
        return []
    return _FILE.findall(text) + ([] if text.isascii() else _FOREIGN_END.findall(text))


def names_in(text: str) -> list[str]:
    return _IDENTIFIER.findall(text) + files_in(text)
