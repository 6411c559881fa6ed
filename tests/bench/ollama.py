"""Recorded runs through the proxy, to Ollama and to llama-server: is anything cut, and how full?

    .venv/bin/python -m tests.bench.ollama RUN.json.xz ...

A run is a JSON object whose `messages` are in chat form. Each turn goes to the proxy as the agent
sent it. So that no model has to read it, the prompt that arrives is only rendered: by Ollama as it
would be for the model, and again by an Ollama whose window is ample. Any difference is a cut. A
real llama-server counts it. Ollama reads each run's last prompt, to show that the counts agree.
"""

import asyncio
import re
import sys
from contextlib import AsyncExitStack
from pathlib import Path
from statistics import mean

import aiohttp
from aiohttp import web
from aiohttp.test_utils import TestServer

from scripts import llama
from scripts.ollama import OllamaServer
from tests.bench import runs
from tests.support.client import PATHS, Client
from tests.support.doubles import Front
from tests.support.servers import STRICT, ProxyProcess, start_tiny

WINDOW = 32768
MOST_FILL_GAP = 0.10


class Measured(Front):
    """Answers each chat at once, with the size of its prompt as the usage."""

    def __init__(self, http, server, counter):
        super().__init__(server.url)
        self.server, self.counter = Client(http, server.url), Client(http, counter.url)
        self.size = self.cuts = 0
        self._counted = {}

    async def route(self, request, call):
        self.calls.clear()
        if request.path != PATHS["chat"]:
            return await super().route(request, call)
        self.body, self.size = call.json, 0
        for turn in re.split(r"(?=<\|im_start\|>)", await self.render(self.body)):
            if turn not in self._counted:
                reply = await self.counter.post("/tokenize", {"content": turn})
                self._counted[turn] = len(reply.json["tokens"])
            self.size += self._counted[turn]
        self.cuts += self.size >= WINDOW
        choice = {"finish_reason": "stop", "message": {"role": "assistant", "content": "Done."}}
        usage = {"prompt_tokens": self.size, "completion_tokens": 2}
        return web.json_response({"choices": [choice], "usage": usage})

    async def render(self, body):
        return (await self.server.post("/apply-template", body)).json["prompt"]


class MeasuredOllama(Measured):
    def __init__(self, http, server, counter, wide):
        super().__init__(http, server, counter)
        self.wide = Client(http, wide.url)

    async def render(self, body):
        body = body | {"_debug_render_only": True}
        ours, whole = [
            (await to.post("chat", body)).json["_debug_info"]["rendered_template"]
            for to in (self.server, self.wide)
        ]
        self.cuts += ours != whole
        return whole


async def replay(messages, proxy, backend):
    """The size of each trimmed prompt, as a share of the ceiling."""
    fills = []
    for index, message in enumerate(messages):
        if message["role"] == "assistant" and messages[index - 1]["role"] != "assistant":
            reply = await proxy.post("chat", {"model": "tiny", "messages": messages[:index]})
            assert reply.assert_answered().verified == "true"
            assert "by_server" not in reply.trimmed
            if reply.trimmed:
                fills.append(backend.size / reply.ceiling)
    return fills


async def main(paths):
    async with AsyncExitStack() as stack:
        http = await stack.enter_async_context(aiohttp.ClientSession())
        counter = start_tiny(WINDOW, template=STRICT.with_name("lenient.jinja"))
        stack.callback(counter.stop)
        ollamas = [OllamaServer(), OllamaServer()]
        for server, window in zip(ollamas, (WINDOW, 4 * WINDOW), strict=True):
            stack.callback(server.stop)
            server.start(window).create("tiny", llama.model("tiny"))
        ollama = MeasuredOllama(http, ollamas[0], counter, ollamas[1])
        backends = {"llama-server": Measured(http, counter, counter), "Ollama": ollama}
        proxies = {}
        for name, backend in backends.items():
            front = await stack.enter_async_context(TestServer(backend.app()))
            process = ProxyProcess(str(front.make_url("")))
            stack.callback(process.stop)
            proxies[name] = Client(http, process.url)
        passed = True
        for path in paths:
            messages, fill = runs.load(path)["messages"], {}
            for name, backend in backends.items():
                fills = await replay(messages, proxies[name], backend)
                fill[name] = mean(fills)
                print(
                    f"{path.name} {name}: {len(fills)} trimmed turns, mean fill {fill[name]:.1%}, "
                    f"least {min(fills):.1%}, most {max(fills):.1%}, {backend.cuts} cut",
                    flush=True,
                )
            read = await ollama.server.post("chat", ollama.body | {"max_tokens": 1})
            print(
                f"  last prompt: {ollama.size} counted, {read.json['usage']['prompt_tokens']} read"
            )
            passed &= not ollama.cuts and fill["llama-server"] - fill["Ollama"] <= MOST_FILL_GAP
        return passed


if __name__ == "__main__":
    sys.exit(
        not asyncio.run(main([Path(name) for name in sys.argv[1:]])) if sys.argv[1:] else __doc__
    )
