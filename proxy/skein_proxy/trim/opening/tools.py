"""Shortening the tools, when they crowd the conversation out of the window.

`STAGES` gives the order. Every tool stays listed, in its place, because a server's grammar turns a
call to an unlisted name into a listed one. A change to the list costs the whole prompt cache, so
only a stub changes once it is in use. Any other tool's description returns in a result instead.
"""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from skein_proxy.calls.reading import is_core_tool
from skein_proxy.trim import markers
from skein_proxy.trim.opening.descriptions import cut_after, first_paragraph, first_sentence

_VALUES = ("enum", "const", "default", "examples")  # these hold data, not schemas
_DEFINITIONS = ("$defs", "definitions")
# These map names to schemas, so a key such as "description" in them is not a keyword.
_BY_NAME = ("properties", "patternProperties", *_DEFINITIONS)


class Tool(Struct, frozen=True):
    name: str
    description: Any  # a string, or None if the client sent none or something else
    parameters: Any  # a JSON schema, or whatever the client sent in its place
    group: str = ""  # the MCP server that it is from; empty for the agent's own

    @property
    def is_core(self) -> bool:
        """Whether this is one of the agent's own tools to read, search, edit or run commands."""
        names = self.parameters.get("properties") if isinstance(self.parameters, dict) else None
        return not self.group and is_core_tool(self.name, names if isinstance(names, dict) else ())

    @property
    def is_stub(self) -> bool:
        return (self.description or "").endswith(markers.STUB)

    @property
    def can_be_stub(self) -> bool:
        """Whether this is an MCP tool with required arguments, and so may be sent as a stub.

        A stub has no parameters, so the model calls it with no arguments. Such a call would really
        run a tool that requires none.
        """
        needs_arguments = isinstance(self.parameters, dict) and self.parameters.get("required")
        return bool(self.group and needs_arguments)


class Stage(Struct, frozen=True):
    over: float  # it applies while the opening takes over this share of the ceiling
    applies_to: Callable[[Tool], bool]
    slim: Callable[[Tool], Tool]


def left_out(whole: Tool, short: Tool) -> str:
    """Return the descriptions that `short` lacks, of the tool and of its parameters."""
    kept, whole = set(_descriptions(short.parameters)), _without_waste(whole)
    lines = [
        f"{name}: {text}"
        for name, text in _descriptions(whole.parameters)
        if (name, text) not in kept
    ]
    about = [whole.description.strip()] if whole.description != short.description else []
    return "\n".join([*about, *lines])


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
    shorten = partial(cut_after, start_of, keeps_choices=not tool.group)
    description = shorten(tool.description) if isinstance(tool.description, str) else None
    return replace(tool, description=description, parameters=_described(tool.parameters, shorten))


def _undescribed(tool: Tool) -> Tool:
    shorten = partial(cut_after, lambda text: "", keeps_choices=False)
    return replace(tool, parameters=_described(tool.parameters, shorten))


def _stub(tool: Tool) -> Tool:
    about = first_sentence(tool.description or "")
    about += "." if about[-1:].isalnum() else ""
    no_parameters = {"type": "object", "properties": {}}
    return replace(tool, description=f"{about} {markers.STUB}".lstrip(), parameters=no_parameters)


def _is_extra(tool: Tool) -> bool:
    return not tool.is_core


# The agent's lists of skills and sub-agents are shortened with this stage.
LISTS = Stage(1 / 4, _is_extra, partial(_shortened, first_paragraph))
# At this stage a tool that is in use becomes whole again, and not a stub.
STUBS = Stage(2 / 3, lambda tool: tool.can_be_stub, _stub)
STAGES: Sequence[Stage] = (
    Stage(1 / 4, lambda tool: True, _without_waste),
    LISTS,
    Stage(1 / 4, _is_extra, partial(_shortened, first_sentence)),
    Stage(1 / 2, lambda tool: bool(tool.group), _undescribed),
    STUBS,
    Stage(3 / 4, lambda tool: not tool.is_stub, partial(_shortened, first_paragraph)),
    Stage(3 / 4, lambda tool: not tool.is_stub, partial(_shortened, first_sentence)),
)


def after(stage: Stage, tool: Tool, whole: Tool, is_in_use: bool) -> Tool:
    """Return a tool as it is after one more stage. `whole` is as the client sent it."""
    if not stage.applies_to(tool):
        return tool
    return _without_waste(whole) if stage is STUBS and is_in_use else stage.slim(tool)


def _descriptions(schema: Any, name: str = "") -> Iterator[tuple[str, str]]:
    """Yield each description in a schema, with the name of the parameter that it is under."""
    for key, value in schema.items() if isinstance(schema, dict) else ():
        if key == "description" and isinstance(value, str):
            yield name, value
        elif key in _BY_NAME and isinstance(value, dict):
            yield from (each for pair in value.items() for each in _descriptions(*pair[::-1]))
        elif key not in _VALUES:
            inner = value if isinstance(value, list) else [value]
            yield from (each for item in inner for each in _descriptions(item, name))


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
