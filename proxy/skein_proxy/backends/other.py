"""A server that no other file recognises, or that has not been identified yet."""

from typing import ClassVar

from skein_proxy.apis.base import Api
from skein_proxy.apis.prompt import Prompt
from skein_proxy.backends import llama_server
from skein_proxy.backends.caller import Caller, Limit
from skein_proxy.backends.listing import Listing
from skein_proxy.backends.llama_server import LlamaServer
from skein_proxy.backends.llama_skein import LlamaSkein
from skein_proxy.backends.protocol import ErrorReply, Overflow, Refusal, Setback, Target
from skein_proxy.window.guard import Guard

OVERFLOW_CODE = "context_length_exceeded"  # OpenAI's


class Entry(llama_server.Entry):
    max_model_len: Limit = None


class Other(LlamaServer):
    """It may be llama.cpp or one of its front ends in disguise, so their ways are tried."""

    name = "an OpenAI-compatible server"
    how_to_enlarge = "Start the server with a larger context size"
    counting = "with llama.cpp's routes if it has them, or else by a cautious estimate"
    overflow = Overflow.UNKNOWN
    has_one_model = False
    guard: ClassVar[Guard | None] = LlamaSkein.guard

    @classmethod
    async def recognises(cls, listing: Listing, ask: Caller) -> bool:
        return True

    async def find(self, name: str, listing: Listing, ask: Caller) -> Target:
        """A server with one model often answers to any name, so that one's window is taken."""
        entries = listing.entries(Entry)
        named = [entry for entry in entries if entry.id == name]
        for entry in named or (entries if len(entries) == 1 else []):
            window = entry.window or entry.max_model_len
            return Target(entry.id if named else None, True, window, version=entry.file_size)
        return Target(running=True)

    def hides_mcp_tools(self, api: Api, prompt: Prompt) -> bool:
        return False

    def read_setback(self, reply: ErrorReply) -> Setback | None:
        setback = LlamaSkein().read_setback(reply)
        if setback is None and OVERFLOW_CODE in (reply.error.get("code"), reply.error.get("type")):
            return Refusal("server", None, None)
        return setback
