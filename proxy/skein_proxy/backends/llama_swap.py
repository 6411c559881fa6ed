"""llama-swap: a front end that starts a llama-server for whichever model is asked for."""

import re
from collections.abc import Sequence
from urllib.parse import quote, unquote

from pydantic import AliasPath, Field, OnErrorOmit

from skein_proxy.apis.base import Json
from skein_proxy.backends import vllm
from skein_proxy.backends.caller import Answer, Caller, Limit
from skein_proxy.backends.listing import MODELS, Listed, Listing
from skein_proxy.backends.llama_server import LlamaServer, LlamaTokenizer
from skein_proxy.backends.protocol import ErrorReply, Setback, Target, Tokenizer

# A model's own routes are under this. It loads the model, and restarts its time to live.
_UPSTREAM = "/upstream/"
_PATH_SAFE = re.compile(r"[^\x00-\x1f\x7f\\]{1,256}")


class Entry(Listed):
    # Unlike a server's own, this is whatever was typed into the config.
    configured: Limit = Field(None, validation_alias=AliasPath("meta", "n_ctx"))
    aliases: list[str] | None = Field(
        None, validation_alias=AliasPath("meta", "llamaswap", "aliases")
    )


class _Process(Answer):
    model: str
    state: str
    cmd: str = ""


class Running(Answer):
    running: list[OnErrorOmit[_Process]]

    def has(self, model: str) -> bool:
        return any(each.model == model and each.state == "ready" for each in self.running)


def fits_in_path(model: str) -> bool:
    """Servers decode and then clean a path, so even a quoted `..` could reach another route."""
    return bool(_PATH_SAFE.fullmatch(model)) and not {"", ".", ".."} & set(model.split("/"))


class LlamaSwap(LlamaServer):
    name = "llama-swap"
    has_one_model = False
    loads_when_asked = True

    @classmethod
    async def recognises(cls, listing: Listing, ask: Caller) -> bool:
        return listing.owner == cls.name

    @staticmethod
    def split_prefix(prefix: str) -> tuple[str, str] | None:
        before, _, model = prefix.partition(_UPSTREAM)
        return (before, unquote(model)) if model else None

    async def find(self, name: str, listing: Listing, ask: Caller) -> Target:
        entry = listing.find(name, Entry)
        if not (entry and fits_in_path(entry.id)):
            return Target()
        running = await ask.get("/running", Running)
        return Target(
            entry.id, bool(running and running.has(entry.id)), configured=entry.configured
        )

    async def command_line(self, target: Target, ask: Caller) -> Sequence[str]:
        running = await ask.get("/running", Running) or Running(running=[])
        return next((each.cmd.split() for each in running.running if each.model == target.id), [])

    async def read_window(self, target: Target, ask: Caller) -> int | None:
        """The model may run in vLLM, which has its window in its own list."""
        window = await super().read_window(target, ask)
        listing = None if window else await ask.get(_root_of(target) + MODELS, Listing)
        entries = listing.entries(vllm.Entry) if listing and listing.owner == vllm.OWNER else []
        return entries[0].max_model_len if entries else window

    def read_setback(self, reply: ErrorReply) -> Setback | None:
        return super().read_setback(reply) or vllm.read_refusal(reply)

    async def is_awake(self, target: Target, ask: Caller) -> bool:
        return target.running

    def props_path(self, target: Target) -> str:
        return f"{_root_of(target)}/props"

    def tokenizer(self, target: Target, name: str, ask: Caller) -> Tokenizer | None:
        return LlamaTokenizer(ask, target.id, _root_of(target)) if target.id else None

    @staticmethod
    def is_loading_text(event: Json) -> bool:
        """It is not marked, but a model's own chunks have an id, an index and more."""
        match event:
            case {"choices": [{"delta": {"reasoning_content": str()}} as choice]}:
                return len(event) == len(choice) == 1
        return False


def _root_of(target: Target) -> str:
    return _UPSTREAM + quote(target.id or "", safe="/:")
