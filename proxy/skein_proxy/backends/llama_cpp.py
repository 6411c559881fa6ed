"""The routes and errors of llama.cpp, which its forks and front ends share with it."""

from collections.abc import Sequence

import msgspec

from skein_proxy.apis.base import Json, positive_int
from skein_proxy.apis.mending.media import IN_RESULTS
from skein_proxy.apis.usage import Usage
from skein_proxy.backends.caller import Caller, CallFailed
from skein_proxy.backends.protocol import ErrorReply, PoolFull, Refusal, Setback, Unsupported
from skein_proxy.backends.reports import limit_at

OWNER = "llamacpp"
PROPS = "/props"
OVERFLOW_TYPE = "exceed_context_size_error"
POOL_FULL = "Context size has been exceeded"

# These errors have no type or code of their own.
_BY_WORDS: dict[str, Setback] = {
    POOL_FULL: PoolFull(),
    **{f"{kind} input is not supported": Unsupported(kind) for kind in ("image", "audio", "video")},
    "Output of tool call should be 'Input text'": Unsupported(IN_RESULTS),  # on the responses API
}
# /tokenize takes a list that mixes texts with token ids, and hands the ids back unchecked. An id
# that no vocabulary has thus keeps many texts apart in one call.
_SEPARATOR = -1


def overflow_fields(prompt_tokens: int, window: int) -> Json:
    """Return the size fields of a refusal. Agents know these names, so our own error has them."""
    return {"n_prompt_tokens": prompt_tokens, "n_ctx": window}


def listed_window(entry: Json) -> int | None:
    """Return a model list entry's window. Its `context_length` is only the training length."""
    return limit_at(entry, "meta", "n_ctx")


async def read_window(ask: Caller, props: str = PROPS) -> int | None:
    return limit_at(await ask.get(props), "default_generation_settings", "n_ctx")


def with_timings(used: Usage, last: Json) -> Usage:
    """Return the usage, completed from the `timings` in a reply's last object.

    A chat stream has no usage unless the client asks for it, but it does end with timings.
    """
    match last:
        case {"timings": {"prompt_n": int(read), "predicted_n": int(written)} as timings}:
            reused = positive_int(timings.get("cache_n")) or 0
            spent = timings.get("prompt_ms")
            seconds = spent / 1e3 if isinstance(spent, int | float) else None
            return Usage(used.prompt or read + reused, used.reply or written, reused, seconds)
    return used


def read_setback(reply: ErrorReply) -> Setback | None:
    """Return the setback that an error stands for, if any.

    Only the error's type marks an overflow. Statuses 400, 413 and 200 can each carry an overflow,
    and other errors too.
    """
    if reply.error.get("type") != OVERFLOW_TYPE:
        return next(
            (each for words, each in _BY_WORDS.items() if reply.words.startswith(words)), None
        )
    form = "server"
    if reply.status == 200:
        form = "after_loading" if reply.after_loading else "in_stream"
    return Refusal(form, limit_at(reply.error, "n_ctx"), limit_at(reply.error, "n_prompt_tokens"))


class _Rendered(msgspec.Struct):
    prompt: str


class _Tokens(msgspec.Struct):
    tokens: list[int]


class LlamaTokenizer:
    is_exact = can_render = True

    def __init__(self, ask: Caller, model: str) -> None:
        self._ask = ask
        self._model = model

    async def render(self, chat: Json) -> str:
        body = chat | {"model": self._model}
        return (await self._ask.post("/apply-template", body, _Rendered)).prompt

    async def count(self, texts: Sequence[str], starts_prompt: bool = False) -> list[int]:
        content = [item for text in texts for item in (text, _SEPARATOR)]
        body = {"content": content, "add_special": starts_prompt, "model": self._model}
        tokens = (await self._ask.post("/tokenize", body, _Tokens)).tokens
        if tokens.count(_SEPARATOR) != len(texts):
            raise CallFailed("/tokenize did not keep the texts apart")
        counts, start = [], 0
        for _ in texts:
            end = tokens.index(_SEPARATOR, start)
            counts.append(end - start)
            start = end + 1
        return counts
