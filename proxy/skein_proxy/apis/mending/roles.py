"""Putting messages in an order of roles that the chat template takes.

No text leaves its place in the conversation: it joins the message before it, or the one after.
Where that is another author's message, the text is tagged. A longer history is mended in the same
way, so the prompt cache holds.

Text never becomes a new user turn after a tool result, because templates hide the reasoning that
comes before a user turn, and that would lose the cache.
"""

from collections.abc import Sequence, Set

import msgspec
from msgspec import Raw, Struct

from skein_proxy.apis.base import ConversationApi, Json, Unreadable, an_object
from skein_proxy.apis.mending import shapes
from skein_proxy.apis.mending.contents import Addition, additions_in, extended, tagged
from skein_proxy.apis.mending.forgery import has_forged_tag, without_forged_tags
from skein_proxy.apis.mending.patient import Memo, Patient
from skein_proxy.apis.mending.shapes import Shape
from skein_proxy.trim import markers
from skein_proxy.trim.conversation import Role

_NOTES = (shapes.SYSTEM, shapes.DEVELOPER)
_RESULTS = (shapes.RESULT, shapes.RESULT_AND_WORDS)
_MODELS = (shapes.REPLY, shapes.REPLY_ITEM, shapes.CALL)
_HOSTS = (shapes.USER, *_RESULTS)


class Arranged(Struct, frozen=True):
    items: Sequence[Raw | Json]
    fields: Json  # the system prompt outside the messages, if that has changed
    changed: int = 0  # how many messages were moved, joined or given another role
    tagged: Set[int] = frozenset()  # the indexes of those whose text was tagged


def mend_roles(patient: Patient, refused: Set[Shape]) -> int:
    prompt = patient.prompt
    arranged = arrange(patient.api, prompt.system, prompt.items, refused, patient.memo)
    if arranged.changed:
        patient.before_roles, patient.tagged = (patient.body, prompt), arranged.tagged
        patient.rewrite(arranged.items, arranged.fields)
    return arranged.changed


def arrange(
    api: ConversationApi, system: Raw, items: Sequence[Raw], refused: Set[Shape], memo: Memo
) -> Arranged:
    """Return the messages without the `refused` shapes, or as they are if they cannot be read."""
    letters = shapes.spell(api, system, items, memo) if refused else ""
    if refused.isdisjoint(shapes.shapes_in(letters)):
        return Arranged(items, {})
    arranger = _Arranger(api, refused)
    field = api.system_field if shapes.has_text(system) else None
    try:
        if field:
            arranger.add(-1, shapes.SYSTEM, {"content": msgspec.json.decode(system)})
        forged = memo.ask(has_forged_tag, api, items)
        letters = letters[shapes.has_text(system) :]
        unanswered = {each.start() for each in Shape.SEVERAL_REPLIES.pattern.finditer(letters)}
        for index, letter in enumerate(letters):
            is_escaped = forged[index] and letter in (*_HOSTS, *_NOTES)
            message = without_forged_tags(api, items[index]) if is_escaped else items[index]
            arranger.add(index, letter, message, index in unanswered)
        written = arranger.written()
    except (Unreadable, ValueError, RecursionError):
        return Arranged(items, {})
    fields = {field: _decoded(written.pop(0))["content"]} if field else {}
    return Arranged(written, fields, len(arranger.changed), arranger.tagged)


class _Slot(Struct):
    """One message to send, and what goes at its end."""

    letter: str
    message: Raw | Json
    additions: list[Addition] = []
    joined: list[Json] = []  # the messages that it takes in, whose other fields it gains
    is_note: bool = False  # a user message that was made to hold a system message
    takes_next: bool = False  # a reply that the next assistant message will join


