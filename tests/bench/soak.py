"""500 streams at once with trims, hang-ups and backend restarts, in two rounds.

Run it as `.venv/bin/python -m tests.bench.soak [SECONDS]`.
"""

import asyncio
import json
import random
import sys
import tempfile
import time
from collections import Counter

import aiohttp
import psutil
import uvloop

from tests.bench.load import chat_body, proxy_peer, script_peer
from tests.support.conversations import tool_loop, user

STREAMS = 500
RESTART_SECONDS = 25
# MB after the first round, of which the page's history is about 25, and added by the second.
MOST_AT_REST, MOST_GROWTH = 200, 10
HISTORIES = [[user("hi")], tool_loop(5), tool_loop(30), tool_loop(60)]  # the last two overflow


async def ask(http, url, name, chance):
    """The outcome of one stream. Every event must carry this client's own name."""
    events = chance.randint(10, 60)
    leave_after = chance.uniform(0, 3) if chance.random() < 0.15 else None
    messages = [*chance.choice(HISTORIES), user(name)]
    body = chat_body(messages, "small", user=name, stream=True, max_tokens=events, seed=200_000)
    seen = []
    try:
        async with (
            asyncio.timeout(leave_after or 90),
            http.post(f"{url}/v1/chat/completions", data=body) as reply,
        ):
            if reply.status != 200:
                clear = (
                    reply.status == 502
                    and (await reply.json())["error"]["code"] == "backend_unreachable"
                )
                return "failed clearly" if clear else f"WRONG: status {reply.status}"
            async for line in reply.content:
                if line.startswith(b"data: "):
                    seen.append(line[6:].strip())
                    if (
                        b'"delta"' in line
                        and json.loads(seen[-1])["choices"][0]["delta"]["content"] != name
                    ):
                        return "WRONG: another client's reply"
    except TimeoutError:
        return "hung up" if leave_after else "WRONG: no end"
    except aiohttp.ClientPayloadError:
        return "failed clearly"
    if len(seen) == events + 1 and seen[-1] == b"[DONE]":
        return "answered, trimmed" if "X-Skein-Trimmed" in reply.headers else "answered"
    return "failed clearly" if seen and b'"error"' in seen[-1] else "WRONG: incomplete"


async def load(proxy, backend, seconds, outcomes):
    end = time.monotonic() + seconds

    async def client(http, number):
        chance = random.Random(number)
        await asyncio.sleep(chance.uniform(0, 5))
        while time.monotonic() < end:
            outcome = await ask(http, proxy.url, f"client-{number}-{time.monotonic()}", chance)
            outcomes[outcome] += 1
            await asyncio.sleep(chance.uniform(1, 4) if outcome == "failed clearly" else 0)

    async def restarts():
        while time.monotonic() + RESTART_SECONDS < end:
            await asyncio.sleep(RESTART_SECONDS)
            backend.stop()
            await backend.start()
            outcomes["backend restarts"] += 1

    async def most_memory():
        most = 0
        while time.monotonic() < end:
            most = max(most, proxy.megabytes())
            await asyncio.sleep(1)
        print(f"Under load: at most {most:.1f} MB", flush=True)

    async with aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0)) as http:
        await asyncio.gather(
            restarts(), most_memory(), *(client(http, number) for number in range(STREAMS))
        )


async def at_rest(proxy, label):
    await asyncio.sleep(6)  # for kept connections to expire
    sockets = len(psutil.Process(proxy.process.pid).net_connections())
    async with aiohttp.ClientSession() as http, http.get(f"{proxy.url}/_proxy/metrics") as reply:
        tasks = float((await reply.text()).split("\nskein_proxy_tasks ")[1].split()[0])
    print(f"{label}: {proxy.megabytes():.1f} MB, {sockets} sockets, {tasks:.0f} tasks", flush=True)
    return proxy.megabytes(), sockets, tasks


async def main(seconds):
    outcomes = Counter()
    with tempfile.TemporaryDirectory() as folder:
        backend = script_peer("backend", folder)
        proxy = proxy_peer(backend, folder)
        try:
            await backend.start()
            await proxy.start()
            start = await at_rest(proxy, "At the start")
            await load(proxy, backend, seconds, outcomes)
            first = await at_rest(proxy, "After one round")
            await load(proxy, backend, seconds, outcomes)
            second = await at_rest(proxy, "After another")
        finally:
            proxy.stop()
            backend.stop()
        faults = [
            line
            for line in proxy.log.read_text().splitlines()
            if "internal error" in line or "fault" in line
        ]
    print(dict(outcomes), *faults[:5], sep="\n")
    sound = not faults and not any("WRONG" in outcome for outcome in outcomes)
    returned = start[1:] == first[1:] == second[1:]  # sockets and tasks
    bounded = first[0] < MOST_AT_REST and second[0] - first[0] < MOST_GROWTH
    return None if sound and returned and bounded else "the soak failed"


if __name__ == "__main__":
    sys.exit(uvloop.run(main(int(sys.argv[1]) if len(sys.argv) > 1 else 60)))
