"""A quick look at a request body: enough to route and size it, without building its messages."""

import codecs
from collections.abc import Sequence
from itertools import takewhile

import msgspec
from msgspec import Raw, Struct

from skein_proxy.apis.base import CAP_FIELDS, ROLES, ConversationApi, Json, positive_int
from skein_proxy.trim.conversation import Role
from skein_proxy.window.guard import Guard

_NOTHING = Raw()


class Prompt(Struct, gc=False):
    """The fields of a request that routing and sizing need. `Raw` values are views of the body."""

    model: str = ""
    output_cap: int | None = None
    stream: bool | None = None
    has_messages: bool = False  # the body has `messages` rather than `input`
    tools: Raw = _NOTHING
    system: Raw = _NOTHING
    items: Sequence[Raw] = ()  # the messages
    allows_storing: bool = True
    options: Json = {}  # for the server, where the API has such a field


class _Request(Struct, gc=False):
    """The fields that matter in any of the APIs."""

    model: str | None = None
    messages: list[Raw] | None = None
    input: list[Raw] | str | None = None
    tools: Raw = _NOTHING
    system: Raw = _NOTHING
    instructions: Raw = _NOTHING
    stream: object = None
    store: object = None
    options: object = None
    n_predict: object = None
    max_completion_tokens: object = None
    max_tokens: object = None
    max_output_tokens: object = None

    @property
    def output_cap(self) -> int | None:
        for name in CAP_FIELDS:
            if (cap := getattr(self, name)) is not None:
                return positive_int(cap)
        return None


class _Guarded(Struct, gc=False):
    role: str = ""
    content: Raw = _NOTHING


class _Anything(Struct, gc=False):
    pass


_anything = msgspec.json.Decoder(_Anything)
_request = msgspec.json.Decoder(_Request)
_guarded = msgspec.json.Decoder(_Guarded)
_fields = msgspec.json.Decoder(dict[str, Raw])


def peek(body: bytes) -> Prompt | None:
    """Return the body's `Prompt`, or None if it is not a request that we understand."""
    try:
        return read_prompt(body)
    except (ValueError, RecursionError):
        return None


def read_prompt(body: bytes) -> Prompt:
    """Return the body's `Prompt`. Raises `ValueError`, or `RecursionError` if it nests too deep."""
    request = _request.decode(body.removeprefix(codecs.BOM_UTF8))
    items = request.messages or request.input or ()
    options = request.options if isinstance(request.options, dict) else {}
    # A server heeds only its own API's cap. Assuming the larger never leaves too little room.
    cap = max(request.output_cap or 0, positive_int(options.get("num_predict")) or 0)
    return Prompt(
        request.model or "",
        cap or None,
        request.stream if isinstance(request.stream, bool) else None,
        bool(request.messages),
        request.tools,
        request.system or request.instructions,
        [Raw(msgspec.json.encode(items))] if isinstance(items, str) else items,
        request.store is not False,
        options,
    )


def fields(body: bytes) -> dict[str, Raw] | None:
    """The top-level fields, unparsed; None for a body that is not a JSON object."""
    try:
        return _fields.decode(body.removeprefix(codecs.BOM_UTF8))
    except (ValueError, RecursionError):
        return None


def with_fields(body: bytes, new: Json) -> bytes:
    """Return the body with these top-level fields replaced. The others keep their bytes."""
    return msgspec.json.encode({**(fields(body) or {}), **new})


def with_cap(api: ConversationApi, body: bytes, cap: int) -> bytes:
    return with_fields(body, api.with_cap(fields(body) or {}, cap))


def is_object(body: bytes) -> bool:
    """Return True if the body is a JSON object. The check builds no values in memory."""
    try:
        return _anything.decode(body.removeprefix(codecs.BOM_UTF8)) is not None
    except (ValueError, RecursionError):
        return False


def fixed_share(prompt: Prompt) -> float:
    """How much of a prompt's bytes are its tools and its opening system messages."""
    outside = len(prompt.tools) + len(prompt.system)
    opening = system_messages(prompt)
    return (outside + sum(map(len, opening))) / max(outside + sum(map(len, prompt.items)), 1)


def system_messages(prompt: Prompt) -> list[Raw]:
    """The system messages that the prompt opens with."""
    return list(takewhile(_is_system_message, prompt.items))


def _is_system_message(item: Raw) -> bool:
    try:
        return ROLES.get(_guarded.decode(item).role.lower()) is Role.SYSTEM
    except (ValueError, RecursionError):
        return False


def guard_count(prompt: Prompt, guard: Guard) -> int:
    """The bytes that the guard counts, escapes and spaces as they were sent."""
    try:
        messages = map(_guarded.decode, prompt.items if prompt.has_messages else ())
        return sum(guard.message_bytes(each.role, len(each.content)) for each in messages)
    except (ValueError, RecursionError):
        return 0  # the guard lets through what it cannot read
