"""What the proxy costs, beside its peers: `.venv/bin/python -m tests.bench.speed`. Linux only.

nginx is included if it is on PATH. `--litellm PATH` adds LiteLLM's proxy, and moves the whole run
into a network namespace with only loopback. Rounds are interleaved, and a figure is their median.
"""

import argparse
import asyncio
import json
import os
import shutil
import sys
import tempfile
import time
from collections import defaultdict
from functools import partial
from pathlib import Path
from statistics import mean, median

import aiohttp
import uvloop

from scripts.llama import free_port
from tests.bench.load import Peer, chat_body, hammer, proxy_peer, script_peer
from tests.support.client import ALL_PATHS, Client
from tests.support.conversations import prose, request, tool_loop, user
from tests.support.doubles import Front
from tests.support.namespace import LOOPBACK_ONLY
from tests.support.servers import start_tiny

ROUNDS = 60
OTHERS_EVERY = 6  # rounds, for the peers that no close limit depends on
STARTS = 7
MOST_SMALL_RATIO = 1.6
SMALL = chat_body([user(prose(350))])
# One conversation, growing from 250 to 350 KB.
LARGE = [chat_body(tool_loop(turn, 510)) for turn in range(76, 107)]
ONE_MESSAGE = chat_body([user(prose(53000))])
STREAM = {"stream": True, "seed": 1000}
NGINX = """user root; daemon off; master_process off; pid {folder}/nginx.pid;
error_log stderr; events {{}}
http {{ access_log {folder}/access.log; client_max_body_size 64m; client_body_buffer_size 1m;
  keepalive_requests 1000000;
  client_body_temp_path {folder}; proxy_temp_path {folder}; fastcgi_temp_path {folder};
  uwsgi_temp_path {folder}; scgi_temp_path {folder};
  upstream backend {{ server 127.0.0.1:{backend}; keepalive 64; }}
  server {{ listen 127.0.0.1:{port}; location / {{ proxy_pass http://backend;
    proxy_http_version 1.1; proxy_set_header Connection ""; proxy_buffering off; }} }} }}"""


def optional_peers(backend, folder, litellm):
    if nginx := shutil.which("nginx"):
        port, file = free_port(), Path(folder, "nginx.conf")
        file.write_text(NGINX.format(folder=folder, backend=backend.port, port=port))
        yield Peer("nginx", [nginx, "-c", file], folder, port)
    if litellm:
        route = {"model": "openai/large", "api_base": f"{backend.url}/v1", "api_key": "none"}
        config = {"model_list": [{"model_name": "large", "litellm_params": route}]}
        (file := Path(folder, "litellm.yaml")).write_text(json.dumps(config))
        command = [litellm, "--config", file, "--host", "127.0.0.1", "--port", "{port}"]
        quiet = {"LITELLM_LOCAL_MODEL_COST_MAP": "True", "LITELLM_TELEMETRY": "False"}
        yield Peer("LiteLLM", command, folder, LITELLM_MASTER_KEY="sk-bench", **quiet)


async def cpu_of(peer, body, count, connections=1, **options):
    before = peer.cpu()
    seconds, head = await hammer(peer, body, count, connections, **options)
    return (peer.cpu() - before) / count, median(seconds), head


async def event_cpu(peer, messages, length, model):
    """What a long stream costs over a short one. Events come 1 ms apart, so each is read alone."""
    long, short = (
        chat_body(messages, model, max_tokens=count, **STREAM) for count in (length + 1, 1)
    )
    cpu, _, head = await cpu_of(peer, long, 4, 4)
    assert (b"X-Skein-Trimmed" in head) == (model == "small")
    return (cpu - (await cpu_of(peer, short, 4, 4))[0]) / length


