"""Agents that share llama-server's default slots: `.venv/bin/python -m tests.bench.pool`.

Each has a prompt of about 2,500 tokens in a window of 4,096, and adds a small step on each turn.
"""

import asyncio
import sys

import aiohttp

from tests.support.client import Client
from tests.support.conversations import opening, prose, request, steps, user
from tests.support.servers import ProxyProcess, start_tiny

WINDOW, TURNS = 4096, 10


def body_of(agent, turn):
    messages = [opening()[0], user(prose(2000, agent)), *steps(range(turn), 20)]
    return request("chat", messages, cap=32, ignore_eos=True)


async def taking_turns(client):
    """Tokens read for each new one, after the first turn of each of two agents."""
    read, new, sizes = 0, 0, {}
    for turn in range(1, TURNS + 1):
        for agent in range(2):
            timings = (await client.post("chat", body_of(agent, turn))).json["timings"]
            size = timings["prompt_n"] + timings["cache_n"]
            if agent in sizes:
                read, new = read + timings["prompt_n"], new + size - sizes[agent]
            sizes[agent] = size
    return read / new


async def at_once(client):
    """How many turns of four agents fail."""

    async def work(agent):
        turns = range(1, TURNS + 1)
        return [(await client.post("chat", body_of(agent, turn))).status for turn in turns]

    statuses = await asyncio.gather(*map(work, range(10, 14)))
    return sum(status != 200 for each in statuses for status in each)


async def main():
    print("| | Two take turns: read per new token | Four at once: failed turns |\n|---|---|---|")
    for name in ("No proxy", "skein-proxy"):
        server = start_tiny(WINDOW, slots=None)
        proxy = ProxyProcess(server.url)
        try:
            async with aiohttp.ClientSession() as http:
                client = Client(http, server.url if name == "No proxy" else proxy.url)
                ratio, failed = await taking_turns(client), await at_once(client)
        finally:
            proxy.stop()
            server.stop()
        print(f"| {name} | {ratio:.2f} | {failed} of {4 * TURNS} |", flush=True)
    return ratio < 1.1 and not failed


if __name__ == "__main__":
    sys.exit(not asyncio.run(main()))
