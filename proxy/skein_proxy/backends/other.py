"""A server that no other file recognises, or that has not been identified yet."""

import re

from skein_proxy.backends import llama_cpp
from skein_proxy.backends.caller import Caller
from skein_proxy.backends.listing import Listing
from skein_proxy.backends.llama_skein import LlamaSkein
from skein_proxy.backends.overflow import MAY_CUT, REFUSES
from skein_proxy.backends.protocol import Backend, ErrorReply, Refusal, Setback, Target, Tokenizer
from skein_proxy.backends.reports import limit_at

OVERFLOW_CODE = "context_length_exceeded"  # OpenAI's
LEMONADE = "lemonade"  # unlike other servers', the `context_length` in its list is the window
REFUSING_OWNERS = (LEMONADE, "sglang", "tabbyAPI")

# SGLang's, which needs the prompt and the whole output cap to fit together.
_SGLANG_TYPES = ("BadRequest", "BadRequestError")
_SGLANG_WORDS = re.compile("model's (?:maximum )?context length (?:of|\\()")


class Other(Backend):
    """An unknown server. It may be llama.cpp or a front end, so we try their routes and errors."""

    name = "an OpenAI-compatible server"
    how_to_enlarge = "Start the server with a larger context size"
    counting = "with llama.cpp's routes if it has them, or else by a cautious estimate"
    overflow = MAY_CUT
    refusal_has_figures = False
    guard = LlamaSkein.guard
    read_usage = staticmethod(llama_cpp.with_timings)

    @classmethod
    async def recognises(cls, listing: Listing, ask: Caller) -> bool:
        return True

    async def find(self, name: str, listing: Listing, ask: Caller) -> Target:
        """Find the model by name. If the server lists only one, take its window for any name.

        A server with one model often answers to any name.
        """
        self.overflow = REFUSES if listing.owner in REFUSING_OWNERS else MAY_CUT
        named = listing.find(name)
        entry = named or (listing.entries[0] if len(listing.entries) == 1 else {})
        field = "context_length" if listing.owner == LEMONADE else "max_model_len"
        window = llama_cpp.listed_window(entry) or limit_at(entry, field)
        return Target(
            name if named else None, True, window, version=limit_at(entry, "meta", "size")
        )

    async def read_window(self, target: Target, ask: Caller) -> int | None:
        return await llama_cpp.read_window(ask)

    def tokenizer(self, target: Target, name: str, ask: Caller) -> Tokenizer:
        return llama_cpp.LlamaTokenizer(ask, target.id or name)

    @staticmethod
    def read_setback(reply: ErrorReply) -> Setback | None:
        kind = reply.error.get("type")
        if kind in _SGLANG_TYPES and _SGLANG_WORDS.search(reply.words):
            return Refusal(counts_cap=True)
        by_code = Refusal() if OVERFLOW_CODE in (reply.error.get("code"), kind) else None
        return LlamaSkein.read_setback(reply) or by_code
