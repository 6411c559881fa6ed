"""oMLX, for Macs. It refuses what does not fit its window, and what does not fit its memory."""

import re
from collections.abc import Sequence

from skein_proxy.apis.base import Json
from skein_proxy.backends import vllm
from skein_proxy.backends.caller import Caller
from skein_proxy.backends.listing import Listing
from skein_proxy.backends.protocol import Backend, ErrorReply, Refusal, Setback, Target, Tokenizer
from skein_proxy.backends.reports import at, limit_at

OWNER = "omlx"
MEMORY_CODES = ("prefill_memory_exceeded", "prefill_memory_aborted")

# The first two have no code, and nor has any error in a stream of the messages API.
_TOO_LONG = re.compile("Prompt (?:is )?too long|Prompt leaves no completion capacity")
_CAP_TOO_HIGH = re.compile(r"max_tokens=[0-9]+ exceeds available_tokens")
_NO_MEMORY = re.compile("oMLX (?:prefill )?memory guard")
_OPENING_EVENTS = ("ping", "message_start", "response.created", "response.in_progress")


class Omlx(Backend):
    name = "oMLX"
    how_to_enlarge = "Raise the model's context window in oMLX's settings"
    counting = "with the server's own tokenizer, if it has that route"
    refusal_type = "invalid_request_error"
    refusal_has_figures = False
    stores_replies = True

    @classmethod
    async def recognises(cls, listing: Listing, ask: Caller) -> bool:
        return listing.owner == OWNER

    async def find(self, name: str, listing: Listing, ask: Caller) -> Target:
        """Older releases list no window. Names are matched whatever their case."""
        alike = (each for each in listing.entries if each["id"].lower() == name.lower())
        entry = listing.find(name) or next(alike, {})
        return Target(entry.get("id"), True, limit_at(entry, "max_model_len"))

    async def is_awake(self, target: Target, ask: Caller) -> bool:
        return False  # the list does not say, and counting loads the model

    def tokenizer(self, target: Target, name: str, ask: Caller) -> Tokenizer:
        return OmlxTokenizer(ask, target.id or name)

    @staticmethod
    def read_setback(reply: ErrorReply) -> Setback | None:
        failed = at(reply.error, "response", "error")  # in a `response.failed` event
        code, words = at(failed or reply.error, "code"), str(at(failed, "message") or reply.words)
        if code in MEMORY_CODES or _NO_MEMORY.search(words):
            return Refusal("memory", lacks_memory=True)
        if _CAP_TOO_HIGH.search(words):
            return Refusal(counts_cap=True)
        return Refusal() if _TOO_LONG.search(words) else None

    @staticmethod
    def is_preamble(event: Json) -> bool:
        """It begins a stream before the prefill, in which it may run out of memory."""
        match event:
            case {"choices": [{"delta": dict(delta)} as choice]}:
                said = (value for key, value in delta.items() if key != "role")
                return not (any(said) or choice.get("finish_reason"))
        return event.get("type") in _OPENING_EVENTS


class OmlxTokenizer:
    """Its /tokenize is vLLM's, but no route shows the rendered prompt, so that is estimated."""

    is_exact, can_render = True, False

    def __init__(self, ask: Caller, model: str) -> None:
        self._ask = ask
        self._model = model

    async def render(self, chat: Json) -> str:
        return await Omlx.estimate.render(chat)

    async def count(self, texts: Sequence[str], starts_prompt: bool = False) -> list[int]:
        return await vllm.count_texts(self._ask, self._model, texts)
