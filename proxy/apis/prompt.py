"""A quick look at a request body: enough to route and size it, without building its messages."""

import codecs

import msgspec
from msgspec import Raw, Struct

from proxy.backend import contract

_NOTHING = Raw()


class Prompt(Struct, gc=False):
    """The fields that matter in any of the APIs. `Raw` values are views into the body."""

    model: str | None = None
    messages: list[Raw] | None = None
    input: list[Raw] | str | None = None
    tools: Raw = _NOTHING
    system: Raw = _NOTHING
    instructions: Raw = _NOTHING
    # In llama-server's order of precedence.
    n_predict: object = None
    max_completion_tokens: object = None
    max_tokens: object = None
    max_output_tokens: object = None

    @property
    def output_cap(self) -> int | None:
        for cap in (self.n_predict, self.max_completion_tokens, self.max_tokens, self.max_output_tokens):
            if cap is not None:
                return contract.positive_int(cap)
        return None

    @property
    def items(self) -> list[Raw]:
        return self.messages or (self.input if isinstance(self.input, list) else [])


class _Guarded(Struct, gc=False):
    role: str = ""
    content: Raw = _NOTHING


_prompt = msgspec.json.Decoder(Prompt)
_guarded = msgspec.json.Decoder(_Guarded)
_fields = msgspec.json.Decoder(dict[str, Raw])


def peek(body: bytes) -> Prompt | None:
    """None for a body that is not a request we understand."""
    try:
        return _prompt.decode(body.removeprefix(codecs.BOM_UTF8))
    except (ValueError, RecursionError):
        return None


def fields(body: bytes) -> dict[str, Raw] | None:
    """The top-level fields, unparsed; None for a body that is not a JSON object."""
    try:
        return _fields.decode(body.removeprefix(codecs.BOM_UTF8))
    except (ValueError, RecursionError):
        return None


def guard_count(prompt: Prompt) -> int:
    """The bytes that llama-skein's guard counts, escapes and spaces as they were sent."""
    try:
        messages = [_guarded.decode(message) for message in prompt.messages or ()]
    except (ValueError, RecursionError):
        return 0  # the guard lets through what it cannot read
    return sum(contract.guard_bytes(message.role, len(message.content)) for message in messages)
