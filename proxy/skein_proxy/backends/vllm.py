"""vLLM. It counts for us and refuses what does not fit, but its refusal has no usable figures."""

import re
from collections.abc import Sequence

import msgspec

from skein_proxy.apis.base import Json
from skein_proxy.backends.caller import Caller, CallFailed
from skein_proxy.backends.listing import Listing
from skein_proxy.backends.protocol import (
    Backend,
    ErrorReply,
    Refusal,
    Setback,
    Target,
    Tokenizer,
    Unsupported,
)
from skein_proxy.backends.reports import limit_at

OWNER = "vllm"
OVERFLOW_TYPE = "BadRequestError"
OVERFLOW_PARAMS = ("input_tokens", "input_text")

# The messages API has no `param`, and nor have older releases, so there the words decide.
_OVERFLOW_WORDS = re.compile("maximum context length|context length is only|maximum model length")
# Older releases refuse unless the prompt and the whole output cap fit together.
_CAP_WORDS = re.compile(
    r"[1-9][0-9]* output tokens|in the completion|for the completion|tokens' is too large"
)

# /tokenize takes one text. A control character is a token of its own in every vocabulary, and so
# keeps many texts apart in one call.
_SEPARATOR, _STAND_IN = "\x02", "\x03"


def read_refusal(reply: ErrorReply) -> Refusal | None:
    error, words = reply.error, reply.words
    if error.get("type") != OVERFLOW_TYPE:
        return None
    if error.get("param") not in OVERFLOW_PARAMS and not _OVERFLOW_WORDS.search(words):
        return None
    return Refusal(counts_cap=bool(_CAP_WORDS.search(words)))


class Vllm(Backend):
    name = "vLLM"
    how_to_enlarge = "Start vLLM with a larger --max-model-len"
    counting = "with the server's own tokenizer and chat template"
    refusal_type = OVERFLOW_TYPE
    refusal_has_figures = False
    stores_replies = True

    @classmethod
    async def recognises(cls, listing: Listing, ask: Caller) -> bool:
        return listing.owner == OWNER

    async def find(self, name: str, listing: Listing, ask: Caller) -> Target:
        entry = listing.find(name) if name else listing.entries[0]
        if entry is None:
            return Target()
        parent = listing.find(str(entry.get("parent")))  # a LoRA adapter has its parent's window
        window = limit_at(entry, "max_model_len") or limit_at(parent, "max_model_len")
        return Target(entry["id"], True, window, version=str(entry.get("root")))

    def tokenizer(self, target: Target, name: str, ask: Caller) -> Tokenizer:
        return VllmTokenizer(ask, target.id or name)

    @staticmethod
    def read_setback(reply: ErrorReply) -> Setback | None:
        if "is not a multimodal model" in reply.words:
            return Unsupported("image")
        return read_refusal(reply)


class _TokenIds(msgspec.Struct):
    tokens: list[int]


class _Text(msgspec.Struct):
    prompt: str


class VllmTokenizer:
    is_exact = can_render = True

    def __init__(self, ask: Caller, model: str) -> None:
        self._ask = ask
        self._model = model

    async def render(self, chat: Json) -> str:
        """Return the rendered prompt. vLLM gives it only as tokens, so those are detokenized."""
        messages = [
            {"reasoning": message["reasoning_content"], **message}
            if "reasoning_content" in message
            else message
            for message in chat["messages"]
        ]
        tokens = await _tokenize(self._ask, self._model, chat | {"messages": messages})
        body = {"model": self._model, "tokens": tokens}
        return (await self._ask.post("/detokenize", body, _Text)).prompt

    async def count(self, texts: Sequence[str], starts_prompt: bool = False) -> list[int]:
        return await count_texts(self._ask, self._model, texts)


async def count_texts(ask: Caller, model: str, texts: Sequence[str]) -> list[int]:
    """Count each text. No opening token is added, since a rendered prompt has it already."""
    filled = [text.replace(_SEPARATOR, _STAND_IN) + _SEPARATOR for text in texts if text]
    if not filled:
        return [0] * len(texts)
    tokens = await _tokenize(ask, model, {"prompt": "".join(filled), "add_special_tokens": False})
    ends = [at for at, token in enumerate(tokens) if token == tokens[-1]]
    if len(ends) != len(filled):
        raise CallFailed("/tokenize did not keep the texts apart")
    counts = (end - start - 1 for start, end in zip([-1, *ends], ends, strict=False))
    return [next(counts) if text else 0 for text in texts]


async def _tokenize(ask: Caller, model: str, body: Json) -> list[int]:
    return (await ask.post("/tokenize", body | {"model": model}, _TokenIds)).tokens
