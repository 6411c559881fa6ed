"""Slimming the tools that are not in use, when they crowd the conversation out of the window.

`STAGES` gives the order. Every tool stays listed, in its place, because a server's grammar turns a
call to an unlisted name into a listed one.
"""

import re
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from skein_proxy.trim import markers

_VALUES = ("enum", "const", "default", "examples")  # these hold data, not schemas
_DEFINITIONS = ("$defs", "definitions")
# These map names to schemas, so a key such as "description" in them is not a keyword.
_BY_NAME = ("properties", "patternProperties", *_DEFINITIONS)

_PARAGRAPH_END = re.compile(r"\n\s*\n")
_SENTENCE_END = re.compile(
    r"(?<=[.!?])(?<!e\.g\.)(?<!i\.e\.)\s|(?<=[\u3002\uff01\uff1f])|\n(?![a-z])"
)
_HARM = re.compile(
    r"overwrit|irreversib|permanent|destr[ou]|danger|unsafe|caution|data loss|\bwarning[:!*]"
    r"|(?:not|n't) be (?:undone|recovered|reversed|restored)|\b(?:deletes?|erases?|replaces?) all"
    r"|without (?:\w+ )?(?:asking|confirm|warning|prompt)|(?:will be|are|is) lost",
    re.IGNORECASE,
)
# One choice of a list, such as "- explore: ..." or "<name>pdf</name>", or a sentence with them all.
_CHOICE = re.compile(
    r"""\s*(?:(?:[-*]|\d+\.) +[`*"']*[\w:./-]+[`*"']*(?::| [-\u2013\u2014(]|$)|<name>)"""
    r"|.*?\b(?:one of|available|valid|allowed|supported|choices|options)\b"
    r"[\w ]*(?::$|:.*,| are .*,)",
    re.IGNORECASE,
)


class Tool(Struct, frozen=True):
    name: str
    description: Any  # a string, or None if the client sent none or something else
    parameters: Any  # a JSON schema, or whatever the client sent in its place
    group: str = ""  # the MCP server that it is from; empty for the agent's own

    @property
    def can_be_stub(self) -> bool:
        """Whether this is an MCP tool with required arguments, and so may be sent as a stub.

        A stub has no parameters, so the model calls it with no arguments. Such a call would really
        run a tool that requires none.
        """
        needs_arguments = isinstance(self.parameters, dict) and self.parameters.get("required")
        return bool(self.group and needs_arguments)


class Stage(Struct, frozen=True):
    over: float  # it applies while the system prompt and tools take over this share of the ceiling
    applies_to: Callable[[Tool, bool], bool]  # given a tool, and whether it is in use
    slim: Callable[[Tool], Tool]


def first_paragraph(text: str) -> str:
    return _PARAGRAPH_END.split(text.strip(), maxsplit=1)[0]


def first_sentence(text: str) -> str:
    return _SENTENCE_END.split(first_paragraph(text), maxsplit=1)[0]


def _without_waste(tool: Tool) -> Tool:
    """Return the tool without `$schema`, and without definitions that nothing refers to."""
    if not isinstance(tool.parameters, dict):
        return tool
    schema = {key: value for key, value in tool.parameters.items() if key != "$schema"}
    tables = {key: schema.pop(key) for key in _DEFINITIONS if isinstance(schema.get(key), dict)}
    pending = list(_references(schema))
    for reference in pending:
        match reference.split("/"):
            case ["#", key, name, *_] if name in tables.get(key, ()):
                if name not in schema.setdefault(key, {}):
                    schema[key][name] = tables[key][name]
                    pending += _references(tables[key][name])
            case ["#"] | ["#", "properties", *_]:
                pass
            case _:  # a form that we do not follow may need any of them
                return replace(tool, parameters=schema | tables)
    return replace(tool, parameters=schema)


def _shortened(start_of: Callable[[str], str], tool: Tool) -> Tool:
    shorten = partial(_cut_after, start_of, keeps_choices=not tool.group)
    description = shorten(tool.description) if isinstance(tool.description, str) else None
    return replace(tool, description=description, parameters=_described(tool.parameters, shorten))


def _undescribed(tool: Tool) -> Tool:
    shorten = partial(_cut_after, lambda text: "", keeps_choices=False)
    return replace(tool, parameters=_described(tool.parameters, shorten))


def _stub(tool: Tool) -> Tool:
    about = first_sentence(tool.description or "")
    about += "." if about[-1:].isalnum() else ""
    no_parameters = {"type": "object", "properties": {}}
    return replace(tool, description=f"{about} {markers.STUB}".lstrip(), parameters=no_parameters)


def _unused_mcp(tool: Tool, is_in_use: bool) -> bool:
    return bool(tool.group) and not is_in_use


def _unused_own(tool: Tool, is_in_use: bool) -> bool:
    return not (tool.group or is_in_use)


def _in_use(tool: Tool, is_in_use: bool) -> bool:
    return is_in_use


STUBS = Stage(2 / 3, lambda tool, is_in_use: tool.can_be_stub and not is_in_use, _stub)
STAGES: Sequence[Stage] = (
    Stage(1 / 4, lambda tool, is_in_use: True, _without_waste),
    Stage(1 / 4, _unused_mcp, partial(_shortened, first_paragraph)),
    Stage(1 / 4, _unused_mcp, partial(_shortened, first_sentence)),
    Stage(1 / 2, _unused_mcp, _undescribed),
    STUBS,
    Stage(3 / 4, _unused_own, partial(_shortened, first_paragraph)),
    Stage(3 / 4, _unused_own, partial(_shortened, first_sentence)),
    Stage(3 / 4, _in_use, partial(_shortened, first_paragraph)),
    Stage(3 / 4, _in_use, partial(_shortened, first_sentence)),
)


def _cut_after(start_of: Callable[[str], str], text: str, keeps_choices: bool) -> str:
    """Return the start of a description, and each later sentence that warns of harm.

    With `keeps_choices`, later sentences that list allowed values are kept too.
    """
    start = start_of(text)
    kept = [
        sentence.strip()
        for sentence in _SENTENCE_END.split(text.strip()[len(start) :])
        if _HARM.search(sentence) or (keeps_choices and _CHOICE.match(sentence))
    ]
    return "\n".join(filter(None, [start, *kept])) if start != text.strip() else text


def _described(schema: Any, shorten: Callable[[str], str], has_names: bool = False) -> Any:
    """Return the schema with each description shortened, or removed if nothing is left of it."""
    if isinstance(schema, list):
        return [_described(item, shorten) for item in schema]
    if not isinstance(schema, dict):
        return schema
    result = {}
    for key, value in schema.items():
        if has_names:
            result[key] = _described(value, shorten)
        elif key != "description" or not isinstance(value, str):
            result[key] = value if key in _VALUES else _described(value, shorten, key in _BY_NAME)
        elif description := shorten(value):
            result[key] = description
    return result


def _references(schema: Any) -> Iterator[str]:
    if isinstance(schema, dict):
        if isinstance(schema.get("$ref"), str):
            yield schema["$ref"]
        schema = list(schema.values())
    for item in schema if isinstance(schema, list) else ():
        yield from _references(item)