async def requests(label, body, count, peer):
    cpu, seconds, _ = await cpu_of(peer, body, count // slowness(peer))
    return {
        f"CPU per request, {label} (µs)": cpu * 1e6,
        f"Median latency, {label} (µs)": seconds * 1e6,
    }


async def events(trimmed, peer):
    model = (
        "small" if trimmed and peer.name == "skein-proxy" else "large"
    )  # no other peer gets an answer from it
    cpu = await event_cpu(peer, tool_loop(40), 200, model)
    return {f"CPU per streamed event{', trimmed' * trimmed} (µs)": cpu * 1e6}


async def rate(peer):
    began, count = time.perf_counter(), 1280 // slowness(peer)
    await hammer(peer, SMALL, count, 32)
    return {"Requests a second, 32 connections": count / (time.perf_counter() - began)}


def slowness(peer):
    return 20 if peer.name == "LiteLLM" else 1


async def compare(peers, figures):
    """A virtual machine's speed drifts, so relay and proxy take short turns side by side."""
    pair = [peer for peer in peers if peer.name in ("relay", "skein-proxy")]
    measures = [
        partial(requests, "2 KB", SMALL, 200),
        partial(requests, "300 KB, growing", LARGE, 2 * len(LARGE)),
        partial(requests, "300 KB, one message", ONE_MESSAGE, 60),
        partial(events, False),
        partial(events, True),
        rate,
    ]
    for measure in measures:
        for number in range(ROUNDS):
            pair.reverse()
            for peer in pair + [
                peer for peer in peers if peer not in pair and number % OTHERS_EVERY == 0
            ]:
                for label, figure in (await measure(peer)).items():
                    figures[label][peer.name].append(figure)


async def small_requests(folder):
    """The CPU for 2 KB on each API, against the relay's. Ollama's goes to a script of Ollama."""
    ratios = {}
    for api, path in ALL_PATHS.items():
        backend = script_peer("ollama" if api == "ollama" else "backend", folder)
        peers = [backend, script_peer("relay", folder, backend.url), proxy_peer(backend, folder)]
        body = json.dumps(request(api, [user(prose(350))], model="large")).encode()
        rounds = []
        try:
            for peer in peers:
                await peer.start()
            for _ in range(ROUNDS):
                floor, ours = [(await cpu_of(peer, body, 200, path=path))[0] for peer in peers[1:]]
                rounds.append(ours / floor)
        finally:
            for peer in peers:
                peer.stop()
        ratios[api] = median(rounds)
        print(f"| CPU per request of 2 KB on {api}, against the relay | {ratios[api]:.2f}x |")
    return ratios


async def invented_names(proxy):
    async with aiohttp.ClientSession() as http:
        client, sizes = Client(http, proxy.url), []
        for first, last in ((0, 1000), (1000, 11000)):
            for batch in range(first, last, 20):
                await asyncio.gather(
                    *(client.chat(model=f"invented-{batch + n}") for n in range(20))
                )
            sizes.append(proxy.megabytes())
    print(f"| Memory added by 10,000 more invented model names | {sizes[1] - sizes[0]:.1f} MB |")


async def backend_calls(folder):
    """On a real llama-server. The first turn, and the first over the limit, are left out."""
    server, groups = start_tiny(16384), defaultdict(list)
    tap = Front(server.url)
    await (runner := aiohttp.web.AppRunner(tap.app())).setup()
    await aiohttp.web.TCPSite(runner, "127.0.0.1", 0).start()
    tap.url = f"http://127.0.0.1:{runner.addresses[0][1]}"
    proxy = proxy_peer(tap, folder)
    try:
        await proxy.start()
        async with aiohttp.ClientSession() as http:
            for turn in range(1, 121):
                tap.calls.clear()
                reply = await Client(http, proxy.url).post(
                    "chat", request("chat", tool_loop(turn, 300), cap=4096)
                )
                size = reply.assert_answered().json["usage"]["prompt_tokens"]
                where = (
                    "over"
                    if reply.trimmed
                    else "near"
                    if size > reply.ceiling * 0.85
                    else "far below"
                )
                groups[where].append(
                    (len(tap.extras), sum(len(c.body) for c in tap.calls if c.path == "/tokenize"))
                )
    finally:
        proxy.stop()
        server.stop()
        await runner.cleanup()
    most = {}
    for where, turns in groups.items():
        calls, sent = zip(*(turns if where == "near" else turns[1:]), strict=True)
        most[where] = max(calls)
        figure = f"mean {mean(calls):.1f}, at most {max(calls)}; "
        figure += f"median {median(sent) / 1000:.1f} KB tokenized"
        print(f"| Backend calls added to a 2 KB turn {where} the limit | {figure} |")
    return most


def report(figures, peers):
    names = [peer.name for peer in peers]
    print(
        "| | direct | bare relay | "
        + " | ".join(names[2:])
        + " | against the relay |\n|---"
        + "|---" * (len(names) + 1)
        + "|"
    )
    ratios = {}
    for label, runs in figures.items():
        shown = [
            name
            for name in names
            if runs[name] and (name != "backend" or label.startswith(("Median", "Req")))
        ]
        ratios[label] = median(
            ours / floor for ours, floor in zip(runs["skein-proxy"], runs["relay"], strict=True)
        )
        cells = [f"{median(runs[name]):,.0f}" if name in shown else "" for name in names]
        print(f"| {label} | {' | '.join(cells)} | {ratios[label]:.2f}x |")
    return ratios


async def main(litellm, only_small):
    figures = defaultdict(lambda: defaultdict(list))
    with tempfile.TemporaryDirectory() as folder:
        small = await small_requests(folder)
        if only_small:
            return max(small.values()) > MOST_SMALL_RATIO
        backend = script_peer("backend", folder)
        relay, proxy = script_peer("relay", folder, backend.url), proxy_peer(backend, folder)
        peers = [backend, relay, *optional_peers(backend, folder, litellm), proxy]
        starts = defaultdict(list)
        try:
            for peer in [*peers, *[relay, proxy] * (STARTS - 1)]:
                peer.stop()
                starts[peer.name].append(await peer.start() * 1000)
            await compare(peers, figures)
            figures["Start to first answer (ms)"] = starts
            figures["Resident memory after load (MB)"] = {
                peer.name: [peer.megabytes()] for peer in peers
            }
            ratios = report(figures, peers)
            print("\n| skein-proxy | |\n|---|---|")
            rates = {
                name: median(runs)
                for name, runs in figures["Requests a second, 32 connections"].items()
                if runs
            }
            if litellm:
                print(
                    f"| Requests a second, against LiteLLM "
                    f"| {rates['skein-proxy'] / rates['LiteLLM']:.0f}x |"
                )
            await invented_names(proxy)
        finally:
            for peer in peers:
                peer.stop()
        calls = await backend_calls(folder)
    must = {
        "2 KB": max(small.values()) <= MOST_SMALL_RATIO,
        "300 KB": all(
            ratio <= 2.5 for label, ratio in ratios.items() if "request, 300 KB" in label
        ),
        "events": all(ratio <= 1.3 for label, ratio in ratios.items() if "event" in label),
        "LiteLLM": not litellm or rates["skein-proxy"] >= 30 * rates["LiteLLM"],
        "memory": figures["Resident memory after load (MB)"]["skein-proxy"][0] <= 90,
        "start": ratios["Start to first answer (ms)"] <= 2.5,
        "calls": calls["far below"] == 0 and max(calls.values()) <= 5,
    }
    return ", ".join(f"missed: {name}" for name, holds in must.items() if not holds) or None


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--litellm", metavar="PATH")
    parser.add_argument("--small", action="store_true", help="only 2 KB, on each API")
    parser.add_argument("--isolated", action="store_true", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.litellm and not arguments.isolated:
        os.execvp(
            LOOPBACK_ONLY[0],
            [*LOOPBACK_ONLY, sys.executable, "-m", __spec__.name, *sys.argv[1:], "--isolated"],
        )
    sys.exit(uvloop.run(main(arguments.litellm, arguments.small)))
