"""A request body read in full, so that a trim can be written back into it."""

import copy
from collections.abc import Mapping, Sequence, Set
from functools import cached_property
from itertools import groupby
from typing import Any

import msgspec
from msgspec import Raw, Struct
from msgspec.structs import replace
from xxhash import xxh3_64_intdigest as digest

from skein_proxy.apis.base import ConversationApi, Json, Unreadable, an_object, value_at
from skein_proxy.apis.mending.patient import Memo
from skein_proxy.apis.mending.roles import arrange
from skein_proxy.apis.mending.shapes import Shape
from skein_proxy.apis.prompt import Prompt, fields
from skein_proxy.apis.tool_list import ToolList
from skein_proxy.calls.authors import author_of
from skein_proxy.calls.record import Author
from skein_proxy.trim.conversation import Conversation, Kind, Message, Piece, Place, Role
from skein_proxy.trim.markers import STUB_CALLED
from skein_proxy.trim.opening.lists import shortened_lists
from skein_proxy.trim.opening.tool_use import Use
from skein_proxy.trim.opening.tools import LISTS, STUBS, Stage
from skein_proxy.trim.render.shown import Trim
from skein_proxy.trim.report import Edit, Reason
from skein_proxy.trim.size import Size, json_bytes
from skein_proxy.window.guard import Guard

# Beside the tools, the request fields that change what a chat template renders.
_TEMPLATE_FIELDS = ("chat_template_kwargs", "reasoning_effort", "add_generation_prompt", "think")
_MANY_PARTS = 8
_TEXT_PART = '{"type":"text","text":},'


class Reading(Struct, frozen=True):
    """A request's messages as they were read, so that the next turn reads only its new ones."""

    terms: tuple[ConversationApi, Guard | None, frozenset[Shape]]
    hashes: Sequence[int]
    messages: Sequence[Message]
    tools: ToolList


