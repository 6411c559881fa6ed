"""Trials of the real agents on a slow machine. Each runs through `trials.isolated`."""

import asyncio
import contextlib

import aiohttp
from aiohttp import web

from tests.agents import task, wire
from tests.agents.backend import ScriptedBackend
from tests.agents.desk import desk_for
from tests.support.conversations import prose, user

WINDOW = 32768
PROXY = "http://127.0.0.1:8091"
KEEP_ALIVE = {"SKEIN_PROXY_KEEP_ALIVE_SECONDS": "0.5", "SKEIN_PROXY_POOL": "shared"}
NO_KEEP_ALIVE = {"SKEIN_PROXY_KEEP_ALIVE_SECONDS": "3600"}

ERRORS = {
    "fault": (500, {"code": 500, "type": "server_error", "message": "Compute error."}),
    "loading": (503, {"code": 503, "type": "unavailable_error", "message": "Loading model"}),
    # In the proxy's own words, which it relays. It would answer llama-server's with a trim.
    "overflow": (
        400,
        {
            "code": "context_length_exceeded",
            "type": "invalid_request_error",
            "message": "prompt is too long: 30000 tokens > 28672 maximum. This model's maximum "
            "context length is 28672 tokens; the request exceeds the available context size "
            "(context_length_exceeded).",
        },
    ),
}


class Slow(ScriptedBackend):
    """A trial may itself answer a request for work, by its number, or the next of any kind."""

    def __init__(self, *arguments):
        super().__init__(*arguments)
        self.instead = {}
        self.next_request = None
        self.asked = []  # "work" or "other", for each request
        self.other_client = None

    async def route(self, request, call):
        if call.generates and call.json.get("user") == "other client":
            return await self.other_client()
        if call.generates:
            self.asked.append("work" if self.is_work(_chat(request, call)) else "other")
            handler, self.next_request = self.next_request, None
            if handler := handler or self.instead.pop(self.asked.count("work"), None):
                return await handler(request, call)
        return await self.answer(request, call)

    async def answer(self, request, call):
        return await super().route(request, call)


def _chat(request, call):
    return wire.as_chat(request.path.rpartition("/")[2], call.json)


async def _prefill(request, seconds):
    """As llama-server does, this begins the stream and then says nothing while it reads."""
    stream = web.StreamResponse(headers={"Content-Type": "text/event-stream"})
    await stream.prepare(request)
    await stream.write(b":\n\n")
    await asyncio.sleep(seconds)
    return stream


async def _metric(http, label):
    lines = (await (await http.get(f"{PROXY}/_proxy/metrics")).text()).splitlines()
    return sum(
        float(line.split()[-1]) for line in lines if label in line and "_created" not in line
    )


async def _until_one_waits(http):
    while not await _metric(http, 'state="waiting"'):
        await asyncio.sleep(0.05)


async def _first_turn(desk, backend, parts, *arguments, way="run"):
    command = [*await desk.set_up(way, backend), *arguments]
    [(words, typed)] = desk.driver.invocations((parts,))
    code = await desk.start([*command, *words], typed)
    wrong = task.wrong_files(desk.driver.work, 10, range(1, parts + 1))
    return {"exit_code": code, "finished": not wrong, "output": desk.output}


async def silence(agent, keeps_alive):
    """The agent's first request is silent in prefill. With keep-alive, its second is queued."""
    async with desk_for(agent, WINDOW, lines=10) as desk, aiohttp.ClientSession() as http:
        backend = await desk.start_backend(Slow)
        files, variables, arguments = desk.driver.impatient()
        desk.merge(files)
        desk.environment |= variables | (KEEP_ALIVE if keeps_alive else NO_KEEP_ALIVE)
        seconds = 3 * desk.driver.shortest_patience
        others, found = [], {"queued": False, "hang_ups": 0}

        async def first(request, call):
            if keeps_alive:  # the other client joins the queue now, so it is next
                body = {"messages": [user(prose(WINDOW))], "user": "other client"}
                post = http.post(
                    f"{PROXY}/v1/chat/completions", json=body, headers={"X-Skein-Trim": "off"}
                )
                others.append(asyncio.ensure_future(post))
                await _until_one_waits(http)
            stream = await _prefill(request, seconds)
            with contextlib.suppress(ConnectionError):
                await stream.write((await backend.answer(request, call)).body)
            return stream

        async def other_client():
            await _until_one_waits(http)
            before = len(backend.asked)
            await asyncio.sleep(seconds)
            found["queued"] = len(backend.asked) == before
            return web.json_response({})

        async def count_hang_ups():
            while True:
                with contextlib.suppress(aiohttp.ClientError):  # the proxy starts later, and ends
                    found["hang_ups"] = await _metric(http, 'status="499"')
                await asyncio.sleep(0.1)

        backend.instead[1], backend.other_client = first, other_client
        counting = asyncio.create_task(count_hang_ups())
        outcome = await _first_turn(desk, backend, 1, *arguments)
        counting.cancel()
        await asyncio.gather(*others, return_exceptions=True)
        return found | outcome


async def raised_timer(agent, variable, value, way):
    """The user's shell allows a whole reply two seconds, and the first takes six."""
    async with desk_for(agent, WINDOW, lines=10) as desk:
        backend = await desk.start_backend(Slow)
        desk.environment[variable] = str(value)
        hung_up = []

        async def first(request, call):
            transport = request.transport
            # A stream's lifetime runs from its start, and the other timers until then.
            waiting = _prefill(request, 6) if "LIFETIME" in variable else asyncio.sleep(6)
            stream = await waiting
            hung_up.append(transport.is_closing())
            answer = await backend.answer(request, call)
            if stream is None:
                return answer
            with contextlib.suppress(ConnectionError):
                await stream.write(answer.body)
            return stream

        backend.instead[1] = first
        outcome = await _first_turn(desk, backend, 1, way=way)
        return {"gave_up": hung_up != [False], **outcome}


async def error(agent, kind, is_late):
    """The fourth request for work fails: at once with a status, or after a silence.

    A fault passes. An overflow comes again until the agent sends less.
    """
    async with desk_for(agent, WINDOW, lines=10) as desk:
        backend = await desk.start_backend(Slow)
        desk.environment |= KEEP_ALIVE if is_late else NO_KEEP_ALIVE
        # By default pi keeps more than this whole conversation, and so has nothing to compact.
        desk.merge({".pi/agent/settings.json": {"compaction": {"keepRecentTokens": 100}}})
        status, body = ERRORS[kind]
        reactions = []

        async def fail(request, call):
            failed = _chat(request, call)

            async def react(request, call):
                chat = _chat(request, call)
                if not backend.is_work(chat) or len(chat["messages"]) < len(failed["messages"]):
                    reactions.append("compacts")
                elif kind == "overflow":
                    return await fail(request, call)
                else:
                    reactions.append("retries")
                return await backend.answer(request, call)

            await asyncio.sleep(2 * is_late)
            backend.next_request = react
            reactions.append("stops")
            return web.json_response({"error": body}, status=status)

        backend.instead[4] = fail
        outcome = await _first_turn(desk, backend, 2)
        return {"reaction": reactions[-1], **outcome}
