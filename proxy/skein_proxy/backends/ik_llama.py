"""ik_llama.cpp: a fork that lists itself as llama.cpp, but cuts a long prompt silently."""

from skein_proxy.backends.caller import Caller
from skein_proxy.backends.listing import Listing
from skein_proxy.backends.llama_server import OWNER
from skein_proxy.backends.other import Entry, Other
from skein_proxy.backends.protocol import ErrorReply, Overflow, Refusal, Setback, Target
from skein_proxy.window.pool import Slots

# With --no-context-shift it refuses, as a 500 of no particular type.
_OVERFLOW_WORDS = "exceeds the available context size"


class IkLlama(Other):
    name = "ik_llama.cpp"
    how_to_enlarge = "Start the server with a larger --ctx-size"
    counting = "with the server's own tokenizer and chat template"
    overflow = Overflow.CUTS
    has_one_model = True
    guard = None

    @classmethod
    async def recognises(cls, listing: Listing, ask: Caller) -> bool:
        marked = (entry.max_model_len and not entry.window for entry in listing.entries(Entry))
        return listing.owner == OWNER and any(marked)

    async def find(self, name: str, listing: Listing, ask: Caller) -> Target:
        """Its `max_model_len` is for all slots together. One slot's window is in /props."""
        return next((Target(entry.id, running=True) for entry in listing.entries(Entry)), Target())

    async def read_slots(self, target: Target, ask: Caller) -> Slots | None:
        """Each has memory of its own."""
        return None

    def read_setback(self, reply: ErrorReply) -> Setback | None:
        in_words = _OVERFLOW_WORDS in str(reply.error.get("message"))
        return super().read_setback(reply) or (Refusal("server", None, None) if in_words else None)
