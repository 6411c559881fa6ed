"""Sending requests and reading the answers."""

import asyncio
import json
import re
import time
from dataclasses import dataclass

from tests.support.servers import COMMAND, clean_environment

PATHS = {"chat": "/v1/chat/completions", "messages": "/v1/messages", "responses": "/v1/responses"}
ALL_PATHS = PATHS | {"ollama": "/api/chat"}
LAST_EVENTS = {
    "ollama": b'"done":true',
    "chat": rb"data: \[DONE]",
    "messages": b"message_stop",
    "responses": b"response.completed|response.incomplete",
}


@dataclass
class Reply:
    status: int
    headers: object
    body: bytes

    @property
    def json(self):
        return json.loads(self.body)

    @property
    def events(self):
        if "ndjson" in self.headers["Content-Type"]:
            return list(map(json.loads, self.body.splitlines()))
        return [
            json.loads(line[5:]) for line in self.body.splitlines() if line.startswith(b"data: {")
        ]

    @property
    def ceiling(self):
        return (
            int(self.headers["X-Skein-Max-Safe-Ctx"])
            if "X-Skein-Max-Safe-Ctx" in self.headers
            else None
        )

    @property
    def verified(self):
        return self.headers.get("X-Skein-Ctx-Verified")

    @property
    def trimmed(self):
        pairs = [
            pair.split("=") for pair in self.headers.get("X-Skein-Trimmed", "").split(", ") if pair
        ]
        return {name: int(value) for name, value in pairs}

    def assert_answered(self, api="chat"):
        assert self.status == 200, self.body
        if self.headers["Content-Type"].startswith(("text/event-stream", "application/x-ndjson")):
            assert re.search(LAST_EVENTS[api], self.body)
            assert not any("error" in event for event in self.events)
        else:
            assert "usage" in self.json or self.json["done"]
        return self


class Client:
    """`calls` are a recording backend's. Those of the proxy's start-up are taken out of them."""

    def __init__(self, http, url, process=None, calls=None):
        self.http, self.url, self.process = http, url, process
        self._calls, self._earlier = calls, len(calls or ())

    async def started(self):
        if self._calls is not None:
            await until(lambda: self.process.log_text().count("\n") > 1, pause=0.005)
            if self._calls is not None:
                del self._calls[self._earlier :]
            self._calls = None
        return self

    async def request(self, method, path, **options):
        await self.started()
        async with self.http.request(method, self.url + path, **options) as reply:
            return Reply(reply.status, reply.headers, await reply.read())

    async def get(self, path, **options):
        return await self.request("GET", path, **options)

    async def last_prompt(self):
        """What the model last read, from a real llama-server with one slot."""
        return (await self.get("/slots")).json[0]["prompt"]

    async def metric(self, name):
        """`name` is without `skein_proxy_`, and with any labels."""
        lines = (await self.get("/_proxy/metrics")).body.decode().splitlines()
        return sum(float(n.split()[-1]) for n in lines if n.startswith(f"skein_proxy_{name} "))

    async def post(self, path, body, headers=None):
        data = body if isinstance(body, bytes) else json.dumps(body).encode()
        headers = {"Content-Type": "application/json", **(headers or {})}
        return await self.request("POST", ALL_PATHS.get(path, path), data=data, headers=headers)

    async def chat(self, messages="hi", headers=None, **fields):
        messages = (
            [{"role": "user", "content": messages}] if isinstance(messages, str) else messages
        )
        return await self.post(
            "chat", {"model": "tiny", "messages": messages, "max_tokens": 2, **fields}, headers
        )


async def until(condition, seconds=20, pause=0.05):
    """Wait for something that happens behind a request's back."""
    deadline = time.monotonic() + seconds
    while not (result := await outcome if asyncio.iscoroutine(outcome := condition()) else outcome):
        assert time.monotonic() < deadline, "it never happened"
        await asyncio.sleep(pause)
    return result


async def run_command(*arguments, program=COMMAND, **environment):
    process = await asyncio.create_subprocess_exec(
        program,
        *map(str, arguments),
        stdout=asyncio.subprocess.PIPE,
        stderr=asyncio.subprocess.PIPE,
        env=clean_environment(**environment),
    )
    try:
        out, err = await asyncio.wait_for(process.communicate(), 90)
    finally:
        if process.returncode is None:
            process.kill()
    return process.returncode, out.decode(), err.decode()
