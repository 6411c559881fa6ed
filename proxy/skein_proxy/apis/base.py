"""What every API provides. The defaults are OpenAI's shapes."""

import re
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from enum import Enum, auto
from functools import reduce
from operator import getitem
from typing import Any

import msgspec
from msgspec.structs import replace

from skein_proxy.apis.framing import Framing, ServerSentEvents
from skein_proxy.apis.framing import Json as Json
from skein_proxy.apis.limits import has_too_many_values
from skein_proxy.trim.conversation import Kind, Message, Path, Piece, Role
from skein_proxy.trim.size import json_bytes

CAP_FIELDS = ("max_output_tokens", "n_predict", "max_completion_tokens", "max_tokens")
ROLES = {
    "system": Role.SYSTEM,
    "developer": Role.SYSTEM,
    "user": Role.USER,
    "assistant": Role.ASSISTANT,
}

_THINK = re.compile(r"\s*<think>.*?</think>\s*", re.DOTALL)
# Bytes of base64 for each token, for media that no tokenizer route counts. They guess low on
# tokens.
_BYTES_PER_TOKEN = {"audio": 1700, "file": 200, "document": 200}


class Unreadable(Exception):
    """Not a conversation that we can edit safely, so the backend gets it as it is."""


class StreamState(Enum):
    """How far a stream has got."""

    NEW = auto()  # it has had no event
    WAITING = auto()  # it has had only the proxy's empty events
    ANSWERING = auto()


class Api:
    """A generation route, as far as its replies and errors go."""

    name: str
    paths: Sequence[str]
    framing: Framing = ServerSentEvents()
    streams_by_default = False
    takes_options = False  # a request has `options`, which may change how the model is loaded
    last_event = re.compile(rb"^data: ?\[DONE\]", re.MULTILINE)
    # Some servers leave out the last event. If they close properly after this, the reply is whole.
    finish = re.compile(rb'"finish_reason": ?"\w')
    usage_mark = b'"usage"'  # occurs in any event that has counts
    # The usage fields that add up to the prompt, and to the reply.
    prompt_usage: tuple[str, ...] = ("prompt_tokens",)
    reply_usage = "completion_tokens"
    may_be_stored = False  # a later request may refer to a reply by its id
    may_hide_cut = False  # some servers call a reply complete though it ran out of tokens
    id_prefix = ""  # of a reply's id
    # These find the model's reasoning, and its text or tool calls, in a reply or in its events.
    thought = re.compile(rb'"reasoning(?:_content)?": ?"[^"]')
    answer = re.compile(rb'"content": ?"[^"]|"tool_calls": ?\[\s*\{')

    def usages_in(self, reply: Json) -> Iterator[Json]:
        """Yield a reply's usage objects. Some events wrap the reply in `message` or `response`."""
        for holder in (reply, reply.get("message"), reply.get("response")):
            if isinstance(holder, dict) and isinstance(holder.get("usage"), dict):
                yield holder["usage"]

    def as_cut_off(self, reply: Json, client: str) -> Json | None:
        """Return a reply, or its last event, marked as cut off; None if it needs no mark.

        `client` is the start of the client's User-Agent.
        """
        return None

    def stopped_at_length(self, reply: Json) -> bool:
        """Whether a reply, or one of its events, says that it ran out of tokens."""
        match reply:
            case {"choices": [{"finish_reason": "length"}, *_]}:
                return True
        return False

    def error_body(self, error: Json) -> bytes:
        return msgspec.json.encode({"error": error})

    def error_event(self, error: Json, status: int, client: str) -> bytes:
        """Return an error event for a stream that has begun.

        Its form makes clients retry or compact as they would on an HTTP error with this `status`.
        """
        return b"data: %b\n\n" % self.error_body(error)

    def empty_event(self, stage: StreamState, model: str, reply_id: str) -> bytes:
        """Return an event that adds nothing to the reply, to keep a silent stream alive.

        The default is a comment. Some clients ignore comments and give up, so APIs override it.
        """
        return self.empty_comment()

    def empty_comment(self) -> bytes:
        return self.framing.comment("skein-proxy", "waiting")

    def as_continuing(self, event: Json, reply_id: str) -> Json | None:
        """Return a server's event, changed to follow our empty events; None if it can stay."""
        return None


