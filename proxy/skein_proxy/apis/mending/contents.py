"""Adding to a message's content, which is a string or a list of parts.

Added text goes into the last text part, never into a part of its own. Servers join parts in
different ways, Ollama makes a message of each, and clients switch between the two forms from one
turn to the next.
"""

from collections.abc import Sequence
from itertools import groupby

from skein_proxy.apis.base import ConversationApi, Json, objects, string

Addition = str | Json  # a text, or a part of another type

_BETWEEN = "\n\n"


def additions_in(api: ConversationApi, message: Json) -> list[Addition]:
    """Return a message's texts and other parts, in order. Raises `Unreadable`."""
    content = message.get("content") or []
    if isinstance(content, str):
        return [content]
    return [string(part.get("text")) if _is_text(api, part) else part for part in objects(content)]


def tagged(tag: str, additions: Sequence[Addition]) -> list[Addition]:
    """Return the texts as one, inside the tag, and then any other parts."""
    text = _BETWEEN.join(each for each in additions if isinstance(each, str))
    return [tag.format(text), *(each for each in additions if not isinstance(each, str))]


def extended(api: ConversationApi, content: object, additions: Sequence[Addition]) -> object:
    """Return the content with the additions at its end. Raises `Unreadable`."""
    was_text = isinstance(content, str | None)
    parts = [] if was_text else objects(content)
    start: list[Addition] = [content] if isinstance(content, str) else []
    for is_text, group in groupby([*start, *additions], lambda each: isinstance(each, str)):
        run = list(group)
        if not is_text:
            parts += objects(run)
            continue
        goes_on = parts and _is_text(api, parts[-1])
        last = parts.pop() if goes_on else {"type": api.text_type, "text": ""}
        texts = map(string, [last.get("text"), *run])
        if text := _BETWEEN.join(filter(None, texts)):
            parts.append(last | {"text": text})
    if was_text and all(_is_text(api, part) for part in parts):
        return "".join(part["text"] for part in parts)
    return parts


def _is_text(api: ConversationApi, part: Json) -> bool:
    return part.get("type") in api.text_types