class Document:
    """A parsed request body. Raises `Unreadable`.

    With a `guard`, each message is also measured as that guard would count it. The messages that
    it writes are mended to have no `refused` shape, and `tagged` says which of them that moves.
    """

    def __init__(
        self,
        api: ConversationApi,
        body: bytes,
        prompt: Prompt,
        guard: Guard | None,
        earlier: Reading | None = None,
        refused: frozenset[Shape] = frozenset(),
        tagged: Set[int] = frozenset(),
    ) -> None:
        self._api = api
        self._system = prompt.system
        self._refused, self._tagged = refused, tagged
        self._fields = fields(body) or {}
        self._answers_to_stubs: Set[Place] = frozenset()
        try:
            self._is_string = bytes(memoryview(self._fields[api.messages_field])[:1]) == b'"'
            if prompt.has_messages != (api.messages_field == "messages"):
                raise Unreadable
            self._items = prompt.items
            if self._is_string:
                message = {"role": "user", "content": self._fields[api.messages_field]}
                self._items = [Raw(msgspec.json.encode(message))]
            self.reading = self._read(guard, bytes(prompt.tools), earlier)
            system = self._system_text(self._field(api.system_field))
        except (KeyError, ValueError, RecursionError):
            raise Unreadable from None
        if not self._items:
            raise Unreadable
        self.conversation = Conversation(self.reading.messages, system)
        self.tools = self.reading.tools  # the tools to send, which `slimmed` replaces

    @property
    def options(self) -> Json:
        """The tools, and whatever else the chat template sees beside the messages."""
        return self._template_fields() | self.tools.options

    @property
    def options_key(self) -> int:
        return hash((self.tools.digest, *map(bytes, self._template_fields().values())))

    @property
    def slimmed_tools(self) -> int:
        """The number of tools that are shorter than the client sent them."""
        pairs = zip(self.tools.tools, self.reading.tools.tools, strict=True)
        return sum(new is not old and new != old for new, old in pairs)

    def tools_in_use(self) -> Use:
        names = self.reading.tools.use.in_use(self.conversation)
        match self._field("tool_choice"):
            case {"name": str(name)} | {"function": {"name": str(name)}}:
                return Use(names, name)
        return Use(names)

    @cached_property
    def messages(self) -> list[Json]:
        return [self.message(index) for index in range(len(self._items))]

    @cached_property
    def fingerprints(self) -> list[int]:
        """A hash of each message's text, less what clients change from one turn to the next."""
        return [
            hash(
                tuple(
                    piece.text for piece in each.pieces if author_of(piece.text) is not Author.AGENT
                )
            )
            for each in self.conversation.messages
            if each.role is not Role.SYSTEM
        ]

    def message(self, index: int) -> Json:
        """Return one message as the client sent it."""
        return an_object(msgspec.json.decode(self._items[index]))

    def as_sent(self, trim: Trim, index: int) -> Json:
        """A message that the trim keeps, with its edits."""
        message = self.message(index)
        edits = trim.edits.get(index, {})
        for at, number in self._answers_to_stubs:
            if at == index:
                own = self.conversation.messages[index].pieces[number].text
                text = edits[number].text if number in edits else own
                noted = text.replace(own, f"{own}\n{STUB_CALLED}", 1)
                edits = {**edits, number: Edit(noted, Size(), Reason.NOTED)}
        pieces, folded = self.conversation.messages[index].pieces, trim.folded.get(index, ())
        lists = _blank_out(message, [pieces[number] for number in folded])
        if edits:
            self._apply(message, self.conversation.messages[index], edits)
        for field in lists:
            message[field] = [part for part in message[field] if part is not None]
        return self._api.only(message, trim.parted[index]) if index in trim.parted else message

    def edited(self, trim: Trim) -> list[Json]:
        return [self.as_sent(trim, index) for index in trim.kept]

    def slimmed(self, stage: Stage, use: Use) -> "Document":
        """Return a copy of the document whose opening has been through one more stage."""
        twin, whole = copy.copy(self), self.reading.tools
        twin.tools = self.tools.slimmed(stage, whole, use)
        twin._fields = {**self._fields, "tools": Raw(twin.tools.text)}
        lists = shortened_lists(self.conversation) if stage is LISTS else self.conversation.lists
        definitions = twin.tools.definitions(whole, use.names)
        twin.conversation = replace(self.conversation, lists=lists, definitions=definitions)
        if stage is STUBS:
            twin._answers_to_stubs = whole.use.answers_to_stubs(self.conversation)
        return twin

    def body(self, messages: Sequence[Json]) -> bytes:
        """Return the request body with these messages. Its other fields keep their bytes.

        The messages are written as UTF-8, since a guard counts an escaped character as six bytes.
        """
        field = self._api.messages_field
        if self._is_string:
            return msgspec.json.encode({**self._fields, field: messages[0]["content"]})
        items = [Raw(msgspec.json.encode(message)) for message in messages]
        arranged = arrange(self._api, self._system, items, self._refused, Memo())
        return msgspec.json.encode({**self._fields, **arranged.fields, field: arranged.items})

    def as_chat(self, messages: Sequence[Json]) -> Json:
        """Return the request with these messages, mended, as a chat template would be given it."""
        system = self.conversation.system
        if self._refused and not self._is_string:
            sent = msgspec.json.decode(self.body(messages))
            messages = sent[self._api.messages_field]
            system = self._system_text(sent.get(self._api.system_field))
        opening = [{"role": "system", "content": system}] if system else []
        return {**self.options, "messages": [*opening, *self._api.as_chat(messages)]}

    def images(self, trim: Trim | None = None) -> int:
        """Return the number of images and other attachments, or of those that `trim` keeps."""
        messages, edits = self.conversation.messages, trim.edits if trim else {}
        return sum(
            piece.kind is Kind.MEDIA and number not in edits.get(index, ())
            for index in (trim.kept if trim else range(len(messages)))
            for number, piece in enumerate(messages[index].pieces)
        )

    def _read(self, guard: Guard | None, tools: bytes, earlier: Reading | None) -> Reading:
        terms, hashes = (self._api, guard, self._refused), list(map(digest, self._items))
        known: Sequence[Message] = ()
        earlier = earlier if earlier and earlier.terms == terms else None
        listed = earlier.tools if earlier and earlier.tools.text == tools else None
        if earlier:
            same = [ours == theirs for ours, theirs in zip(hashes, earlier.hashes, strict=False)]
            known = earlier.messages[: [*same, False].index(False)]
        # How a message is read may depend on the one before it, so that is read again too.
        first = max(len(known) - 1, 0)
        sources = [self.message(index) for index in range(first, len(hashes))]
        read = list(self._api.read(sources))
        if guard:
            read = [_measured(*pair, guard) for pair in zip(read, sources, strict=True)]
        read = [
            replace(message, is_moved=True) if index in self._tagged else message
            for index, message in enumerate(read, first)
        ]
        messages = [*known, *map(_merged, read[len(known) - first :])]
        return Reading(terms, hashes, messages, listed or ToolList(self._api, tools))

    def _system_text(self, content: object) -> str:
        return "".join(part.text for part in self._api.read_content(content, (), Kind.TEXT))

    def _template_fields(self) -> Json:
        return {name: self._fields[name] for name in _TEMPLATE_FIELDS if name in self._fields}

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
            holder, kind = value_at(source, path[:-1]), pieces[max(pieces)].kind
            if kind is Kind.MEDIA:
                self._api.replace_media(source, path, text)
            else:
                is_text = isinstance(holder[path[-1]], str)
                holder[path[-1]] = text if is_text else msgspec.json.decode(text)
            if (parts := pieces[max(pieces)].parts) > 1:
                first = int(path[-2])
                del value_at(source, path[:-2])[first + 1 : first + parts]


def _blank_out(message: Json, pieces: Sequence[Piece]) -> set[str]:
    """Put None for each call, result or part that holds one of the pieces, or empty its text.

    Return the fields whose lists now have a None. Other pieces' paths stay as they were.
    """
    lists = set()
    for piece in pieces:
        match piece.path:
            case (str(field), int(first), *rest):
                parts = piece.parts if len(rest) == 1 else 1
                message[field][first : first + parts] = [None] * parts
                lists.add(field)
            case (str(field),):
                message[field] = ""
    return lists


def _merged(message: Message) -> Message:
    """Join each long run of text parts into one piece, since a marker for each might not fit."""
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
            value = value_at(source, piece.path)
            size = json_bytes(piece.text if isinstance(value, str) else value)
            piece = replace(piece, guard_bytes=size)
        pieces.append(piece)
    return replace(message, pieces=pieces, guard_bytes=guard.message_bytes(source["role"], content))
