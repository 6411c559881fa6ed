"""How warm the prompt cache stays: `.venv/bin/python -m tests.bench.cache`.

Replays 100 turns on a real llama-server, and reads its own `timings` over the trimmed turns.
"""

import asyncio
import random
import sys
from statistics import mean

import aiohttp

from tests.support.client import Client
from tests.support.conversations import assistant, opening, prose, request, step, user
from tests.support.servers import ProxyProcess, start_tiny

WINDOW, CEILING, TURNS = 16384, 14336, 100
MOST_READ, LEAST_FILL = 2.2, 0.70


def tool_turn(number, words):
    return step(number, prose(words, number))


def chat_turn(number, words):
    return [assistant(prose(words * 2 // 3, number)), user(prose(words // 3, -number))]


def flatten(turns):
    return opening() + [message for turn in turns for message in turn]


async def size(server, turns):
    rendered = (await server.post("/apply-template", request("chat", flatten(turns)))).json[
        "prompt"
    ]
    return len((await server.post("/tokenize", {"content": rendered})).json["tokens"])


async def replay(client, turns, sizes, sliding):
    """Tokens read for each new one, and the mean fill. `sliding` drops just enough old turns."""
    read, new, fills = 0, 0, []
    for count in range(1, TURNS + 1):
        first = 0
        while sliding and sizes[count] - sizes[first] + sizes[0] > CEILING - 200:
            first += 1
        body = request(
            "chat", flatten(turns[first:count]), cap=WINDOW, n_predict=WINDOW, logit_bias=[[2, 100]]
        )
        reply = (await client.post("chat", body)).assert_answered()
        if first or reply.trimmed:
            timings = reply.json["timings"]
            read, new = read + timings["prompt_n"], new + sizes[count] - sizes[count - 1]
            fills.append((timings["prompt_n"] + timings["cache_n"]) / CEILING)
    return read / new, mean(fills), len(fills)


async def main(baseline):
    holds = True
    print(
        "| Conversation | Cut | Times the window | Trimmed turns "
        "| Tokens read per new token | Mean fill |"
    )
    print("|---|---|---|---|---|---|")
    for name, turn in (("Tool loop", tool_turn), ("Plain chat", chat_turn)):
        lengths = random.Random(0)
        turns = [turn(number, lengths.randint(200, 1000)) for number in range(1, TURNS + 1)]
        for sliding in (False, True) if baseline else (False,):
            server = start_tiny(WINDOW, "--threads", 2)
            proxy = ProxyProcess(server.url)
            try:
                async with aiohttp.ClientSession() as http:
                    direct = Client(http, server.url)
                    sizes = [await size(direct, turns[:count]) for count in range(TURNS + 1)]
                    ratio, fill, count = await replay(
                        direct if sliding else Client(http, proxy.url), turns, sizes, sliding
                    )
            finally:
                proxy.stop()
                server.stop()
            cut = "sliding" if sliding else "skein-proxy"
            print(
                f"| {name} | {cut} | {sizes[-1] / WINDOW:.1f} | {count} "
                f"| {ratio:.2f} | {fill:.0%} |",
                flush=True,
            )
            holds &= sliding or (ratio <= MOST_READ and fill >= LEAST_FILL)
    return holds


if __name__ == "__main__":
    sys.exit(not asyncio.run(main(baseline="--no-baseline" not in sys.argv)))
