"""What every API provides. The defaults are OpenAI's shapes."""

import re
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from typing import Any

import msgspec

from skein_proxy.trim.conversation import Kind, Message, Path, Piece, Role

Json = dict[str, Any]

ROLES = {
    "system": Role.SYSTEM,
    "developer": Role.SYSTEM,
    "user": Role.USER,
    "assistant": Role.ASSISTANT,
    "tool": Role.TOOL,
    "function": Role.TOOL,
}


class Unreadable(Exception):
    """Not a conversation that we can edit safely, so the backend gets it as it is."""


class Api:
    """A generation route, as far as its replies and errors go."""

    name: str
    paths: Sequence[str]
    last_event = re.compile(rb"^data: ?\[DONE\]", re.MULTILINE)
    # The usage fields that add up to the prompt, and to the reply.
    prompt_usage: tuple[str, ...] = ("prompt_tokens",)
    reply_usage = "completion_tokens"

    def stopped_at_length(self, reply: Json) -> bool:
        """Whether a reply, or one of its events, says that it ran out of tokens."""
        match reply:
            case {"choices": [{"finish_reason": "length"}, *_]}:
                return True
        return False

    def error_body(self, error: Json) -> bytes:
        return msgspec.json.encode({"error": error})

    def error_event(self, error: Json) -> bytes:
        return b"data: %b\n\n" % self.error_body(error)


class ConversationApi(Api, ABC):
    """An API whose prompt is a conversation, and so can be trimmed."""

    messages_field = "messages"
    system_field: str | None = None
    takes_string = False  # in place of the list, as one user message
    text_type = "text"
    text_types: Sequence[str] = ("text",)
    image_types: Sequence[str]

    @abstractmethod
    def read(self, messages: Sequence[Json]) -> Iterator[Message]:
        """One `Message` for each, without guard sizes. Raises `Unreadable`."""

    @abstractmethod
    def as_chat(self, messages: Sequence[Json]) -> Iterator[Json]:
        """What a server hands to its chat template, less the images."""

    @abstractmethod
    def tools_as_chat(self, tools: Sequence[Json]) -> list[Json]: ...

    def read_content(self, content: object, path: Path, kind: Kind) -> Iterator[Piece]:
        """A string or a list of parts. Parts of unknown type are no pieces, so are never edited."""
        if isinstance(content, str):
            yield Piece(kind, content, path)
        elif content is not None:
            for number, part in enumerate(objects(content)):
                yield from self.read_part(part, (*path, number), kind)

    def read_part(self, part: Json, path: Path, kind: Kind) -> Iterator[Piece]:
        if part.get("type") in self.text_types:
            yield Piece(kind, string(part.get("text")), (*path, "text"))
        elif part.get("type") in self.image_types:
            yield Piece(Kind.IMAGE, "", path)

    def text_parts(self, content: object) -> str | list[Json]:
        """Content in chat form, with nothing but its text."""
        if isinstance(content, str):
            return content
        parts = objects(content or [])
        return [
            {"type": "text", "text": part["text"]}
            for part in parts
            if part.get("type") in self.text_types
        ]


def positive_int(value: object) -> int | None:
    return value if type(value) is int and 0 < value < 1 << 40 else None


def string(value: object) -> str:
    if not isinstance(value, str):
        raise Unreadable
    return value


def an_object(value: object) -> Json:
    if not isinstance(value, dict):
        raise Unreadable
    return value


def objects(value: object) -> list[Json]:
    if not isinstance(value, list):
        raise Unreadable
    return [an_object(item) for item in value]


def role_of(message: Json) -> Role:
    if (role := ROLES.get(string(message.get("role")))) is None:
        raise Unreadable
    return role


def arguments_piece(arguments: object, path: Path) -> Piece:
    """Servers parse the arguments, and templates write them anew: spaced, with no `\\u` escapes."""
    try:
        value = msgspec.json.decode(arguments) if isinstance(arguments, str) else arguments
    except ValueError:
        return Piece(
            Kind.ARGUMENTS, string(arguments), path
        )  # the backend will say what it makes of them
    return Piece(
        Kind.ARGUMENTS, msgspec.json.format(msgspec.json.encode(value), indent=0).decode(), path
    )


def chat_call(call_id: object, name: object, arguments: str) -> Json:
    return {"id": call_id, "type": "function", "function": {"name": name, "arguments": arguments}}
