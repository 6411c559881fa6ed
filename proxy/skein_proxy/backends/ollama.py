"""Ollama, through its three `/v1` APIs. It drops a long prompt's oldest messages and says nothing.

It has no route that counts. But it renders a prompt without running it, and hands out the model's
vocabulary, from which a tokenizer is built here.
"""

import asyncio
import re
from collections.abc import Sequence

import msgspec
from cachetools import LRUCache
from pydantic import OnErrorOmit

from skein_proxy.apis.base import Json
from skein_proxy.apis.usage import parse_object
from skein_proxy.backends.caller import Answer, Caller, CallFailed, Limit
from skein_proxy.backends.listing import Listing
from skein_proxy.backends.llama_server import LlamaServer
from skein_proxy.backends.protocol import (
    LOAD_SECONDS,
    Backend,
    ErrorReply,
    Overflow,
    Setback,
    Target,
    Tokenizer,
)
from skein_proxy.backends.vocabulary import LocalTokenizer, Vocabulary

DEFAULT_WINDOW = 4096  # with less than 24 GiB of video memory

# Older releases ignore the fields that ask for a whole prompt and no reply.
_RENDERS_SINCE = (0, 13)
_MOST_VOCABULARIES = 2  # each takes 20 to 100 MB
_BRIEFLY = "10s"


class Version(Answer):
    version: str

    @property
    def renders(self) -> bool:
        release = tuple(map(int, re.findall("[0-9]{1,6}", self.version)[:2]))
        return release >= _RENDERS_SINCE or release == (0, 0)  # built from source


class Entry(Answer):
    name: str
    digest: str = ""
    context_length: Limit = None  # in /api/ps, where it is the loaded one
    remote_host: str = ""  # in /api/tags, for a model that runs in the cloud


class Models(Answer):
    models: list[OnErrorOmit[Entry]]


class _Shown(msgspec.Struct):
    modelfile: str = ""
    capabilities: list[str] | None = None
    model_info: Vocabulary | None = None


class _Debug(msgspec.Struct):
    rendered_template: str


class _Rendered(msgspec.Struct, rename={"debug": "_debug_info"}):
    debug: _Debug


class Ollama(Backend):
    name = "Ollama"
    how_to_enlarge = "Start Ollama with OLLAMA_CONTEXT_LENGTH=65536, or raise the model's num_ctx"
    counting = "with a tokenizer built from the model's vocabulary, on Ollama's own rendered prompt"
    overflow = Overflow.CUTS
    loads_on_demand = True

    def __init__(self) -> None:
        self._renders = False
        # Models with the same weights and options share a process, which /api/ps lists only under
        # the name that started it. This is the process that each of the others was last given.
        self._shared: LRUCache[str, Entry] = LRUCache(256)
        self._tokenizers: LRUCache[object, LocalTokenizer | None] = LRUCache(_MOST_VOCABULARIES)
        self._building = asyncio.Lock()

    @classmethod
    async def recognises(cls, listing: Listing, ask: Caller) -> bool:
        if not await listing.is_served(ask):
            return False
        has_version = await ask.has("/api/version", Version)
        return has_version and await ask.has("/api/ps", Models, if_failing=True)

    async def find(self, name: str, listing: Listing, ask: Caller) -> Target:
        version = await ask.get("/api/version", Version)
        self._renders = bool(version and version.renders)
        listed = _named(name, await _entries("/api/tags", ask))
        if listed is None:
            return Target()
        running = await _entries("/api/ps", ask)
        process = _named(name, running)
        if process is None and self._shared.get(listed.digest) in running:
            process = self._shared[listed.digest]
        if process is None:
            return Target(listed.name, running=bool(listed.remote_host), version=listed.digest)
        return Target(listed.name, True, process.context_length, version=listed.digest)

    async def read_vision(self, target: Target, ask: Caller) -> bool | None:
        shown = await ask.post("/api/show", {"model": target.id}, _Shown)
        return None if shown.capabilities is None else "vision" in shown.capabilities

    async def load(self, target: Target, name: str, ask: Caller, linger: bool) -> None:
        """Even if it runs: at a size that a native client chose, our request would reload it."""
        body = {"model": name, "keep_alive": _BRIEFLY} if linger else {"model": name}
        await ask.anew(LOAD_SECONDS).call("POST", "/api/generate", body)
        running = await _entries("/api/ps", ask)
        if running and not _named(name, running):
            weights = await _weights(name, ask)
            for process in running:
                if weights and await _weights(process.name, ask) == weights:
                    self._shared[str(target.version)] = process

    def advice(self, window: int | None) -> str | None:
        if window not in (None, DEFAULT_WINDOW):
            return super().advice(window)
        return (
            f"Ollama's default window is {DEFAULT_WINDOW} tokens on most machines, which is too "
            f"small for an agent. {self.how_to_enlarge}."
        )

    def tokenizer(self, target: Target, name: str, ask: Caller) -> Tokenizer | None:
        return _OllamaTokenizer(self, target, ask) if target.id else None

    def read_setback(self, reply: ErrorReply) -> Setback | None:
        """Newer releases run some models in llama-server, and pass its refusal on as a string."""
        inner = parse_object(str(reply.error.get("message")).encode(errors="replace")).get("error")
        error = inner if isinstance(inner, dict) else reply.error
        return LlamaServer().read_setback(ErrorReply(error, reply.status, reply.headers))

    async def render(self, target: Target, chat: Json, ask: Caller) -> str:
        if not self._renders:
            raise CallFailed("this release of Ollama does not render prompts")
        body = {
            "model": target.id,
            "messages": [native for message in chat["messages"] for native in _native(message)],
            "tools": chat.get("tools"),
            "stream": False,
            "truncate": False,
            "_debug_render_only": True,
            "options": {"num_predict": 1},  # in case a release drops the field above
        }
        # This loads the model if another has pushed it out, and a timeout would abort the load.
        rendered = await ask.anew(LOAD_SECONDS).post("/api/chat", body, _Rendered)
        return rendered.debug.rendered_template

    async def local_tokenizer(self, target: Target, ask: Caller) -> LocalTokenizer:
        async with self._building:
            if target.version not in self._tokenizers:
                shown = await ask.post("/api/show", {"model": target.id, "verbose": True}, _Shown)
                self._tokenizers[target.version] = await asyncio.to_thread(_build, shown)
        tokenizer = self._tokenizers[target.version]
        if tokenizer is None:
            raise CallFailed("no tokenizer can be built from this model's vocabulary")
        return tokenizer


