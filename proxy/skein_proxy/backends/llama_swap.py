"""llama-swap: a front end that starts a server for whichever model is asked for."""

import re
from collections.abc import Sequence
from urllib.parse import quote, unquote

from skein_proxy.apis.base import Json
from skein_proxy.backends import llama_cpp, vllm
from skein_proxy.backends.caller import Caller
from skein_proxy.backends.listing import MODELS, Listing
from skein_proxy.backends.llama_server import LlamaServer
from skein_proxy.backends.overflow import UNSEEN
from skein_proxy.backends.protocol import LOAD_SECONDS, Backend, ErrorReply, Server, Setback, Target
from skein_proxy.backends.reports import entries_at, limit_at

# A model's own routes are under this path. A call there loads it, and restarts its time to live.
_UPSTREAM = "/upstream/"
_PATH_SAFE = re.compile(r"[^\x00-\x1f\x7f\\]{1,256}")


def fits_in_path(model: str) -> bool:
    """Return True if a model's name is safe to put in a URL path.

    Servers decode and then clean a path, so even a quoted `..` could reach another route.
    """
    return bool(_PATH_SAFE.fullmatch(model)) and not {"", ".", ".."} & set(model.split("/"))


class FrontEnd(Backend):
    """What llama-swap and its fork have in common."""

    how_to_enlarge = "Give the model a larger context size in the front end's config"
    counting = "as the server behind it counts them"
    refusal_type = llama_cpp.OVERFLOW_TYPE
    loads_on_demand = loads_when_asked = True

    @classmethod
    async def recognises(cls, listing: Listing, ask: Caller) -> bool:
        return listing.owner == cls.name

    @staticmethod
    def split_prefix(prefix: str) -> tuple[str, str] | None:
        before, _, model = prefix.partition(_UPSTREAM)
        return (before, unquote(model)) if model else None

    def server_of(self, target: Target) -> Server:
        """Assume that llama-server runs the model, as it most often does."""
        if target.id is None:
            return super().server_of(target)
        return Server(LlamaServer(), target, self.overflow, _UPSTREAM + quote(target.id, safe="/:"))

    async def command_line(self, target: Target, ask: Caller) -> Sequence[str]:
        return str((await _process_of(target.id, ask)).get("cmd", "")).split()

    async def load(self, target: Target, name: str, ask: Caller, linger: bool) -> None:
        if target.id:
            await ask.anew(LOAD_SECONDS).call("GET", self.server_of(target).root + MODELS)

    @staticmethod
    def read_setback(reply: ErrorReply) -> Setback | None:
        """Read llama.cpp's and vLLM's errors, since a server can refuse before it is identified."""
        return llama_cpp.read_setback(reply) or vllm.read_refusal(reply)


class LlamaSwap(FrontEnd):
    name = "llama-swap"
    overflow = UNSEEN  # it can run any server

    async def find(self, name: str, listing: Listing, ask: Caller) -> Target:
        entry = listing.find(name, "meta", "llamaswap", "aliases")
        if not (entry and fits_in_path(entry["id"])):
            return Target()
        is_running = (await _process_of(entry["id"], ask)).get("state") == "ready"
        # Unlike a server's own, this size is whatever was typed into the config.
        return Target(entry["id"], is_running, configured=limit_at(entry, "meta", "n_ctx"))

    @staticmethod
    def is_loading_text(event: Json) -> bool:
        """Return True for a bare chunk of reasoning, since loading text has no mark of its own.

        A model's own chunks have an id, an index and more.
        """
        match event:
            case {"choices": [{"delta": {"reasoning_content": str()}} as choice]}:
                return len(event) == len(choice) == 1
        return False


async def _process_of(model: str | None, ask: Caller) -> Json:
    running = entries_at(await ask.get("/running"), "running", named_by="model")
    return next((each for each in running if each["model"] == model), {})
