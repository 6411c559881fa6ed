"""A request body read in full, so that a trim can be written back into it."""

from collections.abc import Sequence
from functools import reduce
from operator import getitem
from typing import Any

import msgspec
from msgspec import Raw

from skein_proxy.apis.base import ConversationApi, Json, Unreadable, objects
from skein_proxy.apis.prompt import fields
from skein_proxy.trim.conversation import Conversation, Kind, Message, Path, Piece
from skein_proxy.trim.report import Fate, Trim
from skein_proxy.trim.size import json_bytes
from skein_proxy.window.guard import Guard

# Beside the tools, the request fields that change what a chat template renders.
_TEMPLATE_FIELDS = ("chat_template_kwargs", "reasoning_effort", "add_generation_prompt")


class Document:
    """Raises `Unreadable`. With a `guard`, messages are measured as it would count them."""

    def __init__(self, api: ConversationApi, body: bytes, guard: Guard | None) -> None:
        self._api = api
        self._fields = fields(body) or {}
        try:
            given = self._field(api.messages_field)
            self._is_string = isinstance(given, str) and api.takes_string
            self.messages = (
                [{"role": "user", "content": given}] if self._is_string else objects(given)
            )
            read = list(api.read(self.messages))
            if guard:
                read = [_measured(*pair, guard) for pair in zip(read, self.messages, strict=True)]
            system = self._field(api.system_field)
            self.options: Json = {
                name: self._fields[name] for name in _TEMPLATE_FIELDS if name in self._fields
            }
            if tools := api.tools_as_chat(objects(self._field("tools") or [])):
                self.options["tools"] = Raw(msgspec.json.encode(tools))
        except (ValueError, RecursionError):
            raise Unreadable from None
        if not read:
            raise Unreadable
        self.conversation = Conversation(
            read, "".join(part.text for part in api.read_content(system, (), Kind.TEXT))
        )

    def edited(self, trim: Trim) -> list[Json]:
        messages = []
        for index, message in enumerate(self.messages):
            if trim.fates.get(index) is not Fate.DROPPED:
                for number, text in trim.edits.get(index, {}).items():
                    piece = self.conversation.messages[index].pieces[number]
                    message = _replaced(message, piece.path, self._value(message, piece, text))
                messages.append(message)
        return messages

    def body(self, messages: Sequence[Json]) -> bytes:
        """Other fields keep their bytes. Messages go as UTF-8: a guard counts an escape as six."""
        value = messages[0]["content"] if self._is_string else messages
        return msgspec.json.encode({**self._fields, self._api.messages_field: value})

    def as_chat(self, messages: Sequence[Json]) -> Json:
        system = (
            [{"role": "system", "content": self.conversation.system}]
            if self.conversation.system
            else []
        )
        return {**self.options, "messages": [*system, *self._api.as_chat(messages)]}

    def images_in(self, messages: Sequence[Json]) -> int:
        return sum(
            piece.kind is Kind.IMAGE
            for message in self._api.read(messages)
            for piece in message.pieces
        )

    def _field(self, name: str | None) -> Any:
        return msgspec.json.decode(self._fields[name]) if name in self._fields else None

    def _value(self, message: Json, piece: Piece, text: str) -> object:
        old = _at(message, piece.path)
        if piece.kind is Kind.IMAGE:
            kept = {"cache_control": old["cache_control"]} if "cache_control" in old else {}
            return {"type": self._api.text_type, "text": text, **kept}
        return text if isinstance(old, str) else msgspec.json.decode(text)


def _measured(message: Message, source: Json, guard: Guard) -> Message:
    content = json_bytes(source["content"]) if "content" in source else 0
    pieces = [
        Piece(
            piece.kind,
            piece.text,
            piece.path,
            content if len(piece.path) == 1 else json_bytes(_at(source, piece.path)),
        )
        if piece.path[0] == "content"
        else piece
        for piece in message.pieces
    ]
    return msgspec.structs.replace(
        message, pieces=pieces, guard_bytes=guard.message_bytes(source["role"], content)
    )


def _at(value: Any, path: Path) -> Any:
    return reduce(getitem, path, value)


def _replaced(value: Any, path: Path, new: object) -> Any:
    """A copy of `value`, which is left whole because every retry trims from the original."""
    if not path:
        return new
    copy = value.copy()
    copy[path[0]] = _replaced(value[path[0]], path[1:], new)
    return copy