class ConversationApi(Api, ABC):
    """An API whose prompt is a conversation, and so can be trimmed."""

    messages_field = "messages"
    system_field: str | None = None
    schema_field = "parameters"  # of a function
    text_type = "text"
    text_types: Sequence[str] = ("text",)
    media_types: Sequence[str]
    joins_assistant_items = False  # a server makes one turn of neighbouring assistant messages

    @abstractmethod
    def read(self, messages: Sequence[Json]) -> Iterator[Message]:
        """Yield a `Message` for each message, without guard sizes. Raises `Unreadable`."""

    @abstractmethod
    def as_chat(self, messages: Sequence[Json]) -> Iterator[Json]:
        """Yield the messages as a server hands them to its chat template, without images."""

    @abstractmethod
    def tools_as_chat(self, tools: Sequence[Json]) -> list[Json]: ...

    def with_cap(self, request: Json, cap: int) -> Json:
        """Return the fields to replace in a request so that it has this output cap."""
        return {name: cap for name in CAP_FIELDS if name in request}

    def functions_in(self, tools: Sequence[Json]) -> Iterator[tuple[str, Json]]:
        """Yield each function's definition, after the MCP server that its namespace names."""
        return (("", tool["function"]) for tool in tools if isinstance(tool.get("function"), dict))

    def media_at(self, message: Json, path: Path) -> str:
        """The kind of a media part, such as "image" or "audio"."""
        return _kind_of_media(value_at(message, path)["type"])

    def replace_media(self, message: Json, path: Path, text: str) -> None:
        old = value_at(message, path)
        kept = {"cache_control": old["cache_control"]} if "cache_control" in old else {}
        value_at(message, path[:-1])[path[-1]] = {"type": self.text_type, "text": text, **kept}

    def only(self, message: Json, role: Role) -> Json:
        """Return a message of tool results and user text with only the parts of one role."""
        return message

    def new_message(self, role: str, text: str) -> Json:
        return {"role": role, "content": text}

    def end_of_result(self, message: Json) -> tuple[Json, str]:
        """Return the object and the field that hold the content of a message's last tool result."""
        return message, "content"

    def read_content(
        self, content: object, path: Path, kind: Kind, call: str | None = None
    ) -> Iterator[Piece]:
        """Yield the pieces of a string or a list of parts.

        A part of unknown type gives no piece, and so is never edited.
        """
        if isinstance(content, str):
            yield Piece(kind, content, path, call=call)
        elif content is not None:
            for number, part in enumerate(objects(content)):
                yield from self.read_part(part, (*path, number), kind, call)

    def read_part(
        self, part: Json, path: Path, kind: Kind, call: str | None = None
    ) -> Iterator[Piece]:
        match part:
            case {"type": name} if name in self.text_types:
                yield Piece(kind, string(part.get("text")), (*path, "text"), call=call)
            case {"type": "document", "source": {"type": "text", "data": str(text)}}:
                yield Piece(kind, text, (*path, "source", "data"), call=call)
            case {"type": "document", "source": {"type": "content", "content": content}}:
                yield from self.read_content(content, (*path, "source", "content"), kind, call)
            case {"type": str(name)} if name in self.media_types:
                rate = _BYTES_PER_TOKEN.get(_kind_of_media(name))
                tokens = json_bytes(part) // rate if rate else 0
                yield Piece(Kind.MEDIA, "", path, call=call, least_tokens=tokens)

    def read_message(self, role: Role, content: object, call: str | None = None) -> list[Piece]:
        """The pieces of a message's `content`."""
        kind = Kind.RESULT if role is Role.TOOL else Kind.TEXT
        pieces = list(self.read_content(content, ("content",), kind, call))
        return with_think(pieces) if role is Role.ASSISTANT else pieces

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


def texts_in(message: Json) -> list[str]:
    """Return the texts in the content of a message that is in chat form."""
    content = message.get("content") or ""
    return [part["text"] for part in content] if isinstance(content, list) else [str(content)]


def _kind_of_media(part_type: str) -> str:
    return part_type.removeprefix("input_").removesuffix("_url")


def value_at(value: Any, path: Path) -> Any:
    return reduce(getitem, path, value)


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
    return ROLES.get(string(message.get("role")).lower(), Role.TOOL)


def with_think(pieces: list[Piece]) -> list[Piece]:
    """A reply's pieces, with <think> text at their start as a piece of its own."""
    think = _THINK.match(pieces[0].text) if pieces and pieces[0].kind is Kind.TEXT else None
    if think is None:
        return pieces
    path, rest = pieces[0].path, pieces[0].text[think.end() :]
    return [Piece(Kind.THINK, think[0], path), Piece(Kind.TEXT, rest, path), *pieces[1:]]


def reasoning_pieces(*copies: Iterable[Piece]) -> list[Piece]:
    """Return the pieces for reasoning that a client may have sent in several fields.

    A server reads only one copy, so the others have no text to count. They are still pieces, so
    that all copies are removed together.
    """
    found = [pieces for pieces in map(list, copies) if any(piece.text for piece in pieces)]
    others = (replace(piece, text="") for pieces in found[1:] for piece in pieces)
    return [*found[0], *others] if found else []


def reasoning_field(message: Json, name: str) -> list[Piece]:
    text = message.get(name)
    return [Piece(Kind.REASONING, text, (name,))] if isinstance(text, str) else []


def call_pieces(
    holder: Json, path: Path, call: str, field: str, free_text: bool = False
) -> list[Piece]:
    """Return the pieces of the tool call in `holder`: its name, and its input from `field`."""
    pieces = [Piece(Kind.NAME, string(holder.get("name")), (*path, "name"), call=call)]
    if field in holder:
        kind = Kind.INPUT if free_text else Kind.ARGUMENTS
        text = string(holder[field]) if free_text else _as_rendered(holder[field])
        pieces.append(Piece(kind, text, (*path, field), call=call))
    return pieces


def _as_rendered(arguments: object) -> str:
    """Return a tool call's arguments as the model will read them.

    Servers parse the arguments, and templates write them anew: spaced, with no `\\u` escapes.
    """
    if isinstance(arguments, str) and has_too_many_values(arguments.encode()):
        raise Unreadable
    try:
        value = msgspec.json.decode(arguments) if isinstance(arguments, str) else arguments
    except ValueError:
        return string(arguments)  # the backend will say what it makes of them
    return msgspec.json.format(msgspec.json.encode(value), indent=0).decode()


def chat_call(call_id: object, name: object, arguments: str) -> Json:
    return {"id": call_id, "type": "function", "function": {"name": name, "arguments": arguments}}
