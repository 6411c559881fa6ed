"""Ollama. It drops a long prompt's oldest messages and says nothing."""

import re

from cachetools import LRUCache

from skein_proxy.apis.base import Json
from skein_proxy.apis.framing import parse_object
from skein_proxy.apis.prompt import Prompt
from skein_proxy.apis.usage import Usage
from skein_proxy.backends import llama_cpp, other
from skein_proxy.backends.caller import Caller
from skein_proxy.backends.listing import Listing
from skein_proxy.backends.ollama_tokenizer import ESTIMATE, OllamaTokenizer, Vocabularies
from skein_proxy.backends.overflow import CUTS
from skein_proxy.backends.protocol import (
    LOAD_SECONDS,
    Backend,
    ErrorReply,
    Refusal,
    Setback,
    Target,
    Tokenizer,
    Traits,
)
from skein_proxy.backends.reports import at, entries_at, limit_at, texts_at
from skein_proxy.trim.size import json_bytes

DEFAULT_WINDOW = 4096  # with less than 24 GiB of video memory

# Older releases ignore the fields that ask for a whole prompt and no reply.
_RENDERS_SINCE = (0, 13)
# Ollama reloads the model when one of these options differs from the last request's.
_LOAD_OPTIONS = ("num_ctx", "num_batch", "num_gpu", "main_gpu", "use_mmap", "num_thread")
_BRIEFLY = "10s"
# From its llama-server runner, from its MLX runner, and llama-server's own words.
_TOO_LONG = re.compile(
    "prompt is longer than the context length|exceeds the model's maximum context length"
    "|exceeds the available context size"
)


def renders(version: str) -> bool:
    release = tuple(map(int, re.findall("[0-9]{1,6}", version)[:2]))
    return release >= _RENDERS_SINCE or release == (0, 0)  # built from source


