"""Anthropic messages. Tool results travel inside user messages."""

import re
from collections.abc import Iterator, Sequence

import msgspec

from skein_proxy.apis.base import (
    ConversationApi,
    Json,
    StreamState,
    call_pieces,
    chat_call,
    objects,
    role_of,
    string,
    with_think,
)
from skein_proxy.apis.framing import named_event
from skein_proxy.trim.conversation import Kind, Message, Piece, Role

# In a stream, an error's type is all that tells a client whether to try again.
_ERROR_TYPES = {429: "rate_limit_error", 500: "api_error", 503: "overloaded_error"}


class Messages(ConversationApi):
    name = "messages"
    paths = ("/messages",)
    last_event = re.compile(rb'"type": ?"message_stop"')
    prompt_usage = ("input_tokens", "cache_read_input_tokens", "cache_creation_input_tokens")
    reply_usage = "output_tokens"
    thought = re.compile(rb'"thinking": ?"[^"]')
    answer = re.compile(rb'"text": ?"[^"]|"type": ?"tool_use"')
    system_field = "system"
    schema_field = "input_schema"
    media_types = ("image", "document")

    def stopped_at_length(self, reply: Json) -> bool:
        match reply:
            case {"stop_reason": "max_tokens"} | {"delta": {"stop_reason": "max_tokens"}}:
                return True
        return False

    def error_body(self, error: Json) -> bytes:
        return msgspec.json.encode({"type": "error", "error": error})

    def error_event(self, error: Json, status: int, client: str) -> bytes:
        kind = {"type": _ERROR_TYPES[status]} if status in _ERROR_TYPES else {}
        return named_event({"type": "error", "error": error | kind})

    def empty_event(self, stage: StreamState, model: str, reply_id: str) -> bytes:
        return named_event({"type": "ping"})

    def read(self, messages: Sequence[Json]) -> Iterator[Message]:
        return map(self._read, messages)

    def _read(self, message: Json) -> Message:
        role, content = role_of(message), message.get("content")
        if not isinstance(content, list) or role is Role.TOOL:
            return Message(role, self.read_message(role, content))
        pieces: list[Piece] = []
        calls, answers, errors, loads = [], [], [], []
        for number, block in enumerate(objects(content)):
            path = ("content", number)
            match block.get("type"):
                case "thinking":
                    thought = string(block.get("thinking"))
                    pieces.append(Piece(Kind.REASONING, thought, (*path, "thinking")))
                case "tool_use":
                    calls.append(str(block.get("id")))
                    pieces += call_pieces(block, path, calls[-1], "input")
                case "tool_result":
                    answers.append(str(block.get("tool_use_id")))
                    errors += [path] if block.get("is_error") is True else []
                    result = block.get("content")
                    pieces += self.read_content(
                        result, (*path, "content"), Kind.RESULT, answers[-1]
                    )
                    for part in result if isinstance(result, list) else ():
                        if part.get("type") == "tool_reference":
                            loads.append(str(part.get("tool_name")))
                case _:
                    pieces += self.read_part(block, path, Kind.TEXT)
        if role is Role.ASSISTANT:
            pieces = with_think(pieces)
        only_results = role is Role.USER and 0 < len(answers) == len(content)
        role = Role.TOOL if only_results else role
        return Message(role, pieces, calls=calls, answers=answers, errors=errors, loads=loads)

    def only(self, message: Json, role: Role) -> Json:
        blocks = message["content"]
        kept = [
            each for each in blocks if (each.get("type") == "tool_result") == (role is Role.TOOL)
        ]
        return {**message, "content": kept}

    def end_of_result(self, message: Json) -> tuple[Json, str]:
        is_block = role_of(message) is Role.USER
        return (message["content"][-1] if is_block else message), "content"

    def as_chat(self, messages: Sequence[Json]) -> Iterator[Json]:
        for message in messages:
            blocks = message.get("content")
            if not isinstance(blocks, list):
                yield message
                continue
            turn: Json = {"role": message["role"], "content": self.text_parts(blocks) or ""}
            results = []
            for block in blocks:
                match block.get("type"):
                    case "thinking":
                        turn["reasoning_content"] = (
                            turn.get("reasoning_content", "") + block["thinking"]
                        )
                    case "tool_use":
                        arguments = msgspec.json.encode(block.get("input", {})).decode()
                        turn.setdefault("tool_calls", []).append(
                            chat_call(block.get("id"), block["name"], arguments)
                        )
                    case "tool_result":
                        text = "".join(
                            piece.text
                            for piece in self.read_content(block.get("content"), (), Kind.RESULT)
                        )
                        results.append(
                            {
                                "role": "tool",
                                "tool_call_id": block.get("tool_use_id"),
                                "content": text,
                            }
                        )
            if len(results) < len(blocks):
                yield turn
            yield from results

    def functions_in(self, tools: Sequence[Json]) -> Iterator[tuple[str, Json]]:
        return (("", tool) for tool in tools)

    def tools_as_chat(self, tools: Sequence[Json]) -> list[Json]:
        return [
            {
                "type": "function",
                "function": {
                    "name": tool.get("name", ""),
                    "description": tool.get("description", ""),
                    "parameters": tool.get("input_schema", {}),
                },
            }
            for tool in tools
        ]
