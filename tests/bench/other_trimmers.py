"""The trimmers that ours is set beside. Each takes one run, and gives a function for its turns.

The two packages are imported only when they are asked for, since the project does not need them.
"""

import json


def sliding_cut(run, tokens, ceiling):
    """Keeps the opening, and drops just enough of the oldest steps on every turn."""

    def trimmer(messages):
        sizes = tokens.of_messages(messages)
        starts = [n for n, message in enumerate(messages) if message["role"] == "assistant"]
        if not starts:
            return messages
        room = ceiling - sum(sizes[: starts[0]])
        first = next((start for start in starts if sum(sizes[start:]) <= room), starts[-1])
        return messages[: starts[0]] + messages[first:]

    return trimmer


def cliff_compaction(run, tokens, ceiling):
    """With its defaults. It compacts when a prompt is refused, as it does behind its own proxy."""
    from cliffcompaction.config import Config
    from cliffcompaction.dialects import detect
    from cliffcompaction.engine import Engine

    engine, dialect = Engine(Config(threshold_tokens=ceiling)), detect("/chat/completions")

    def trimmer(messages):
        request = engine.prepare({"messages": messages}, dialect)
        while sum(tokens.of_messages(request.substituted)) > ceiling and engine.reactive(request):
            pass
        return request.substituted

    return trimmer


def clear_tool_uses(run, tokens, ceiling):
    """LangChain's edit with its defaults, triggered at the ceiling by the real count."""
    from langchain.agents.middleware import ClearToolUsesEdit
    from langchain_core.messages import convert_to_messages

    edit = ClearToolUsesEdit(trigger=ceiling)
    converted = convert_to_messages(json.loads(json.dumps(run["messages"])))

    def trimmer(messages):
        edited = converted[: len(messages)]
        edit.apply(edited, count_tokens=lambda _: sum(tokens.of_messages(messages)))
        return [
            {**message, "content": theirs.content} if message["role"] == "tool" else message
            for message, theirs in zip(messages, edited, strict=True)
        ]

    return trimmer


OTHERS = {"sliding": sliding_cut, "cliff": cliff_compaction, "langchain": clear_tool_uses}
