"""What a call asks for, as far as its arguments tell."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any

import msgspec
from msgspec import Struct

from skein_proxy.calls.agent import Tool
from skein_proxy.calls.patches import read_patch
from skein_proxy.calls.paths import resolved
from skein_proxy.calls.record import Change, Files, Kind
from skein_proxy.calls.shell import Shell, read_command

Arguments = Sequence[tuple[str, Any]]  # each plain value, with the key that it stands under

_NESTED_AS_TEXT = ("edits", "arguments", "todos")  # models often write these as a JSON string


class Asked(Struct, frozen=True, gc=False):
    kind: Kind
    files: Files  # if the call does all that it asks
    shell: Shell | None = None


def arguments_in(text: str, key: str = "") -> Arguments:
    """Return every plain value in a JSON text, or else the text itself."""
    with suppress(msgspec.MsgspecError, RecursionError):
        return list(_leaves(key, msgspec.json.decode(text)))
    return [(key, text)]


def texts_under(key: str, arguments: Arguments) -> list[str]:
    return [str(value) for name, value in arguments if key and name == key and value is not None]


def read_arguments(tool: Tool, arguments: Arguments) -> Asked:
    paths = [path for path in texts_under(tool.path, arguments) if path and "\n" not in path]
    if commands := list(filter(None, texts_under(tool.command, arguments))):
        shell = read_command(commands, "".join(texts_under(tool.folder, arguments)[:1]))
        if shell.patch:
            return Asked(Kind.EDIT, _inside(read_patch(shell.patch), shell.folder))
        return Asked(shell.kind, shell.files, shell)
    if tool.kind is not Kind.EDIT:
        return Asked(tool.kind, Files(read=paths if tool.kind is Kind.READ else ()))
    if tool.patch and not any(texts_under(tool.old, arguments)):
        patch = "\n".join(texts_under(tool.patch, arguments) or texts_under_any(arguments))
        files = read_patch(patch, "".join(paths[:1]))
    else:
        files = Files(changed=list(_changes(tool, arguments, paths[0])) if paths else ())
    is_empty = not (files.changed or files.deleted)
    return Asked(
        Kind.EDIT, Files(changed=[Change(path, "", "") for path in paths]) if is_empty else files
    )


def texts_under_any(arguments: Arguments) -> list[str]:
    return [value for _, value in arguments if isinstance(value, str)]


def _changes(tool: Tool, arguments: Arguments, path: str) -> Iterator[Change]:
    """Pair each old text with its new one. Each may have a path of its own."""
    olds, news = texts_under(tool.old, arguments), texts_under(tool.new, arguments)
    paths, is_everywhere = texts_under(tool.path, arguments), (tool.everywhere, True) in arguments
    wholes = texts_under(tool.whole, arguments)
    for number, whole in enumerate(wholes if len(paths) == len(wholes) else wholes[:1]):
        yield Change(paths[number], None, whole)
    for number, new in enumerate(news):
        old = olds[number] if len(olds) == len(news) else ""
        yield Change(paths[number] if len(paths) == len(news) else path, old, new, is_everywhere)


def _inside(files: Files, folder: str) -> Files:
    changed = [Change(resolved(each.path, folder), each.old, each.new) for each in files.changed]
    return Files(changed=changed, deleted=[resolved(path, folder) for path in files.deleted])


def _leaves(key: str, value: Any) -> Iterator[tuple[str, Any]]:
    if isinstance(value, dict):
        for inner_key, inner in value.items():
            yield from _leaves(inner_key, inner)
    elif isinstance(value, list):
        for inner in value:
            yield from _leaves(key, inner)
    elif key in _NESTED_AS_TEXT and isinstance(value, str) and value.startswith(("[", "{")):
        yield from arguments_in(value)
    else:
        yield key, value
