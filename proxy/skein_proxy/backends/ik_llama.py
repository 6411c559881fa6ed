"""ik_llama.cpp: a fork that lists itself as llama.cpp, but cuts a long prompt silently."""

from skein_proxy.backends import llama_cpp
from skein_proxy.backends.caller import Caller
from skein_proxy.backends.listing import Listing
from skein_proxy.backends.overflow import CUTS
from skein_proxy.backends.protocol import Backend, ErrorReply, Refusal, Setback, Target, Tokenizer
from skein_proxy.backends.reports import limit_at

# With --no-context-shift it refuses, as a 500 of no particular type.
_OVERFLOW_WORDS = "exceeds the available context size"


class IkLlama(Backend):
    name = "ik_llama.cpp"
    how_to_enlarge = "Start the server with a larger --ctx-size"
    counting = "with the server's own tokenizer and chat template"
    overflow = CUTS
    has_one_model = True
    read_usage = staticmethod(llama_cpp.with_timings)

    @classmethod
    async def recognises(cls, listing: Listing, ask: Caller) -> bool:
        return listing.owner == llama_cpp.OWNER and any(
            limit_at(entry, "max_model_len") and not llama_cpp.listed_window(entry)
            for entry in listing.entries
        )

    async def find(self, name: str, listing: Listing, ask: Caller) -> Target:
        return Target(listing.entries[0]["id"], running=True)

    async def read_window(self, target: Target, ask: Caller) -> int | None:
        """Read the window from /props. The listed `max_model_len` is for all slots together."""
        return await llama_cpp.read_window(ask)

    def tokenizer(self, target: Target, name: str, ask: Caller) -> Tokenizer:
        return llama_cpp.LlamaTokenizer(ask, target.id or name)

    @staticmethod
    def read_setback(reply: ErrorReply) -> Setback | None:
        in_words = Refusal() if _OVERFLOW_WORDS in reply.words else None
        return llama_cpp.read_setback(reply) or in_words
