"""Where the window goes: the parts of one prompt, and what in its opening could be turned off."""

from collections import Counter
from collections.abc import Mapping, Sequence
from itertools import takewhile

from msgspec import Struct

from skein_proxy.calls.record import Author
from skein_proxy.status.planned import Planned
from skein_proxy.status.steps import BY_WHAT_IS_HELD, Part, part_of
from skein_proxy.trim.conversation import Conversation, Kind, Role
from skein_proxy.trim.history.steps import Voice
from skein_proxy.trim.report import ToolGroup
from skein_proxy.trim.size import json_bytes

OPENING = (Part.SYSTEM, Part.TOOLS, Part.NOTES)

_GROUPS_KEPT = 8
_TOOLS_NAMED = 3
_LONGEST_NAME = 64
_BY_AUTHOR = {Author.AGENT: Part.NOTES, Author.SKILL: Part.ORDERS}


class Group(Struct, frozen=True):
    """The agent's own tools, or those of one MCP server."""

    size: ToolGroup
    is_called: bool


class Usage(Struct, frozen=True):
    """A prompt's tokens by our own count. It holds no text but the names of tools."""

    parts: Mapping[Part, int]
    groups: Sequence[Group]  # largest first
    unused: Sequence[str]  # the largest of the agent's own tools that were never called
    unused_tokens: int  # in all such tools

    @classmethod
    def of(cls, prompt: Planned) -> "Usage":
        called = {call.name for turn in prompt.trim.turns for call in turn.calls}
        tools = prompt.tools.tools
        used = {tool.group for tool in tools if tool.name in called}
        sizes = prompt.tools.largest_groups(prompt.costs.template.base)[:_GROUPS_KEPT]
        groups = [
            Group(ToolGroup(each.name[:_LONGEST_NAME], each.tools, each.tokens), each.name in used)
            for each in sizes
        ]
        unused = [tool for tool in tools if not (tool.group or tool.is_core or tool.name in called)]
        largest = sorted(unused, key=json_bytes, reverse=True)[:_TOOLS_NAMED]
        share = sum(map(json_bytes, unused)) / max(sum(map(json_bytes, tools)), 1)
        names = [tool.name[:_LONGEST_NAME] for tool in largest]
        return cls(_parts(prompt), groups, names, int(prompt.costs.template.base * share))

    @property
    def tokens(self) -> int:
        return sum(self.parts.values())


class Bar(Struct, frozen=True):
    """A prompt's parts, scaled to the server's count. With a window, they add up to that."""

    usage: Usage
    scale: float
    parts: Mapping[Part, int]

    @classmethod
    def of(cls, usage: Usage, tokens: int, limits: tuple[int, int] | None) -> "Bar":
        scale = tokens / max(usage.tokens, 1)
        parts = {part: round(usage.parts.get(part, 0) * scale) for part in Part}
        parts[max(parts, key=parts.__getitem__)] += tokens - sum(parts.values())
        if limits:
            window, ceiling = limits
            parts[Part.FREE] = max(ceiling - tokens, 0)
            parts[Part.REPLY] = max(window - tokens - parts[Part.FREE], 0)
        return cls(usage, scale, {part: size for part, size in parts.items() if size > 0})

    @property
    def opening(self) -> int:
        return sum(self.parts.get(part, 0) for part in OPENING)

    @property
    def total(self) -> int:
        return sum(self.parts.values())


def _parts(prompt: Planned) -> Counter[Part]:
    costs, trim, whole = prompt.costs, prompt.trim, prompt.conversation
    # System messages that follow the task are the agent's notes, though they are never cut.
    first = list(takewhile(lambda message: message.role is Role.SYSTEM, whole.messages))
    system, fixed = costs.of_fixed(Conversation(first, whole.system)), costs.of_fixed(whole)
    parts = Counter({Part.SYSTEM: system.tokens, Part.NOTES: fixed.tokens - system.tokens})
    if prompt.tools.tools:
        parts.update({Part.SYSTEM: -costs.template.base, Part.TOOLS: costs.template.base})
    for shown in trim.shown:
        others = Counter[Part]()
        for trace in shown.traces:
            others[BY_WHAT_IS_HELD[trace.held][0]] += trace.tokens
        for item in shown.turn.items if shown.turn.voice is Voice.REQUEST else ():
            if item.kind is Kind.TEXT and item.author in _BY_AUTHOR:
                size = (shown.edits.get(item.place) or item).size
                others[_BY_AUTHOR[item.author]] += min(size.tokens, item.size.tokens)
        parts.update(others)
        parts[part_of(shown, trim)] += max(shown.size.tokens - others.total(), 0)
    return parts
