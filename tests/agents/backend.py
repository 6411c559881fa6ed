"""The scripted model behind a real llama-server's template, counts and refusals.

The test models cannot call tools, and reading a full window takes them a minute. So the real
server renders and counts each prompt, and is sent only those that it will refuse.
"""

import itertools
import json
import re
from dataclasses import replace

import aiohttp
from aiohttp import web

from tests.agents import model, wire
from tests.support.doubles import Front

MOST_STEPS = 90  # three times what the task takes
GAVE_UP = "I am going round in circles."
_NUMBERS = itertools.count()  # for ids, which two backends in one conversation must not share

# How the agents that send their tools with a request for a summary word that request.
_ASKS_FOR_SUMMARY = re.compile(
    r"CONTEXT CHECKPOINT COMPACTION|create a detailed summary|<state_snapshot>.*scratchpad"
    r"|First, reason in your",
    re.DOTALL,
)


class ScriptedBackend(Front):
    def __init__(self, upstream, window, driver):
        super().__init__(upstream)
        self.window = window
        self.driver = driver
        self.prompts = []  # the text of each prompt that the model acted on
        self.steps = []  # what it then did
        self.summaries = 0
        self.refusals = 0
        self.errors = []
        self.lost = []  # lines of system and user text that the template left out
        self._counts = {}

    @property
    def turns_ended(self):
        return sum(isinstance(step, str) for step in self.steps)

    async def route(self, request, call):
        if not call.generates:
            return await super().route(request, call)
        api = wire.api_of(request.path)
        chat = wire.as_chat(api, call.json)
        status, rendered = await self._post("/apply-template", chat)
        if status != 200:
            self.errors.append(rendered["error"]["message"][:200])
            return web.json_response(rendered, status=status)
        self.lost += wire.lost_in(rendered["prompt"], chat)
        tokens = await self._count(rendered["prompt"])
        if tokens >= self.window:
            self.refusals += 1
            return await super().route(request, call)
        reply = await self.reply(chat, tokens)
        content_type, body = wire.encode(api, reply, call.json.get("stream"))
        return web.Response(body=body, content_type=content_type)

    async def reply(self, chat, tokens):
        prompt = _shown(chat["messages"])
        text, tool = self._act(chat, prompt)
        call = tool and (tool[0], json.dumps(tool[1]))
        written = await self._count(text + "".join(call or ()))
        return wire.Reply(next(_NUMBERS), text, call, tokens, written)

    def is_work(self, chat):
        newest = _shown(chat["messages"][-2:])  # a tool result may come after the user's words
        return self.driver.is_work(chat) and not _ASKS_FOR_SUMMARY.search(newest)

    def _act(self, chat, prompt):
        if not self.is_work(chat):
            summary = self.driver.summarise(prompt)
            self.summaries += "Edited" in summary
            return summary, None
        step = model.next_step(prompt) if len(self.steps) < MOST_STEPS else GAVE_UP
        self.prompts.append(prompt)
        self.steps.append(step)
        match step:
            case model.Read():
                return self.driver.read(step)
            case model.Edit():
                return self.driver.edit(step)
        return self.driver.finish(step, chat)

    async def size_of(self, chat):
        """The tokens in its messages, with no template and no tools."""
        return await self._count(_shown(chat["messages"]))

    async def _count(self, prompt):
        """A special token ends whatever came before it, so each message is counted once."""
        total = 0
        for piece in re.split(r"(?=<\|im_start\|>)", prompt):
            if piece not in self._counts:
                _, answer = await self._post("/tokenize", {"content": piece})
                self._counts[piece] = len(answer["tokens"])
            total += self._counts[piece]
        return total

    async def _post(self, path, body):
        async with (
            aiohttp.ClientSession() as session,
            session.post(self.upstream + path, json=body) as answer,
        ):
            return answer.status, await answer.json()


class LongWinded(ScriptedBackend):
    """The first edit that has too little room takes a long command, each time that it is tried."""

    LENGTH = 8000  # tokens
    calls_cut = 0
    _long_part = None

    async def reply(self, chat, tokens):
        reply = await super().reply(chat, tokens)
        step, room = self.steps[-1], self.window - tokens
        if not (reply.call and isinstance(step, model.Edit)):
            return reply
        if room < self.LENGTH:
            self._long_part = self._long_part or step.part
        if step.part != self._long_part:
            return reply
        name, arguments = reply.call
        command = f": {'and ' * self.LENGTH}; {json.loads(arguments)['cmd']}"
        arguments = json.dumps({"cmd": command})
        if room < self.LENGTH:
            self.calls_cut += 1
            arguments = arguments[: room * len("and ")]
        return replace(reply, call=(name, arguments), reply_tokens=min(room, self.LENGTH))


class Puppet(ScriptedBackend):
    """Makes the tool calls that a trial has put in `plan`, one by one, then ends the turn."""

    def __init__(self, *arguments):
        super().__init__(*arguments)
        self.plan = []

    def _act(self, chat, prompt):
        if not self.is_work(chat):
            return self.driver.summarise(prompt), None
        self.prompts.append(prompt)
        self.steps.append(self.plan.pop(0) if self.plan else model.FINISHED)
        if isinstance(self.steps[-1], str):
            return self.driver.finish(model.FINISHED, chat)
        return "Working.", self.steps[-1]


def _shown(messages):
    """The conversation as text, with each tool call on a line of its own."""
    lines = []
    for message in messages:
        lines.append(message["content"])
        for call in message.get("tool_calls") or []:
            lines.append(f"{call['function']['name']} {call['function']['arguments']}")
    return "\n".join(lines)
