"""llama.cpp's llama-server, with one model or as a router of several."""

import re
from collections.abc import Sequence
from urllib.parse import quote

import msgspec

from skein_proxy.apis import MESSAGES, RESPONSES
from skein_proxy.apis.base import Api, Json
from skein_proxy.apis.prompt import Prompt, fields
from skein_proxy.backends import llama_cpp
from skein_proxy.backends.caller import Caller
from skein_proxy.backends.listing import Listing
from skein_proxy.backends.protocol import Backend, Target, Tokenizer, Traits
from skein_proxy.backends.reports import at, flag_at, limit_at, texts_at
from skein_proxy.window.pool import Slots

DEFAULT_URLS = ("http://127.0.0.1:8080", "http://127.0.0.1:9931")  # of older and newer builds
MCP_TOOLS_HIDDEN = (
    "llama-server leaves out MCP tools in the form in which Codex sends them, so the model cannot "
    "see or call them. Use another agent for work that needs them"
)

_MCP_NAMESPACE = re.compile(rb'"type": ?"namespace", ?"name": ?"mcp__')
_DEFAULT_SLOTS = 4
_BUDGET_FIELDS = ("reasoning_budget_tokens", "thinking_budget_tokens")  # b9222 has only the second
# With `--tools` the first runs shell commands, and with `--ui-mcp-proxy` the second fetches URLs.
_ACTS_ON_THE_MACHINE = re.compile(r"/(tools|cors-proxy)(?![\w.-])")


def shares_pool(slots: int, command: Sequence[str]) -> bool:
    """Return True if the slots share one pool, going by their number and the command line.

    No field reports this. The pool is shared by default, but not once a number of slots is given.
    """
    flags = dict(zip(command, [*command[1:], ""], strict=False))
    if flags.keys() & {"-kvu", "--kv-unified"}:
        return slots > 1
    if flags.keys() & {"-no-kvu", "--no-kv-unified"}:
        return False
    return slots == _DEFAULT_SLOTS and flags.get("-np", flags.get("--parallel", "-1")) == "-1"


class _EitherMode(Backend):
    how_to_enlarge = "Start the server with a larger --ctx-size"
    counting = "with the server's own tokenizer and chat template"
    refusal_type = llama_cpp.OVERFLOW_TYPE
    read_setback = staticmethod(llama_cpp.read_setback)
    read_usage = staticmethod(llama_cpp.with_timings)

    @staticmethod
    def is_for_this_machine(path: str) -> bool:
        return bool(_ACTS_ON_THE_MACHINE.search(path))

    async def read_window(self, target: Target, ask: Caller) -> int | None:
        return await llama_cpp.read_window(ask, self._props(target))

    async def read_slots(self, target: Target, ask: Caller) -> Slots | None:
        slots = limit_at(await ask.get(self._props(target)), "total_slots")
        return Slots(slots, shares_pool(slots, target.command)) if slots else None

    async def read_traits(self, target: Target, ask: Caller) -> Traits:
        return Traits(flag_at(await ask.get(self._props(target)), "modalities", "vision"))

    async def is_awake(self, target: Target, ask: Caller) -> bool:
        props = await ask.get(self._props(target)) if target.running else None
        return props is not None and not props.get("is_sleeping")

    def tokenizer(self, target: Target, name: str, ask: Caller) -> Tokenizer:
        return llama_cpp.LlamaTokenizer(ask, target.id or name)

    def hidden_tools(self, api: Api, prompt: Prompt) -> str | None:
        """Return a warning if the request has MCP tools that the model will not see.

        The server skips every tool that is not a function, and Codex sends each MCP server's tools
        as a namespace.
        """
        return (
            MCP_TOOLS_HIDDEN if api is RESPONSES and _MCP_NAMESPACE.search(prompt.tools) else None
        )

    def with_thinking_budget(self, api: Api, body: bytes, tokens: int) -> Json:
        given = fields(body) or {}
        names = given.keys() & {*_BUDGET_FIELDS, "thinking"}
        request = {name: msgspec.json.decode(given[name]) for name in names}
        if api is not MESSAGES:
            if any(_is_at_most(request.get(name), tokens) for name in _BUDGET_FIELDS):
                return {}
            return dict.fromkeys(_BUDGET_FIELDS, tokens)
        # The server reads a budget only from this type. Claude Code sends "adaptive".
        is_enabled = at(request, "thinking", "type") == "enabled"
        if is_enabled and _is_at_most(at(request, "thinking", "budget_tokens"), tokens):
            return {}
        return {"thinking": {"type": "enabled", "budget_tokens": tokens}}

    async def put_caches_aside(self, target: Target, ask: Caller) -> None:
        """Send a one-token request, which makes the server save its idle prompt caches to RAM.

        The server does that whenever a request starts, but only after it has tried to restore that
        request's own cache, which may not fit until the others are gone.
        """
        await ask.call("POST", "/completion", {"model": target.id, "prompt": [0], "n_predict": 1})

    def _props(self, target: Target) -> str:
        query = f"?model={quote(target.id or '', safe='')}&autoload=false"
        return llama_cpp.PROPS + ("" if self.has_one_model else query)


class LlamaServer(_EitherMode):
    name = "llama-server"
    has_one_model = True

    @classmethod
    async def recognises(cls, listing: Listing, ask: Caller) -> bool:
        return listing.owner == llama_cpp.OWNER

    async def find(self, name: str, listing: Listing, ask: Caller) -> Target:
        return _target_of(listing.entries[0], running=True) if listing.entries else Target()


class LlamaRouter(_EitherMode):
    name = "llama-server in router mode"

    @classmethod
    async def recognises(cls, listing: Listing, ask: Caller) -> bool:
        return listing.owner == llama_cpp.OWNER and any(map(_state_of, listing.entries))

    async def find(self, name: str, listing: Listing, ask: Caller) -> Target:
        entry = listing.find(name, "aliases")
        return _target_of(entry, _state_of(entry) in ("loaded", "sleeping")) if entry else Target()


def _is_at_most(budget: object, tokens: int) -> bool:
    return type(budget) is int and 0 <= budget <= tokens  # -1 is no budget


def _state_of(entry: Json) -> object:
    return at(entry, "status", "value")


def _target_of(entry: Json, running: bool) -> Target:
    window, size = llama_cpp.listed_window(entry), limit_at(entry, "meta", "size")
    return Target(
        entry["id"], running, window, version=size, command=texts_at(entry, "status", "args")
    )
