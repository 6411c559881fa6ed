"""OpenAI chat completions."""

from collections.abc import Iterator, Sequence

import msgspec

from skein_proxy.apis.base import (
    ConversationApi,
    Json,
    StreamState,
    an_object,
    call_pieces,
    objects,
    reasoning_field,
    reasoning_pieces,
    role_of,
)
from skein_proxy.trim.conversation import Message, Role


class Chat(ConversationApi):
    name = "chat"
    paths = ("/chat/completions",)
    id_prefix = "chatcmpl-"
    media_types = ("image_url", "input_audio", "audio_url", "video_url", "file")

    def error_event(self, error: Json, status: int, client: str) -> bytes:
        message = error.get("message")
        if isinstance(message, str) and (status == 429 or status >= 500):
            # pi retries only if the message holds such a status.
            error = error | {"message": f"{message} (status {status})"}
        elif error.get("code") == "context_length_exceeded" and client.startswith("opencode"):
            # It compacts only if the message is itself an error event, as JSON.
            inner = msgspec.json.encode({"type": "error", "error": error})
            error = error | {"message": inner.decode()}
        return super().error_event(error, status, client)

    def empty_event(self, stage: StreamState, model: str, reply_id: str) -> bytes:
        """Return a chunk with no text. LangChain.js loses tool calls if the first has no role."""
        delta = {"role": "assistant"} if stage is StreamState.NEW else {}
        choice = {"index": 0, "delta": delta, "finish_reason": None}
        chunk = {"id": reply_id, "object": "chat.completion.chunk", "created": 0, "model": model}
        return b"data: %b\n\n" % msgspec.json.encode(chunk | {"choices": [choice]})

    def as_continuing(self, event: Json, reply_id: str) -> Json | None:
        """Return the server's chunk with our id, and without the role that our first chunk gave.

        OpenAI's Go library drops chunks with another id, and its Python library joins two roles
        into "assistantassistant".
        """
        if not isinstance(event.get("choices"), list):
            return None
        for choice in event["choices"]:
            match choice:
                case {"index": 0, "delta": dict(delta)}:
                    delta.pop("role", None)
        return event | {"id": reply_id}

    def read(self, messages: Sequence[Json]) -> Iterator[Message]:
        return map(self._read, messages)

    def _read(self, message: Json) -> Message:
        role, content = role_of(message), message.get("content")
        if role is Role.TOOL and "tool_call_id" in message:
            answered = str(message["tool_call_id"])
            return Message(role, self.read_message(role, content, answered), answers=[answered])
        pieces = reasoning_pieces(
            reasoning_field(message, "reasoning_content"), reasoning_field(message, "reasoning")
        )
        pieces += self.read_message(role, content)
        calls = []
        for number, call in enumerate(objects(message.get("tool_calls") or [])):
            calls.append(str(call.get("id")))
            is_custom = "custom" in call and "function" not in call
            key, field = ("custom", "input") if is_custom else ("function", "arguments")
            path = ("tool_calls", number, key)
            pieces += call_pieces(an_object(call.get(key)), path, calls[-1], field, is_custom)
        if message.get("function_call"):  # the older form, which has no id
            calls.append("")
            function = an_object(message["function_call"])
            pieces += call_pieces(function, ("function_call",), "", "arguments")
        return Message(role, pieces, calls=calls)

    def as_chat(self, messages: Sequence[Json]) -> Iterator[Json]:
        for message in messages:
            content = message.get("content")
            yield (
                {**message, "content": self.text_parts(content)}
                if isinstance(content, list)
                else message
            )

    def tools_as_chat(self, tools: Sequence[Json]) -> list[Json]:
        return list(tools)