class _OllamaTokenizer:
    def __init__(self, ollama: Ollama, target: Target, ask: Caller) -> None:
        self._ollama = ollama
        self._target = target
        self._ask = ask

    async def render(self, chat: Json) -> str:
        return await self._ollama.render(self._target, chat, self._ask)

    async def count(self, texts: Sequence[str], starts_prompt: bool = False) -> list[int]:
        """Every prompt is taken to have an opening token, since not every file says so."""
        tokenizer = await self._ollama.local_tokenizer(self._target, self._ask)
        counts = await asyncio.to_thread(tokenizer.count, texts)
        return [counts[0] + starts_prompt, *counts[1:]] if counts else []


def _build(shown: _Shown) -> LocalTokenizer | None:
    try:
        return LocalTokenizer(shown.model_info or Vocabulary())
    except ValueError:
        return None


async def _entries(path: str, ask: Caller) -> list[Entry]:
    report = await ask.get(path, Models)
    return report.models if report else []


def _named(name: str, entries: list[Entry]) -> Entry | None:
    return next((entry for entry in entries if _in_full(entry.name) == _in_full(name)), None)


def _in_full(name: str) -> str:
    """Case does not matter, and the registry, its own namespace and `latest` go without saying."""
    name = name.lower().removeprefix("registry.ollama.ai/").removeprefix("library/")
    return name if ":" in name.rpartition("/")[2] else f"{name}:latest"


async def _weights(name: str, ask: Caller) -> list[str]:
    """The files that a model is made from."""
    shown = await ask.post("/api/show", {"model": name}, _Shown)
    return re.findall("^FROM (.+)", shown.modelfile, re.MULTILINE)


def _native(message: Json) -> list[Json]:
    """A chat message as /api/chat takes it. Ollama makes a message of each part of its content."""
    content = message.get("content")
    texts = [part["text"] for part in content] if isinstance(content, list) else [content]
    natives: list[Json] = [{"role": message.get("role"), "content": text} for text in texts or [""]]
    natives[-1] |= {
        "thinking": message.get("reasoning") or message.get("reasoning_content"),
        "tool_calls": [_native_call(call) for call in message.get("tool_calls") or ()],
        "tool_call_id": message.get("tool_call_id"),
        "tool_name": message.get("name"),
    }
    return natives


def _native_call(call: Json) -> Json:
    function = call.get("function") or call.get("custom") or {}
    given = function.get("arguments", function.get("input"))
    arguments = parse_object(given.encode()) if isinstance(given, str) else given
    if not (isinstance(arguments, dict) and arguments) and given not in (None, "{}", {}):
        arguments = {"input": given}  # it takes only an object, and this has to be counted
    return {
        "id": call.get("id"),
        "function": {"name": function.get("name"), "arguments": arguments},
    }
