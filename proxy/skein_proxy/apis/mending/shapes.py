"""The orders of roles that agents send, and that some chat templates refuse or drop.

A conversation is spelled with one letter for each message, so that a shape is a pattern of letters.
"""

import re
from collections.abc import Sequence
from enum import Enum

import msgspec
from msgspec import Raw, Struct

from skein_proxy.apis.base import ConversationApi
from skein_proxy.apis.mending.patient import Memo, Patient

SYSTEM, DEVELOPER, USER = "S", "D", "U"
REPLY, CALL, RESULT = "A", "C", "R"  # an assistant message without calls, one with, and a result
RESULT_AND_WORDS = "W"  # on the messages API, one user message can hold both
REPLY_ITEM = "I"  # on the responses API, the server itself joins a reply to the items beside it
OTHER = "?"

_BY_ROLE = {"system": SYSTEM, "developer": DEVELOPER, "user": USER, "tool": RESULT}
_OUTPUTS = ("function_call_output", "custom_tool_call_output")


class Shape(Enum):
    """A pattern, and the conversations that show whether a template takes it.

    In those probes, the messages that make the shape are in lower case. A probe ends with further
    turns where a template might take the shape itself but refuse what follows it.

    Templates that insist on alternation count only user messages and replies, not calls or results.
    """

    DEVELOPER_ROLE = "D", "dU"
    SEVERAL_SYSTEM = "^[SD][SD]", "SsU"
    LATE_SYSTEM = "[^SD][SD]", "SUsAsUs SUCRsAU"
    SEVERAL_USERS = "U[SD]*U", "UuAU"
    WORDS_AFTER_RESULT = "U[SD]*+[CR?][CRSD?]*+U|W[CRSD?]*+U", "UCRuAU"
    WORDS_BESIDE_RESULT = "W", "UCuR"  # a server may put the words before the results
    SEVERAL_REPLIES = "A(?=[SD]*+(?:C[CRWSD?]*+)?A)", "UAaU"
    REPLY_FIRST = "^[SDCR?]*+[AI]", "SaUAU"  # as after a summary that is given as the model's

    def __init__(self, pattern: str, probes: str) -> None:
        self.pattern = re.compile(pattern)
        self.probes = probes.split()


OF_SYSTEM_MESSAGES = frozenset({Shape.DEVELOPER_ROLE, Shape.SEVERAL_SYSTEM, Shape.LATE_SYSTEM})
OF_ALTERNATION = frozenset(Shape) - OF_SYSTEM_MESSAGES


def spell(api: ConversationApi, system: Raw, items: Sequence[Raw], memo: Memo) -> str:
    """Return a letter for the system prompt outside the messages, if any, and for each message."""
    letters = SYSTEM * has_text(system) + "".join(memo.ask(_letter, api, items))
    return _TURN_OF_ITEMS.sub(_as_one_turn, letters) if api.joins_assistant_items else letters


def shapes_of(patient: Patient) -> frozenset[Shape]:
    prompt = patient.prompt
    return shapes_in(spell(patient.api, prompt.system, prompt.items, patient.memo))


def has_text(system: Raw) -> bool:
    return len(system) > 0 and system != _NULL


def shapes_in(letters: str) -> frozenset[Shape]:
    if not _ANY_SHAPE.search(letters):
        return frozenset()
    return frozenset(shape for shape in Shape if shape.pattern.search(letters))


class _Head(Struct, gc=False):
    """The fields of a message that tell who sent it, in any of the APIs."""

    role: str = ""
    type: str = "message"
    content: Raw = Raw()
    tool_calls: list[Raw] | None = None
    function_call: object = None


class _Part(Struct, gc=False):
    type: str = ""


_NULL = Raw(b"null")
_TURN_OF_ITEMS = re.compile("[IC][IC?]+")
_ANY_SHAPE = re.compile("|".join(shape.pattern.pattern for shape in Shape))
_head = msgspec.json.Decoder(_Head)
_parts = msgspec.json.Decoder(list[_Part])


def _as_one_turn(items: re.Match[str]) -> str:
    return items[0].replace(REPLY_ITEM, CALL) if CALL in items[0] else items[0]


def _letter(api: ConversationApi, item: Raw) -> str:
    try:
        head = _head.decode(item)
        is_list = bytes(memoryview(head.content)[:1]) == b"["
        parts = {part.type for part in _parts.decode(head.content)} if is_list else set()
    except (ValueError, RecursionError):
        return OTHER
    role = head.role.lower()
    if head.type in _OUTPUTS:
        return RESULT
    if role == "user" and "tool_result" in parts:
        return RESULT if len(parts) == 1 else RESULT_AND_WORDS
    if role != "assistant":
        return CALL if head.type.endswith("_call") else _BY_ROLE.get(role, OTHER)
    if api.joins_assistant_items:
        return REPLY_ITEM
    return CALL if head.tool_calls or head.function_call or "tool_use" in parts else REPLY
