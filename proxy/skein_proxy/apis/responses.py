"""OpenAI responses. One assistant turn is several items: reasoning, a message, and calls."""

import re
from collections.abc import Iterator, Sequence

import msgspec

from skein_proxy.apis.base import (
    ConversationApi,
    Json,
    Unreadable,
    arguments_piece,
    chat_call,
    role_of,
    string,
)
from skein_proxy.trim.conversation import Kind, Message, Piece, Role


class Responses(ConversationApi):
    name = "responses"
    paths = ("/responses",)
    last_event = re.compile(rb'"type": ?"response\.(completed|incomplete|failed)"')
    prompt_usage = ("input_tokens",)
    reply_usage = "output_tokens"
    messages_field = "input"
    system_field = "instructions"
    takes_string = True
    text_type = "input_text"
    text_types = ("input_text", "output_text", "reasoning_text", "text")
    image_types = ("input_image",)

    def stopped_at_length(self, reply: Json) -> bool:
        match reply.get("response", reply):
            case {"incomplete_details": {"reason": "max_output_tokens"}}:
                return True
        return False

    def error_event(self, error: Json) -> bytes:
        # The API puts the fields at the top, but the official client needs an `error` object.
        return b"event: error\ndata: %b\n\n" % msgspec.json.encode(
            {**error, "type": "error", "error": error}
        )

    def read(self, messages: Sequence[Json]) -> Iterator[Message]:
        previous = Role.USER
        for item in messages:
            message = self._read_item(item, joined=previous is Role.ASSISTANT)
            previous = message.role
            yield message

    def _read_item(self, item: Json, joined: bool) -> Message:
        kind = string(item.get("type", "message"))
        call = [str(item["call_id"])] if "call_id" in item else []
        if kind == "message":
            if (role := role_of(item)) is Role.TOOL:
                raise Unreadable
            pieces = list(self.read_content(item.get("content"), ("content",), Kind.TEXT))
            return Message(role, pieces, joined=joined and role is Role.ASSISTANT)
        if kind.endswith("_output"):
            known = kind in ("function_call_output", "custom_tool_call_output")
            pieces = (
                list(self.read_content(item.get("output"), ("output",), Kind.RESULT))
                if known
                else []
            )
            return Message(Role.TOOL, pieces, answers=call)
        if kind == "reasoning":
            pieces = list(self.read_content(item.get("content"), ("content",), Kind.REASONING))
        elif kind == "function_call":
            name = Piece(Kind.NAME, string(item.get("name")), ("name",))
            pieces = [name, arguments_piece(string(item.get("arguments")), ("arguments",))]
        else:
            pieces = []  # an unknown item stays or goes with its step
        return Message(Role.ASSISTANT, pieces, calls=call, joined=joined)

    def as_chat(self, messages: Sequence[Json]) -> Iterator[Json]:
        turns: list[Json] = []
        for item, message in zip(messages, self.read(messages), strict=True):
            if message.role is Role.TOOL:
                output = self.text_parts(item["output"]) if message.pieces else ""
                turns.append(
                    {"role": "tool", "tool_call_id": item.get("call_id"), "content": output}
                )
                continue
            if not message.joined:
                turns.append(
                    {
                        "role": "assistant" if message.role is Role.ASSISTANT else item["role"],
                        "content": [],
                    }
                )
            turn = turns[-1]
            for piece in message.pieces:
                if piece.kind is Kind.TEXT:
                    turn["content"].append({"type": "text", "text": piece.text})
                elif piece.kind is Kind.REASONING:
                    turn["reasoning_content"] = piece.text
                elif piece.kind is Kind.ARGUMENTS:
                    turn.setdefault("tool_calls", []).append(
                        chat_call(item.get("call_id"), item["name"], piece.text)
                    )
        return iter(turns)

    def tools_as_chat(self, tools: Sequence[Json]) -> list[Json]:
        return [
            {
                "type": "function",
                "function": {key: value for key, value in tool.items() if key != "type"},
            }
            for tool in tools
            if tool.get("type") == "function"
        ]
