"""Counting for Ollama, which has no route that counts.

It does render a prompt without running it, and hands out the model's vocabulary, from which a
tokenizer is built here.
"""

import asyncio
from collections.abc import Sequence

import msgspec
from cachetools import LRUCache

from skein_proxy.apis.base import Json, texts_in
from skein_proxy.apis.framing import parse_object
from skein_proxy.apis.tool_list import OTHER_TOOLS
from skein_proxy.backends.caller import Caller
from skein_proxy.backends.estimate import EscapingEstimate
from skein_proxy.backends.protocol import LOAD_SECONDS, Target
from skein_proxy.backends.vocabulary import LocalTokenizer, Vocabulary

ESTIMATE = EscapingEstimate()

_MOST_VOCABULARIES = 2  # each takes 20 to 100 MB


class _Shown(msgspec.Struct):
    model_info: Vocabulary | None = None


class _Debug(msgspec.Struct):
    rendered_template: str


class _DebugReply(msgspec.Struct, rename={"debug": "_debug_info"}):
    debug: _Debug


class Vocabularies:
    def __init__(self) -> None:
        self._built: LRUCache[object, LocalTokenizer | None] = LRUCache(_MOST_VOCABULARIES)
        self._building = asyncio.Lock()

    def lacks(self, target: Target) -> bool:
        """Whether the model is known to have a vocabulary of a kind that cannot be rebuilt."""
        return self._built.get(target.version, True) is None

    async def of(self, target: Target, ask: Caller) -> LocalTokenizer | None:
        async with self._building:
            if target.version not in self._built:
                shown = await ask.post("/api/show", {"model": target.id, "verbose": True}, _Shown)
                self._built[target.version] = await asyncio.to_thread(_build, shown)
            return self._built[target.version]


class OllamaTokenizer:
    """Counts for one model. It estimates if Ollama cannot render, or no tokenizer can be built."""

    def __init__(self, target: Target, ask: Caller, known: Vocabularies, renders: bool) -> None:
        self._target = target
        self._ask = ask
        self._vocabularies = known
        self.can_render = renders

    @property
    def is_exact(self) -> bool:
        return self.can_render and not self._vocabularies.lacks(self._target)

    async def render(self, chat: Json) -> str:
        if not self.can_render:
            return await ESTIMATE.render(chat)
        body = {
            "model": self._target.id,
            "messages": [native for message in chat["messages"] for native in _native(message)],
            "tools": _every_tool(chat),
            "think": chat.get("think"),
            "stream": False,
            "truncate": False,
            "_debug_render_only": True,
            # With other options it would load the model anew. The cap is in case a release drops
            # the field above.
            "options": self._target.options | {"num_predict": 1},
        }
        # This loads the model if another has pushed it out, and a timeout would abort the load.
        rendered = await self._ask.anew(LOAD_SECONDS).post("/api/chat", body, _DebugReply)
        return rendered.debug.rendered_template

    async def count(self, texts: Sequence[str], starts_prompt: bool = False) -> list[int]:
        """Count each text. A prompt always gets an opening token, as not every GGUF file tells."""
        tokenizer = await self._vocabularies.of(self._target, self._ask)
        if tokenizer is None:
            return await ESTIMATE.count(texts)
        counts = await asyncio.to_thread(tokenizer.count, texts)
        return [counts[0] + starts_prompt, *counts[1:]] if counts else []


def _build(shown: _Shown) -> LocalTokenizer | None:
    try:
        return LocalTokenizer(shown.model_info or Vocabulary())
    except ValueError:
        return None


def _every_tool(chat: Json) -> object:
    """Return the tools to render. One that is not a function becomes a function's description."""
    if OTHER_TOOLS not in chat:
        return chat.get("tools")
    functions = (
        {"name": "tool", "description": msgspec.json.encode(other).decode()}
        for other in msgspec.json.decode(chat[OTHER_TOOLS])
    )
    listed = msgspec.json.decode(chat.get("tools", b"[]"))
    return listed + [{"type": "function", "function": function} for function in functions]


def _native(message: Json) -> list[Json]:
    """A chat message as /api/chat takes it. Ollama makes a message of each part of its content."""
    texts = texts_in(message)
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
