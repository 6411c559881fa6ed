"""OpenAI chat completions."""

from collections.abc import Iterator, Sequence

from skein_proxy.apis.base import (
    ConversationApi,
    Json,
    an_object,
    arguments_piece,
    objects,
    role_of,
    string,
)
from skein_proxy.trim.conversation import Kind, Message, Piece, Role


class Chat(ConversationApi):
    name = "chat"
    paths = ("/chat/completions",)
    image_types = ("image_url",)

    def read(self, messages: Sequence[Json]) -> Iterator[Message]:
        for message in messages:
            role = role_of(message)
            kind = Kind.RESULT if role is Role.TOOL else Kind.TEXT
            pieces = list(self.read_content(message.get("content"), ("content",), kind))
            if isinstance(reasoning := message.get("reasoning_content"), str):
                pieces.append(Piece(Kind.REASONING, reasoning, ("reasoning_content",)))
            calls = objects(message.get("tool_calls") or [])
            for number, call in enumerate(calls):
                function, path = an_object(call.get("function")), ("tool_calls", number, "function")
                pieces.append(Piece(Kind.NAME, string(function.get("name")), (*path, "name")))
                if "arguments" in function:
                    pieces.append(arguments_piece(function["arguments"], (*path, "arguments")))
            answers = [str(message.get("tool_call_id"))] if role is Role.TOOL else []
            yield Message(
                role, pieces, calls=[str(call.get("id")) for call in calls], answers=answers
            )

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