class Ollama(Backend):
    name = "Ollama"
    how_to_enlarge = "Start Ollama with OLLAMA_CONTEXT_LENGTH=65536, or raise the model's num_ctx"
    counting = "with a tokenizer built from the model's vocabulary, on Ollama's own rendered prompt"
    estimate = ESTIMATE
    overflow = CUTS
    loads_on_demand = True

    def __init__(self) -> None:
        self._renders = False
        # Models with the same weights and options share a process, which /api/ps lists only under
        # the name that started it. This is the process that each of the others was last given.
        self._shared: LRUCache[object, object] = LRUCache(256)
        self._vocabularies = Vocabularies()

    @classmethod
    async def recognises(cls, listing: Listing, ask: Caller) -> bool:
        if not listing.is_served or listing.owner == other.LEMONADE:  # which has these routes too
            return False
        if not isinstance(at(await ask.probe("/api/version"), "version"), str):
            return False
        running = await ask.probe("/api/ps")
        return running is None or isinstance(running.get("models"), list)

    def load_options(self, prompt: Prompt) -> Json:
        given = prompt.options
        return {
            name: given[name] for name in _LOAD_OPTIONS if isinstance(given.get(name), int | float)
        }

    async def find(self, name: str, listing: Listing, ask: Caller) -> Target:
        return await self.find_with({}, name, listing, ask)

    async def find_with(self, options: Json, name: str, listing: Listing, ask: Caller) -> Target:
        self._renders = renders(str(at(await ask.get("/api/version"), "version")))
        listed = _named(name, await _entries("/api/tags", ask))
        if listed is None:
            return Target()
        digest, running = str(listed.get("digest")), await _entries("/api/ps", ask)
        shared = (each for each in running if _identity(each) == self._shared.get(digest))
        process = _named(name, running) or next(shared, None)
        window = limit_at(process, "context_length")
        return Target(
            listed["name"],
            bool(process or listed.get("remote_host")),  # such a model runs in the cloud
            window,
            version=digest,
            options=options,
            may_be_anothers=window != options.get("num_ctx"),
        )

    async def read_traits(self, target: Target, ask: Caller) -> Traits:
        """Read whether the model has vision, and the size of the prompt that its Modelfile adds."""
        shown = await _shown(target.id or "", ask)
        abilities = texts_at(shown, "capabilities")
        added = json_bytes([shown.get("system"), shown.get("messages")])
        return Traits("vision" in abilities if abilities else None, added)

    async def load(self, target: Target, name: str, ask: Caller, linger: bool) -> None:
        """Load the model with this request's options, even if it is running.

        It may be running at a size that another client chose, and our request would then reload it.
        """
        body = {"model": name, "options": target.options} | (
            {"keep_alive": _BRIEFLY} if linger else {}
        )
        await ask.anew(LOAD_SECONDS).call("POST", "/api/generate", body)
        is_listed = _named(name, await _entries("/api/ps", ask))
        if not is_listed and (process := await _process_with_weights_of(name, ask)):
            self._shared[target.version] = _identity(process)

    async def foresee_window(self, target: Target, ask: Caller) -> int | None:
        """Go by the request's `num_ctx`, then the model's, then a process with the same weights."""
        shown = await _shown(target.id or "", ask)
        own = re.search(r"^num_ctx +([0-9]{1,12})$", str(shown.get("parameters")), re.MULTILINE)
        window = limit_at(target.options, "num_ctx") or (int(own[1]) if own else target.window)
        if not window:
            twin = await _process_with_weights_of(target.id or "", ask)
            window = limit_at(twin, "context_length")
        family = at(shown, "model_info", "general.architecture")
        trained = limit_at(shown, "model_info", f"{family}.context_length")
        return window and min(window, trained or window)

    def advice(self, window: int | None) -> str | None:
        if window not in (None, DEFAULT_WINDOW):
            return super().advice(window)
        return (
            f"Ollama's default window is {DEFAULT_WINDOW} tokens on most machines, which is too "
            f"small for an agent. {self.how_to_enlarge}."
        )

    def tokenizer(self, target: Target, name: str, ask: Caller) -> Tokenizer:
        if target.id is None:
            return self.estimate
        return OllamaTokenizer(target, ask, self._vocabularies, self._renders)

    @staticmethod
    def read_usage(used: Usage, last: Json) -> Usage:
        """Add the prefill time, and take a cached count of 0 as unknown.

        Ollama does not report the tokens that it reused, though on the responses API it says 0.
        """
        nanoseconds = limit_at(last, "prompt_eval_duration")
        return Usage(
            used.prompt, used.reply, used.reused or None, nanoseconds and nanoseconds / 1e9
        )

    @staticmethod
    def read_setback(reply: ErrorReply) -> Setback | None:
        """Newer releases refuse for some models, and may pass llama-server's error on as text."""
        inner = parse_object(reply.words.encode(errors="replace")).get("error")
        error = inner if isinstance(inner, dict) else reply.error
        passed_on = llama_cpp.read_setback(ErrorReply(error, reply.status, reply.headers))
        return passed_on or (Refusal() if _TOO_LONG.search(reply.words) else None)


async def _entries(path: str, ask: Caller) -> list[Json]:
    return entries_at(await ask.get(path), "models", named_by="name")


def _identity(process: Json) -> object:
    return process["name"], process.get("digest"), process.get("context_length")


def _named(name: str, entries: list[Json]) -> Json | None:
    return next((entry for entry in entries if _in_full(entry["name"]) == _in_full(name)), None)


def _in_full(name: str) -> str:
    """Return a model's name in a form that can be compared.

    Ollama ignores case, and a name may leave out the registry, `library/` and `:latest`.
    """
    name = name.lower().removeprefix("registry.ollama.ai/").removeprefix("library/")
    return name if ":" in name.rpartition("/")[2] else f"{name}:latest"


async def _shown(name: str, ask: Caller) -> Json:
    return parse_object(await ask.call("POST", "/api/show", {"model": name}))


async def _process_with_weights_of(name: str, ask: Caller) -> Json | None:
    running = await _entries("/api/ps", ask)
    weights = await _weights(name, ask) if running else []
    for process in reversed(running) if weights else ():
        if await _weights(process["name"], ask) == weights:
            return process
    return None


async def _weights(name: str, ask: Caller) -> list[str]:
    """The files that a model is made from."""
    return re.findall("^FROM (.+)", str((await _shown(name, ask)).get("modelfile")), re.MULTILINE)
