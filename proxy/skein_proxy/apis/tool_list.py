"""A request's tools, and the slimmer lists that can be sent in their place."""

from collections import Counter
from collections.abc import Sequence, Set
from functools import cached_property

import msgspec
from msgspec import Raw
from xxhash import xxh3_64_intdigest as digest

from skein_proxy.apis.base import ConversationApi, Json, objects
from skein_proxy.trim.opening.tool_use import ToolUse, Use, groups_of
from skein_proxy.trim.opening.tools import STUBS, Stage, Tool, after, left_out
from skein_proxy.trim.report import ToolGroup
from skein_proxy.trim.size import json_bytes

# The option for tools that have no chat form. Some servers ignore them, and some show them.
OTHER_TOOLS = "other_tools"


class ToolList:
    """One list of tools. A conversation keeps it between turns, to parse and slim it only once.

    `tools` is the parsed form of `text`, if the caller has it already. Raises `Unreadable`.
    """

    def __init__(self, api: ConversationApi, text: bytes, tools: Sequence[Tool] = ()) -> None:
        self._api = api
        self.text = text
        self.digest = digest(text)
        listed = self._listed()
        self.tools = tools or self._read(listed)
        self.options: Json = {}  # what a chat template is given
        as_chat = api.tools_as_chat(listed)
        if len(as_chat) < len(listed):
            others = [tool for tool in listed if not api.tools_as_chat([tool])]
            self.options[OTHER_TOOLS] = Raw(msgspec.json.encode(others))
        if as_chat:
            self.options["tools"] = Raw(msgspec.json.encode(as_chat))
        self._last_slimmed: tuple[object, ToolList] | None = None

    @cached_property
    def use(self) -> ToolUse:
        return ToolUse(self.tools)

    @cached_property
    def names(self) -> frozenset[str]:
        return frozenset(tool.name for tool in self.tools)

    def slimmed(self, stage: Stage, whole: "ToolList", use: Use) -> "ToolList":
        """Return the list after one more stage. `whole` is the list as the client sent it."""
        terms, last = (stage, use.forced, use.names if stage is STUBS else None), self._last_slimmed
        if not last or last[0] != terms:
            tools = [
                tool
                if tool.name == use.forced
                else after(stage, tool, sent, tool.name in use.names)
                for tool, sent in zip(self.tools, whole.tools, strict=True)
            ]
            last = self._last_slimmed = terms, ToolList(self._api, self._written(tools), tools)
        return last[1]

    def definitions(self, whole: "ToolList", names: Set[str]) -> dict[str, str]:
        """Return what this list leaves out of each of the named tools, if anything."""
        pairs = zip(whole.tools, self.tools, strict=True)
        texts = {sent.name: left_out(sent, tool) for sent, tool in pairs if sent.name in names}
        return {name: text for name, text in texts.items() if text}

    def largest_groups(self, tokens: int) -> list[ToolGroup]:
        """Return the groups of tools, largest first, sharing `tokens` among them by bytes."""
        sizes, counts = Counter[str](), Counter(tool.group for tool in self.tools)
        for tool in self.tools:
            sizes[tool.group] += json_bytes(tool)
        return [
            ToolGroup(group, counts[group], tokens * size // sizes.total())
            for group, size in sizes.most_common()
        ]

    def _listed(self) -> list[Json]:
        return objects(msgspec.json.decode(self.text or b"null") or [])

    def _read(self, listed: Sequence[Json]) -> list[Tool]:
        found = list(self._api.functions_in(listed))
        groups = groups_of([str(each.get("name")) for _, each in found])
        return [
            Tool(
                str(each.get("name")),
                each["description"] if isinstance(each.get("description"), str) else None,
                each.get(self._api.schema_field),
                namespace or group,
            )
            for (namespace, each), group in zip(found, groups, strict=True)
        ]

    def _written(self, tools: Sequence[Tool]) -> bytes:
        if tools == self.tools:
            return self.text
        listed = self._listed()
        for (_, function), tool in zip(self._api.functions_in(listed), tools, strict=True):
            fields = {"description": tool.description, self._api.schema_field: tool.parameters}
            function |= {name: value for name, value in fields.items() if value is not None}
        return msgspec.json.encode(listed)
