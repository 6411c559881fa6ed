"""llama.cpp's llama-server, with one model or as a router of several."""

import re
from collections.abc import Sequence
from typing import TypeVar
from urllib.parse import quote

import msgspec
from pydantic import AliasPath, Field

from skein_proxy.apis import RESPONSES
from skein_proxy.apis.base import Api, Json, positive_int
from skein_proxy.apis.media import IN_RESULTS
from skein_proxy.apis.prompt import Prompt
from skein_proxy.apis.usage import Usage
from skein_proxy.backends.caller import Answer, Caller, CallFailed, Limit
from skein_proxy.backends.listing import Listed, Listing
from skein_proxy.backends.protocol import (
    Backend,
    ErrorReply,
    PoolFull,
    Refusal,
    Setback,
    Target,
    Tokenizer,
    Unsupported,
)
from skein_proxy.window.pool import Slots

DEFAULT_URLS = ("http://127.0.0.1:8080", "http://127.0.0.1:9931")  # of older and newer builds
OWNER = "llamacpp"
OVERFLOW_TYPE = "exceed_context_size_error"
POOL_FULL = "Context size has been exceeded."  # it has no type or code of its own

_SETBACKS: dict[str, Setback] = {
    POOL_FULL: PoolFull(),
    **{f"{kind} input is not supported": Unsupported(kind) for kind in ("image", "audio", "video")},
    "Output of tool call should be 'Input text'": Unsupported(IN_RESULTS),  # on responses
}
_MCP_NAMESPACE = re.compile(rb'"type": ?"namespace", ?"name": ?"mcp__')
_DEFAULT_SLOTS = 4
# With `--tools` the first runs shell commands, and with `--ui-mcp-proxy` the second fetches URLs.
_ACTS_ON_THE_MACHINE = re.compile(r"/(tools|cors-proxy)(?![\w.-])")

# /tokenize takes a list that mixes texts with token ids, and hands the ids back unchecked. An id
# that no vocabulary has thus keeps many texts apart in one call.
_SEPARATOR = -1

T = TypeVar("T")


class Entry(Listed):
    """Its `context_length`, where it has one, is the training length, and so is not read."""

    window: Limit = Field(None, validation_alias=AliasPath("meta", "n_ctx"))
    file_size: Limit = Field(None, validation_alias=AliasPath("meta", "size"))
    status: object = Field(None, validation_alias=AliasPath("status", "value"))  # in a router
    command: list[str] | None = Field(None, validation_alias=AliasPath("status", "args"))

    def as_target(self, running: bool) -> Target:
        return Target(self.id, running, self.window, version=self.file_size)


class Props(Answer):
    window: Limit = Field(None, validation_alias=AliasPath("default_generation_settings", "n_ctx"))
    is_sleeping: bool = False
    total_slots: Limit = None
    vision: bool | None = Field(None, validation_alias=AliasPath("modalities", "vision"))


def overflow_fields(prompt_tokens: int, window: int) -> Json:
    """The figures of a refusal. Agents know them by these names, so our own error has them too."""
    return {"n_prompt_tokens": prompt_tokens, "n_ctx": window}


def shares_pool(slots: int, command: Sequence[str]) -> bool:
    """No field tells. The pool is shared by default, and not once a number of slots is given."""
    flags = dict(zip(command, [*command[1:], ""], strict=False))
    if flags.keys() & {"-kvu", "--kv-unified"}:
        return slots > 1
    if flags.keys() & {"-no-kvu", "--no-kv-unified"}:
        return False
    return slots == _DEFAULT_SLOTS and flags.get("-np", flags.get("--parallel", "-1")) == "-1"