class _Arranger:
    def __init__(self, api: ConversationApi, refused: Set[Shape]) -> None:
        self._api, self._refused = api, refused
        self._slots: list[_Slot] = []
        self._last: _Slot | None = None  # the newest that is not a system message
        self._waiting: list[Addition] = []  # notes that came between a call and its result
        self._has_replied = False  # since the last user message
        self.changed: set[int] = set()
        self.tagged: set[int] = set()

    def add(self, index: int, letter: str, message: Raw | Json, unanswered: bool = False) -> None:
        """Add a message. After an `unanswered` reply, another comes before any user turn."""
        if not self._last and letter in _MODELS and Shape.REPLY_FIRST in self._refused:
            self.changed.add(index)
            self._open(shapes.USER, self._api.new_message("user", markers.BEGINNING))
        last = self._last
        if letter in _NOTES:
            self._add_note(index, letter, message)
        elif letter == shapes.USER:
            self._add_words(index, message)
        elif letter == shapes.RESULT_AND_WORDS and Shape.WORDS_BESIDE_RESULT in self._refused:
            self._open(shapes.RESULT, self._api.only(_decoded(message), Role.TOOL))
            self._add_after_result(index, self._api.only(_decoded(message), Role.USER))
        elif last and last.takes_next and letter in (shapes.REPLY, shapes.CALL):
            self._join(index, last, message)
            last.letter, self._has_replied = letter, letter == shapes.REPLY
        else:
            self._open(letter, message)
        if self._last and letter not in _NOTES:
            self._last.takes_next = unanswered and Shape.SEVERAL_REPLIES in self._refused

    def written(self) -> list[Raw | Json]:
        self._open_for_waiting()
        return [self._write(slot) if slot.additions else slot.message for slot in self._slots]

    def _add_note(self, index: int, letter: str, message: Raw | Json) -> None:
        last = self._last
        if last and Shape.LATE_SYSTEM in self._refused:
            self._waiting += self._tag(index, markers.FROM_SYSTEM, message)
            if last.letter in _HOSTS:
                self._give_waiting_to(last)
            elif last.letter in (shapes.REPLY, shapes.REPLY_ITEM):
                self._open_for_waiting()
        elif not last and self._slots and Shape.SEVERAL_SYSTEM in self._refused:
            self._join(index, self._slots[0], message)
        elif letter == shapes.DEVELOPER and Shape.DEVELOPER_ROLE in self._refused:
            self.changed.add(index)
            self._slots.append(_Slot(shapes.SYSTEM, _decoded(message) | {"role": "system"}))
        else:
            self._slots.append(_Slot(letter, message))

    def _add_words(self, index: int, message: Raw | Json) -> None:
        last, refused = self._last, self._refused
        follows_result = last and last.letter in _RESULTS and not self._has_replied
        if last and last.letter == shapes.USER and (last.is_note or Shape.SEVERAL_USERS in refused):
            self._join(index, last, message)
            last.is_note = False
        elif follows_result and Shape.WORDS_AFTER_RESULT in refused:
            self._add_after_result(index, message)
        else:
            self._open(shapes.USER, message)

    def _add_after_result(self, index: int, message: Raw | Json) -> None:
        """Put the user's words at the end of the result. An image cannot go there."""
        assert self._last
        words = _decoded(message)
        is_text = all(isinstance(each, str) for each in additions_in(self._api, words))
        if is_text and not words.get("images"):
            self._last.additions += self._tag(index, markers.FROM_USER, words)
            return
        self.changed.add(index)
        self._open(shapes.REPLY, self._api.new_message("assistant", markers.GO_ON))
        self._open(shapes.USER, words)

    def _open(self, letter: str, message: Raw | Json) -> None:
        if letter in (shapes.REPLY, shapes.REPLY_ITEM):
            self._open_for_waiting()
            self._has_replied = True
        elif letter in (shapes.USER, shapes.RESULT_AND_WORDS):
            self._has_replied = False
        self._last = _Slot(letter, message)
        self._slots.append(self._last)
        if letter in _HOSTS:
            self._give_waiting_to(self._last)

    def _open_for_waiting(self) -> None:
        """Start a user message with the waiting notes. The user's next words will join it."""
        if self._waiting:
            self._open(shapes.USER, self._api.new_message("user", ""))
            self._slots[-1].is_note = True

    def _give_waiting_to(self, host: _Slot) -> None:
        host.additions += self._waiting
        self._waiting = []

    def _join(self, index: int, host: _Slot, message: Raw | Json) -> None:
        self.changed.add(index)
        host.joined.append(_decoded(message))
        host.additions += additions_in(self._api, host.joined[-1]) or [""]

    def _tag(self, index: int, tag: str, message: Raw | Json) -> list[Addition]:
        self.changed.add(index)
        self.tagged.add(index)
        return tagged(tag, additions_in(self._api, _decoded(message)))

    def _write(self, slot: _Slot) -> Json:
        message = _decoded(slot.message)
        for other in slot.joined:
            _take_fields(message, other)
        is_result = slot.letter == shapes.RESULT
        holder, field = self._api.end_of_result(message) if is_result else (message, "content")
        holder[field] = extended(self._api, holder.get(field), slot.additions)
        return message


def _take_fields(message: Json, other: Json) -> None:
    """Give a message the calls, images and reasoning of one that is joined to it."""
    for name, value in other.items():
        if name == "images" and isinstance(value, list) and message.get(name):
            message[name] = [*message[name], *value]
        elif name != "content" and not message.get(name):
            message[name] = value


def _decoded(message: Raw | Json) -> Json:
    return an_object(msgspec.json.decode(message)) if isinstance(message, Raw) else message
