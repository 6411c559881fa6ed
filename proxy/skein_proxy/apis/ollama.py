"""Ollama's own chat API. Its calls need no ids, and its streams are lines of JSON."""

import re
from collections.abc import Iterator, Sequence

import msgspec

from skein_proxy.apis.base import (
    ConversationApi,
    Json,
    StreamState,
    Unreadable,
    an_object,
    call_pieces,
    objects,
    reasoning_field,
    role_of,
)
from skein_proxy.apis.framing import Change, Framing, parse_object
from skein_proxy.trim.conversation import Kind, Message, Path, Piece, Role


class JsonLines(Framing):
    content_type = "application/x-ndjson"
    ends = (b"\n",)
    mark = b"\n"
    error = re.compile(rb'^\{\s*"error"', re.MULTILINE)

    def split(self, events: bytes) -> list[bytes]:
        return events.splitlines(keepends=True)

    def payload(self, event: bytes) -> bytes:
        return event.strip()

    def rewritten(self, events: bytes, change: Change) -> bytes:
        changed = ((line, change(parse_object(line))) for line in self.split(events))
        return b"".join(line if new is None else _line(new) for line, new in changed)

    def comment(self, name: str, text: str) -> bytes:
        return b""

    def with_note(self, last_events: bytes, name: str, text: str) -> bytes:
        field = {name.lower().replace("-", "_"): text}
        return self.rewritten(last_events, lambda each: each | field if each.get("done") else None)


class OllamaChat(ConversationApi):
    name = "ollama"
    paths = ("/api/chat",)
    framing = JsonLines()
    streams_by_default = takes_options = True
    last_event = re.compile(rb'"done": ?true(?!.*"done": ?false)')  # not one in a call's arguments
    usage_mark = b'"done_reason"'
    prompt_usage = ("prompt_eval_count",)
    reply_usage = "eval_count"
    media_types = ()

    def usages_in(self, reply: Json) -> Iterator[Json]:
        yield reply

    def stopped_at_length(self, reply: Json) -> bool:
        return reply.get("done_reason") == "length"

    def error_body(self, error: Json) -> bytes:
        """Return an error body whose `error` is a string, as clients expect.

        The error's other fields go beside it.
        """
        others = {name: value for name, value in error.items() if name != "message"}
        return msgspec.json.encode({"error": error.get("message")} | others)

    def error_event(self, error: Json, status: int, client: str) -> bytes:
        return self.error_body(error | {"status": status}) + b"\n"

    def empty_event(self, stage: StreamState, model: str, reply_id: str) -> bytes:
        message = {"role": "assistant", "content": ""}
        return _line(
            {
                "model": model,
                "created_at": "1970-01-01T00:00:00Z",
                "message": message,
                "done": False,
            }
        )

    def with_cap(self, request: Json, cap: int) -> Json:
        return {"options": parse_object(bytes(request.get("options", b""))) | {"num_predict": cap}}

    def read(self, messages: Sequence[Json]) -> Iterator[Message]:
        return map(self._read, messages)

    def _read(self, message: Json) -> Message:
        role, images = role_of(message), message.get("images") or []
        if not (isinstance(message.get("content"), str | None) and isinstance(images, list)):
            raise Unreadable
        answers = [str(message.get("tool_call_id") or "")] if role is Role.TOOL else []
        call = answers[0] if answers else None
        # Images come first, as in the prompt. So a note for one follows any edit of the text.
        pieces = [Piece(Kind.MEDIA, "", ("images", n), call=call) for n in range(len(images))]
        pieces += reasoning_field(message, "thinking")
        pieces += self.read_message(role, message.get("content"), call)
        calls = []
        for number, each in enumerate(objects(message.get("tool_calls") or [])):
            calls.append(str(each.get("id") or ""))
            path = ("tool_calls", number, "function")
            pieces += call_pieces(an_object(each.get("function")), path, calls[-1], "arguments")
        return Message(role, pieces, calls=calls, answers=answers)

    def media_at(self, message: Json, path: Path) -> str:
        return "image"

    def replace_media(self, message: Json, path: Path, text: str) -> None:
        del message["images"][path[-1]]
        message["content"] = "\n".join(filter(None, [message.get("content"), text]))

    def as_chat(self, messages: Sequence[Json]) -> Iterator[Json]:
        for message in messages:
            named = {"reasoning_content": "thinking", "name": "tool_name"}
            same = {name: name for name in ("role", "content", "tool_calls", "tool_call_id")}
            chat = {ours: message[its] for ours, its in (same | named).items() if its in message}
            yield chat | {"role": message["role"].lower()}

    def tools_as_chat(self, tools: Sequence[Json]) -> list[Json]:
        return list(tools)


def _line(event: Json) -> bytes:
    return msgspec.json.encode(event) + b"\n"
