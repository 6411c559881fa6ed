"""Counting for a server that cuts silently.

No refusal corrects a wrong count there. So counting never fails: whatever the tokenizer cannot do
is estimated on the high side.
"""

from collections.abc import Sequence

import msgspec

from skein_proxy.apis.base import Json
from skein_proxy.apis.tool_list import OTHER_TOOLS
from skein_proxy.backends.caller import CallFailed
from skein_proxy.backends.protocol import Tokenizer
from skein_proxy.backends.visit import Visit
from skein_proxy.fit.extremes import at_least, at_most
from skein_proxy.fit.request import Request

# What templates say about calling tools takes up to this many tokens.
_TOOL_PREAMBLE = "word " * 256


class SafeTokenizer:
    """The model's tokenizer, if there is one and for as long as it answers."""

    def __init__(self, real: Tokenizer | None, visit: Visit) -> None:
        self._renderer = self._counter = real
        self._visit = visit

    async def render(self, chat: Json) -> str:
        chat = _with_every_tool(chat)
        if self._renderer:
            try:
                return await self._renderer.render(chat)
            except CallFailed as failure:
                if failure.status != 400:  # that is about this conversation alone
                    self._renderer = None
                self._note(failure)
        self._visit.has_guessed = True
        return _spelled_out(chat)

    async def count(self, texts: Sequence[str], starts_prompt: bool = False) -> list[int]:
        if self._counter:
            try:
                return await self._counter.count(texts, starts_prompt)
            except CallFailed as failure:
                self._counter = None
                self._note(failure)
        self._visit.has_guessed = True
        return [at_most(text) for text in texts]

    def _note(self, failure: CallFailed) -> None:
        """Guesses are cached like counts. They must not outlast a failure that may pass."""
        if failure.timed_out or failure.status not in (None, 400, 404, 405, 501):
            self._visit.forgets_counts = True


def _with_every_tool(chat: Json) -> Json:
    """A tool that is no function is counted as one, with its whole definition as description."""
    if OTHER_TOOLS not in chat:
        return chat
    tools = msgspec.json.decode(chat.get("tools", b"[]"))
    for other in msgspec.json.decode(chat[OTHER_TOOLS]):
        function = {"name": "tool", "description": _as_json(other)}
        tools.append({"type": "function", "function": function})
    return {**chat, "tools": tools}


def _spelled_out(chat: Json) -> str:
    """A prompt with everything that a chat template might show."""
    lines = [_TOOL_PREAMBLE, _as_json(chat["tools"])] if "tools" in chat else []
    for message in chat["messages"]:
        lines += [f"<|{message.get('role')}|>", *_texts(message)]
        lines += [str(message.get(name) or "") for name in ("reasoning", "reasoning_content")]
        for call in message.get("tool_calls") or ():
            function = call.get("function") or call
            fields = (_as_json(value) for value in function.values())
            lines += ["<tool_call>", *fields, "</tool_call>"]
    return "\n".join(filter(None, [*lines, "<|assistant|>"]))


def _as_json(value: object) -> str:
    if isinstance(value, str):
        return value
    return msgspec.json.format(msgspec.json.encode(value), indent=0).decode()


def _texts(message: Json) -> list[str]:
    content = message.get("content") or ""
    return [part["text"] for part in content] if isinstance(content, list) else [str(content)]


async def fewest_tokens(request: Request) -> int:
    """What any server must read of a request, leaving out all that a template may hide."""
    document = await request.document()

    def count() -> int:
        messages = document.as_chat(document.messages)["messages"]
        shown = (message for message in messages if message.get("role") != "assistant")
        return sum(at_least(text) for message in shown for text in _texts(message))

    return await request.compute(count)
