"""What a very long history costs the proxy: `.venv/bin/python -m tests.bench.history`.

The backend answers at once. Each history is a tool loop that reads and edits source files, with a
question from the user every twenty steps. `--huge` measures only the one huge result, and
`--tools` only the slimming of tools.
"""

import asyncio
import json
import re
import sys
import tempfile
import time
from itertools import accumulate, pairwise
from pathlib import Path
from statistics import mean, median

import uvloop

from skein_proxy.apis import CHAT
from skein_proxy.apis.tool_list import ToolList
from skein_proxy.trim.opening.tool_use import Use
from skein_proxy.trim.opening.tools import STAGES, STUBS
from tests.bench.load import chat_body, hammer, proxy_peer, script_peer
from tests.support.conversations import assistant, code, declared, opening, step, user
from tests.support.tools import prefixed, server_lists

STEPS_PER_MEGABYTE, TURNS = 300, 40
MOST_CPU_RATIO, MOST_FIRST_SECONDS, MOST_GROWTH, LONGEST_GAP = 4, 2, 12, 0.25
MOST_TOOL_SECONDS = 0.005
HUGE_BYTES, MOST_HUGE_MEGABYTES, MOST_HUGE_SECONDS = 59_000_000, 600, 2


def work(number):
    path = {"path": f"src/module_{number % 90}.py"}
    if number % 3:
        messages = step(number, code(90, number), arguments={**path, "offset": number})
    else:
        messages = step(number, "ok", tool="edit", arguments={**path, "new": code(15, number - 1)})
    if number % 20 == 0:
        messages += [assistant("Done."), user(f"Where is line {number - 500} checked?")]
    return messages


def history(megabytes, seed):
    """Its steps, and those of the turns that follow."""
    first = seed * 10_000
    steps = [work(first + n) for n in range(megabytes * STEPS_PER_MEGABYTE + TURNS)]
    start = [*opening(), *(message for each in steps[:-TURNS] for message in each)]
    return start, steps[-TURNS:]


async def cpu_of(peer, body):
    before = peer.cpu()
    await hammer(peer, body, 1, 1)
    return peer.cpu() - before


async def longest_gap(proxy, body):
    """Between two events of another stream: by the clock, and in the proxy's CPU time."""
    arrivals = []
    stream = chat_body([user("hi")], max_tokens=4000, stream=True, seed=1000)
    other = asyncio.create_task(
        hammer(proxy, stream, 1, 1, lambda: arrivals.append((time.perf_counter(), proxy.cpu())))
    )
    await asyncio.sleep(0.2)
    await hammer(proxy, body, 1, 1)
    assert not other.done()
    await other
    clocks = zip(*arrivals, strict=True)
    return [max(later - earlier for earlier, later in pairwise(clock)) for clock in clocks]


async def measure(relay, proxy):
    first = {}
    for megabytes in (1, 10, 5):
        seeds = range(10 * megabytes, 10 * megabytes + 3)
        bodies = (chat_body(history(megabytes, seed)[0]) for seed in seeds)
        first[megabytes] = median([await cpu_of(proxy, body) for body in bodies])
    messages, later = history(5, 1)
    waited, gap = await longest_gap(proxy, chat_body(messages))
    ours, floor = [], []
    for each in later:
        messages += each
        ours.append(await cpu_of(proxy, chat_body(messages)))
        floor.append(await cpu_of(relay, chat_body(messages, "unlimited")))
    ratio = median(ours) / median(floor)
    seconds = ", ".join(f"{first[megabytes]:.2f}" for megabytes in (1, 5, 10))
    print(f"| CPU at first sight of 1, 5 and 10 MB | {seconds} s |")
    print(f"| Longest gap in another stream meanwhile, at 5 MB | {gap * 1e3:.0f} ms of CPU |")
    print(f"| The same by the clock, with the backend's own work | {waited * 1e3:.0f} ms |")
    for name, average in (("median", median), ("mean", mean)):
        turn, bare = average(ours) * 1e3, average(floor) * 1e3
        print(f"| CPU a turn after 5 MB, {name} | {turn:.0f} ms: {turn / bare:.1f}x the relay |")
    print(f"| Resident memory afterwards | {proxy.megabytes():.0f} MB |")
    is_quick = ratio <= MOST_CPU_RATIO and first[5] <= MOST_FIRST_SECONDS
    return is_quick and first[10] / first[1] <= MOST_GROWTH and gap <= LONGEST_GAP


async def measure_huge_result(proxy):
    """One result of 59 MB: at first sight, sent again, and once it is old."""
    line = "[{0}] compiled src/module_{0}.c in {1} ms with no warnings\n"
    result = "".join(line.format(n, n % 90) for n in range(HUGE_BYTES // 66))[:HUGE_BYTES]
    messages = opening() + step(1, result, tool="bash", arguments={"command": "make"})
    bodies = [chat_body(messages)] * 2 + [chat_body(messages + work(20))]
    seconds = [await cpu_of(proxy, body) for body in bodies]
    status = Path(f"/proc/{proxy.process.pid}/status").read_text()
    peak = int(re.search(r"VmHWM:\s*(\d+)", status)[1]) / 1e3
    print(
        "| CPU for a result of 59 MB: new, again, old | {:.1f}, {:.1f}, {:.1f} s |".format(*seconds)
    )
    print(f"| Peak memory for it | {peak:.0f} MB |")
    return peak < MOST_HUGE_MEGABYTES and max(seconds[1:]) < MOST_HUGE_SECONDS


async def measure_tools(proxy):
    """Against the same turns with a list that is sent as slim as the proxy makes it."""
    whole = declared("chat", prefixed(server_lists()))
    slim = sent = ToolList(CHAT, json.dumps(whole).encode())
    for stage in STAGES[: STAGES.index(STUBS) + 1]:
        slim = slim.slimmed(stage, sent, Use(frozenset()))
    costs = []
    for seed, tools in enumerate([whole, json.loads(slim.text)]):
        turns = accumulate(map(work, range(seed * 1000, seed * 1000 + 100)), initial=opening())
        costs.append(
            [await cpu_of(proxy, chat_body(each, "medium", tools=tools)) for each in turns]
        )
    first, added = costs[0][0], median(costs[0][30:]) - median(costs[1][30:])
    print(f"| CPU for a first request with 169 tools | {first * 1e3:.0f} ms |")
    print(f"| CPU that slimming them adds to each later turn | {added * 1e3:.1f} ms |")
    return added < MOST_TOOL_SECONDS


async def main():
    with tempfile.TemporaryDirectory() as folder:
        backend = script_peer("backend", folder)
        peers = [backend, script_peer("relay", folder, backend.url), proxy_peer(backend, folder)]
        try:
            for peer in peers:
                await peer.start()
            holds = await measure_tools(peers[-1])
            if "--tools" in sys.argv:
                return holds
            holds = ("--huge" in sys.argv or await measure(*peers[1:])) and holds
            peers[-1].stop()
            await peers[-1].start()
            return await measure_huge_result(peers[-1]) and holds
        finally:
            for peer in peers:
                peer.stop()


if __name__ == "__main__":
    sys.exit(not uvloop.run(main()))