class LlamaServer(Backend):
    name = "llama-server"
    how_to_enlarge = "Start the server with a larger --ctx-size"
    counting = "with the server's own tokenizer and chat template"
    refusal_type = OVERFLOW_TYPE
    has_one_model = True

    @classmethod
    async def recognises(cls, listing: Listing, ask: Caller) -> bool:
        return listing.owner == OWNER

    @staticmethod
    def is_for_this_machine(path: str) -> bool:
        return bool(_ACTS_ON_THE_MACHINE.search(path))

    async def find(self, name: str, listing: Listing, ask: Caller) -> Target:
        return next((entry.as_target(running=True) for entry in listing.entries(Entry)), Target())

    async def read_window(self, target: Target, ask: Caller) -> int | None:
        props = await ask.get(self.props_path(target), Props)
        return props.window if props else None

    async def read_slots(self, target: Target, ask: Caller) -> Slots | None:
        props = await ask.get(self.props_path(target), Props)
        if not (props and props.total_slots):
            return None
        command = await self.command_line(target, ask) if props.total_slots > 1 else []
        return Slots(props.total_slots, shares_pool(props.total_slots, command))

    async def read_vision(self, target: Target, ask: Caller) -> bool | None:
        props = await ask.get(self.props_path(target), Props)
        return props.vision if props else None

    async def command_line(self, target: Target, ask: Caller) -> Sequence[str]:
        """The model's, where a router or a front end shows it."""
        return []

    async def is_awake(self, target: Target, ask: Caller) -> bool:
        props = await ask.get(self.props_path(target), Props) if target.running else None
        return bool(props and not props.is_sleeping)

    def props_path(self, target: Target) -> str:
        return "/props"

    def tokenizer(self, target: Target, name: str, ask: Caller) -> Tokenizer | None:
        return LlamaTokenizer(ask, target.id or name)

    def read_usage(self, last: Json) -> Usage:
        """A chat stream has no usage unless the client asks, but it ends with timings."""
        match last:
            case {"timings": {"prompt_n": int(read), "predicted_n": int(written)} as timings}:
                return Usage(read + (positive_int(timings.get("cache_n")) or 0), written)
        return Usage()

    def read_setback(self, reply: ErrorReply) -> Setback | None:
        """The type alone decides: 400, 413 and 200 all carry overflows, and other things too."""
        if reply.error.get("type") != OVERFLOW_TYPE:
            return _SETBACKS.get(str(reply.error.get("message")).partition(" - hint")[0])
        form = "server"
        if reply.status == 200:
            form = "after_loading" if reply.after_loading else "in_stream"
        window, tokens = reply.error.get("n_ctx"), reply.error.get("n_prompt_tokens")
        return Refusal(form, positive_int(window), positive_int(tokens))

    def hides_mcp_tools(self, api: Api, prompt: Prompt) -> bool:
        """It skips every tool that is no function, and Codex sends a namespace for each server."""
        return api is RESPONSES and bool(_MCP_NAMESPACE.search(prompt.tools))

    async def put_caches_aside(self, target: Target, ask: Caller) -> None:
        """The server saves idle prompts to RAM when a request starts, but only after it has tried
        to restore that request's own, which then may not fit. A one-token request goes first."""
        await ask.call("POST", "/completion", {"model": target.id, "prompt": [0], "n_predict": 1})


class LlamaRouter(LlamaServer):
    name = "llama-server in router mode"
    has_one_model = False

    @classmethod
    async def recognises(cls, listing: Listing, ask: Caller) -> bool:
        return listing.owner == OWNER and any(entry.status for entry in listing.entries(Entry))

    async def find(self, name: str, listing: Listing, ask: Caller) -> Target:
        entry = listing.find(name, Entry)
        return entry.as_target(entry.status in ("loaded", "sleeping")) if entry else Target()

    async def command_line(self, target: Target, ask: Caller) -> Sequence[str]:
        entry = (await Listing.fetch(ask)).find(target.id or "", Entry)
        return entry.command or [] if entry else []

    def props_path(self, target: Target) -> str:
        return f"/props?model={quote(target.id or '', safe='')}&autoload=false"


class _Rendered(msgspec.Struct):
    prompt: str


class _Tokens(msgspec.Struct):
    tokens: list[int]


class LlamaTokenizer:
    """`root` is where a front end keeps this model's routes."""

    def __init__(self, ask: Caller, model: str, root: str = "") -> None:
        self._ask = ask
        self._model = model
        self._root = root

    async def render(self, chat: Json) -> str:
        return (await self._post("/apply-template", chat, _Rendered)).prompt

    async def count(self, texts: Sequence[str], starts_prompt: bool = False) -> list[int]:
        content = [item for text in texts for item in (text, _SEPARATOR)]
        body = {"content": content, "add_special": starts_prompt}
        tokens = (await self._post("/tokenize", body, _Tokens)).tokens
        if tokens.count(_SEPARATOR) != len(texts):
            raise CallFailed("/tokenize did not keep the texts apart")
        counts, start = [], 0
        for _ in texts:
            end = tokens.index(_SEPARATOR, start)
            counts.append(end - start)
            start = end + 1
        return counts

    async def _post(self, path: str, body: Json, shape: type[T]) -> T:
        return await self._ask.post(self._root + path, {**body, "model": self._model}, shape)
