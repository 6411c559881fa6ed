"""A server that no other file recognises, or that has not been identified yet."""

from skein_proxy.backends.caller import Caller
from skein_proxy.backends.listing import Listing
from skein_proxy.backends.llama_server import Entry, LlamaServer
from skein_proxy.backends.llama_skein import LlamaSkein
from skein_proxy.backends.protocol import ErrorReply, Setback, Target


class Other(LlamaServer):
    """It may be llama.cpp or one of its front ends in disguise, so their ways are tried."""

    name = "an OpenAI-compatible server"
    has_one_model = False
    guard = LlamaSkein.guard

    @classmethod
    async def recognises(cls, listing: Listing, ask: Caller) -> bool:
        return True

    async def find(self, name: str, listing: Listing, ask: Caller) -> Target:
        named = (entry for entry in listing.entries(Entry) if entry.id == name)
        return next((entry.as_target(running=True) for entry in named), Target(running=True))

    def read_setback(self, reply: ErrorReply) -> Setback | None:
        return LlamaSkein().read_setback(reply)
