"""What takes the room in a large opening, and what to turn off, in words for the page."""

from collections.abc import Iterator

from skein_proxy.status.steps import Part
from skein_proxy.status.usage import Bar, Group

_LARGE = 1 / 5  # of the window
_WORTH_NAMING = 1 / 10  # of the opening
_PARTS_NAMED = 4


def summary(bar: Bar, is_local: bool) -> str:
    """Name the biggest parts of a large opening. Only local peers see the names of tools."""
    if Part.REPLY not in bar.parts or bar.opening < bar.total * _LARGE:
        return ""
    groups = bar.usage.groups
    sizes = [(round(each.size.tokens * bar.scale), _name(each, is_local)) for each in groups]
    sizes.append((bar.parts.get(Part.SYSTEM, 0), "the system prompt"))
    sizes.append((bar.parts.get(Part.NOTES, 0), "the agent's notes"))
    named = [
        f"{name} ({tokens:,})"
        for tokens, name in sorted(sizes, reverse=True)[:_PARTS_NAMED]
        if tokens >= bar.opening * _WORTH_NAMING / 2
    ]
    return (
        f"Before any work, every prompt spends about {bar.opening:,} tokens, or "
        f"{bar.opening / bar.total:.0%} of the window. Most go to {_listed(named)}."
    )


def remedies(bar: Bar, is_local: bool) -> Iterator[str]:
    least = bar.opening * _WORTH_NAMING
    large = (each for each in bar.usage.groups if each.size.tokens * bar.scale >= least)
    servers = [each for each in large if each.size.name]
    for server in servers:
        name, tokens = _name(server, is_local), round(server.size.tokens * bar.scale)
        if server.is_called:
            yield f"Turn off those that you do not need among {name} (up to {tokens:,})."
        else:
            yield f"Turn off {name} in the agent's settings ({tokens:,}). None has been called."
    if (tokens := round(bar.usage.unused_tokens * bar.scale)) >= least:
        such_as = f", such as {_listed(list(bar.usage.unused))}" if is_local else ""
        yield f"Turn off the agent's own tools that it has not called{such_as} ({tokens:,})."
    if (tokens := bar.parts.get(Part.NOTES, 0)) >= least:
        yield f"Shorten AGENTS.md or CLAUDE.md, and turn off unused skills (up to {tokens:,})."
    yield "Give the model a larger context window."


def _name(group: Group, is_local: bool) -> str:
    size = group.size
    tools = f"{size.tools} tool{'s' * (size.tools != 1)}"
    if not size.name:
        return f"the agent's own {tools}"
    return f"the {tools} of {f'the MCP server {size.name}' if is_local else 'an MCP server'}"


def _listed(names: list[str]) -> str:
    return " and ".join(filter(None, [", ".join(names[:-1]), *names[-1:]]))
