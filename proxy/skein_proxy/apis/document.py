"""A request body read in full, so that a trim can be written back into it."""

import copy
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property, reduce
from itertools import groupby
from operator import getitem
from typing import Any

import msgspec
from msgspec import Raw, Struct
from msgspec.structs import replace
from xxhash import xxh3_64_intdigest as digest

from skein_proxy.apis.base import ConversationApi, Json, Unreadable, an_object, objects
from skein_proxy.apis.prompt import Prompt, fields
from skein_proxy.trim import tools
from skein_proxy.trim.conversation import Conversation, Kind, Message, Path, Piece
from skein_proxy.trim.report import Edit, Trim
from skein_proxy.trim.size import json_bytes
from skein_proxy.window.guard import Guard

# Beside the tools, the request fields that change what a chat template renders.
_TEMPLATE_FIELDS = ("chat_template_kwargs", "reasoning_effort", "add_generation_prompt")
# The option for tools that have no chat form. Some servers ignore them, and some show them.
OTHER_TOOLS = "other_tools"
_MANY_PARTS = 8
_TEXT_PART = '{"type":"text","text":},'


class Reading(Struct, frozen=True):
    """A request's messages as they were read, so that the next turn reads only its new ones."""

    terms: tuple[ConversationApi, Guard | None]
    hashes: Sequence[int]
    messages: Sequence[Message]


class Document:
    """Raises `Unreadable`. With a `guard`, messages are measured as it would count them."""

    def __init__(
        self,
        api: ConversationApi,
        body: bytes,
        prompt: Prompt,
        guard: Guard | None,
        earlier: Reading | None = None,
    ) -> None:
        self._api = api
        self._fields = fields(body) or {}
        self.slimmed_tools = 0  # how many have shorter descriptions than the client sent
        try:
            self._is_string = bytes(memoryview(self._fields[api.messages_field])[:1]) == b'"'
            if prompt.has_messages != (api.messages_field == "messages"):
                raise Unreadable
            self._items = prompt.items
            if self._is_string:
                message = {"role": "user", "content": self._fields[api.messages_field]}
                self._items = [Raw(msgspec.json.encode(message))]
            self.reading = self._read(guard, earlier)
            parts = api.read_content(self._field(api.system_field), (), Kind.TEXT)
            system = "".join(part.text for part in parts)
            self.options = self._options()
        except (KeyError, ValueError, RecursionError):
            raise Unreadable from None
        if not self._items:
            raise Unreadable
        self.conversation = Conversation(self.reading.messages, system)

    @cached_property
    def messages(self) -> list[Json]:
        return [self.message(index) for index in range(len(self._items))]

    def message(self, index: int) -> Json:
        """As the client sent it."""
        return an_object(msgspec.json.decode(self._items[index]))

    def as_sent(self, trim: Trim, index: int) -> Json:
        """A message that the trim keeps, with its edits."""
        message = self.message(index)
        if index in trim.edits:
            self._apply(message, self.conversation.messages[index], trim.edits[index])
        return self._api.only(message, trim.parted[index]) if index in trim.parted else message

    def edited(self, trim: Trim) -> list[Json]:
        return [self.as_sent(trim, index) for index in trim.kept]

    def slimmed(self, shorten: Callable[[str], str]) -> "Document":
        """The same request with each description in its tools shortened."""
        whole = objects(self._field("tools") or [])
        slim = tools.slimmed(whole, shorten)
        if slim == whole:
            return self
        twin = copy.copy(self)
        twin._fields = {**self._fields, "tools": Raw(msgspec.json.encode(slim))}
        twin.options = twin._options()
        twin.slimmed_tools = sum(new != old for new, old in zip(slim, whole, strict=True))
        return twin

    def body(self, messages: Sequence[Json]) -> bytes:
        """Other fields keep their bytes. Messages go as UTF-8: a guard counts an escape as six."""
        value = messages[0]["content"] if self._is_string else messages
        return msgspec.json.encode({**self._fields, self._api.messages_field: value})

    def as_chat(self, messages: Sequence[Json]) -> Json:
        system = self.conversation.system
        opening = [{"role": "system", "content": system}] if system else []
        return {**self.options, "messages": [*opening, *self._api.as_chat(messages)]}

    def images(self, trim: Trim | None = None) -> int:
        """How many images and other attachments there are, or are left."""
        messages, edits = self.conversation.messages, trim.edits if trim else {}
        return sum(
            piece.kind is Kind.MEDIA and number not in edits.get(index, ())
            for index in (trim.kept if trim else range(len(messages)))
            for number, piece in enumerate(messages[index].pieces)
        )

    def _read(self, guard: Guard | None, earlier: Reading | None) -> Reading:
        terms, hashes = (self._api, guard), list(map(digest, self._items))
        known: Sequence[Message] = ()
        if earlier and earlier.terms == terms:
            same = [ours == theirs for ours, theirs in zip(hashes, earlier.hashes, strict=False)]
            known = earlier.messages[: [*same, False].index(False)]
        # How a message is read may depend on the one before it, so that is read again too.
        first = max(len(known) - 1, 0)
        sources = [self.message(index) for index in range(first, len(hashes))]
        read = list(self._api.read(sources))
        if guard:
            read = [_measured(*pair, guard) for pair in zip(read, sources, strict=True)]
        return Reading(terms, hashes, [*known, *map(_merged, read[len(known) - first :])])

    def _options(self) -> Json:
        options: Json = {
            name: self._fields[name] for name in _TEMPLATE_FIELDS if name in self._fields
        }
        listed = objects(self._field("tools") or [])
        as_chat = self._api.tools_as_chat(listed)
        if len(as_chat) < len(listed):
            others = [tool for tool in listed if not self._api.tools_as_chat([tool])]
            options[OTHER_TOOLS] = Raw(msgspec.json.encode(others))
        if as_chat:
            options["tools"] = Raw(msgspec.json.encode(as_chat))
        return options

    def _field(self, name: str | None) -> Any:
        return msgspec.json.decode(self._fields[name]) if name in self._fields else None

    def _apply(self, source: Json, message: Message, edits: Mapping[int, Edit]) -> None:
        # A reply's <think> text and the rest of it are two pieces of one string.
        groups = groupby(enumerate(message.pieces), lambda pair: pair[1].path)
        # Last first, so that removing parts from a list moves none that is still to be edited.
        for path, pieces in reversed([(path, dict(group)) for path, group in groups]):
            if pieces.keys().isdisjoint(edits):
                continue
            text = "".join(edits[n].text if n in edits else pieces[n].text for n in pieces)
            holder, kind = _at(source, path[:-1]), pieces[max(pieces)].kind
            old = holder[path[-1]]
            new: object = text
            if kind is Kind.MEDIA:
                kept = {"cache_control": old["cache_control"]} if "cache_control" in old else {}
                new = {"type": self._api.text_type, "text": text, **kept}
            elif not isinstance(old, str):
                new = msgspec.json.decode(text)
            holder[path[-1]] = new
            if (parts := pieces[max(pieces)].parts) > 1:
                first = int(path[-2])
                del _at(source, path[:-2])[first + 1 : first + parts]


