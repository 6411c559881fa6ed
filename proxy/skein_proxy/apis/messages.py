"""Anthropic messages. Tool results travel inside user messages."""

import re
from collections.abc import Iterator, Sequence

import msgspec

from skein_proxy.apis.base import (
    ConversationApi,
    Json,
    arguments_piece,
    chat_call,
    objects,
    role_of,
    string,
)
from skein_proxy.trim.conversation import Kind, Message, Piece, Role


class Messages(ConversationApi):
    name = "messages"
    paths = ("/messages",)
    last_event = re.compile(rb'"type": ?"message_stop"')
    prompt_usage = ("input_tokens", "cache_read_input_tokens", "cache_creation_input_tokens")
    reply_usage = "output_tokens"
    system_field = "system"
    image_types = ("image",)

    def stopped_at_length(self, reply: Json) -> bool:
        match reply:
            case {"stop_reason": "max_tokens"} | {"delta": {"stop_reason": "max_tokens"}}:
                return True
        return False

    def error_body(self, error: Json) -> bytes:
        return msgspec.json.encode({"type": "error", "error": error})

    def error_event(self, error: Json) -> bytes:
        return b"event: error\n" + super().error_event(error)

    def read(self, messages: Sequence[Json]) -> Iterator[Message]:
        for message in messages:
            role, content = role_of(message), message.get("content")
            if not isinstance(content, list):
                yield Message(role, list(self.read_content(content, ("content",), Kind.TEXT)))
                continue
            pieces: list[Piece] = []
            calls, answers = [], []
            for number, block in enumerate(objects(content)):
                path = ("content", number)
                match block.get("type"):
                    case "thinking":
                        pieces.append(
                            Piece(
                                Kind.REASONING, string(block.get("thinking")), (*path, "thinking")
                            )
                        )
                    case "tool_use":
                        calls.append(str(block.get("id")))
                        pieces.append(Piece(Kind.NAME, string(block.get("name")), (*path, "name")))
                        if "input" in block:
                            pieces.append(arguments_piece(block["input"], (*path, "input")))
                    case "tool_result":
                        answers.append(str(block.get("tool_use_id")))
                        pieces += self.read_content(
                            block.get("content"), (*path, "content"), Kind.RESULT
                        )
                    case _:
                        pieces += self.read_part(block, path, Kind.TEXT)
            only_results = role is Role.USER and 0 < len(answers) == len(content)
            yield Message(Role.TOOL if only_results else role, pieces, calls=calls, answers=answers)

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