def _merged(message: Message) -> Message:
    """Many text parts in a row are read as one text, since a marker for each might not fit."""
    if len(message.pieces) <= _MANY_PARTS:
        return message

    def run_of(pair: tuple[int, Piece]) -> object:
        number, piece = pair
        match piece.path:
            case (*holder, int(part), "text") if piece.kind in (Kind.TEXT, Kind.RESULT):
                return holder, part - number
        return number

    pieces = []
    for _, group in groupby(enumerate(message.pieces), run_of):
        run = [piece for _, piece in group]
        if len(run) > _MANY_PARTS:
            text, size = "\n".join(each.text for each in run), sum(each.guard_bytes for each in run)
            frames = (len(run) - 1) * len(_TEXT_PART) if size else 0
            run = [replace(run[0], text=text, guard_bytes=size + frames, parts=len(run))]
        pieces += run
    return replace(message, pieces=pieces)


def _measured(message: Message, source: Json, guard: Guard) -> Message:
    content = json_bytes(source["content"]) if "content" in source else 0
    pieces = []
    for piece in message.pieces:
        if piece.path[0] == "content":
            value = _at(source, piece.path)
            size = json_bytes(piece.text if isinstance(value, str) else value)
            piece = replace(piece, guard_bytes=size)
        pieces.append(piece)
    return replace(message, pieces=pieces, guard_bytes=guard.message_bytes(source["role"], content))


def _at(value: Any, path: Path) -> Any:
    return reduce(getitem, path, value)
