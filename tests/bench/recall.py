"""Whether an old fact comes back when it is asked for: `.venv/bin/python -m tests.bench.recall`.

Each chat is three times the window. Its talk is paragraphs of Python's own reference manual, with
facts scattered through its first two thirds. Each question is then put as the chat's next turn.
With `--answers`, SmolLM2 answers them, and an answer is right if it has the fact's value.
"""

import argparse
import asyncio
import random
import sys
from collections import Counter
from pydoc_data.topics import topics

import aiohttp
from aiohttp import web

from scripts import llama
from tests.support.client import Client
from tests.support.conversations import assistant, user
from tests.support.doubles import Front
from tests.support.servers import ProxyProcess, start_tiny

# A fact, its value, and a question in other words. All were written by a model.
FACTS = [
    ("Our staging database listens on port {}.", "6543", "Which port do I connect to for staging?"),
    ("My sister adopted a greyhound called {}.", "Biscuit", "What's the name of my sister's dog?"),
    ("The release was postponed until {}.", "October", "In which month are we releasing?"),
    ("I am allergic to {}, by the way.", "walnuts", "What food allergy do I have?"),
    ("Invoices get approved by {} in finance.", "Marguerite", "Who signs off on an invoice?"),
    ("We rented the cabin near {} last winter.", "Tromso", "Where was that cabin we stayed in?"),
    ("Backups are kept for {} days.", "45", "How long until a backup is deleted?"),
    ("The office wifi password is {}.", "tangerine", "How do I get on the wifi at work?"),
    ("My daughter has started {} lessons.", "cello", "Which instrument does my daughter play?"),
    ("The customer pays {} euros a month.", "1280", "What is the monthly fee for that customer?"),
    ("I parked the bicycle behind the {}.", "bakery", "Where did I leave my bike?"),
    ("Deployments are frozen every {}.", "Thursday", "On what day can't we deploy?"),
    ("The mentor I trust most is {}.", "Okonkwo", "Who has been mentoring me?"),
    ("Our cluster is hosted in {}.", "Frankfurt", "In which city do the servers run?"),
    ("The dentist moved my appointment to {}.", "Saturday", "When am I seeing the dentist?"),
    ("We painted the kitchen {} in the spring.", "turquoise", "What colour is our kitchen now?"),
    ("The load test peaked at {} requests a second.", "7400", "What was our peak throughput?"),
    ("My grandfather worked as a {}.", "locksmith", "What did my grandpa do for a living?"),
    ("The conference talk is in room {}.", "B217", "Where am I speaking at the conference?"),
    ("I ran the marathon in {} minutes.", "238", "How fast was my marathon?"),
]
PARAGRAPHS = [
    " ".join(paragraph.split())
    for topic in sorted(topics)
    for paragraph in topics[topic].split("\n\n")
    if 120 < len(paragraph) < 500 and paragraph[0].isalpha()
]


def chat(seed, window):
    chance, paragraphs = random.Random(seed), list(dict.fromkeys(PARAGRAPHS))
    chance.shuffle(paragraphs)
    turns, characters = [], 0
    while characters < 3 * window * 4.4 or len(turns) % 2 == 0:  # about 4.4 characters a token
        turns.append([paragraphs.pop() for _ in range(1 + len(turns) % 2 * chance.randint(0, 2))])
        characters += sum(map(len, turns[-1]))
    for fact, value, _ in FACTS:
        turn = turns[chance.randrange(2, len(turns) * 2 // 3)]
        turn[0] += " " + fact.format(value)
    return [(user, assistant)[n % 2]("\n\n".join(turn)) for n, turn in enumerate(turns)]


async def ask(proxy, tap, messages, total):
    await proxy.chat(messages, max_tokens=1)
    before = tap.sends[-1].json["messages"]
    for fact, value, question in FACTS:
        asked = [*messages, assistant("I see."), user(question)]
        reply = (await proxy.chat(asked, max_tokens=24, temperature=0)).assert_answered()
        sent = tap.sends[-1].json["messages"]
        in_view = any(fact.format(value) in message["content"] for message in sent)
        intact = sent[:-2] == before
        answer = reply.json["choices"][0]["message"]["content"]
        total.update(asked=1, in_view=in_view, both=in_view and intact)
        total.update(right=value.lower() in answer.lower())


async def main(options):
    if options.answers:
        flags = "--ctx-size", options.window, "--parallel", 1, "--threads", 1
        server = llama.LlamaServer().start("--model", llama.model("real"), *flags)
    else:
        server = start_tiny(options.window)
    tap, total = Front(server.url), Counter()
    runner = web.AppRunner(tap.app())
    await runner.setup()
    await web.TCPSite(runner, "127.0.0.1", 0).start()
    proxy = ProxyProcess(f"http://127.0.0.1:{runner.addresses[0][1]}")
    try:
        async with aiohttp.ClientSession() as http:
            for seed in range(options.chats):
                await ask(Client(http, proxy.url), tap, chat(seed, options.window), total)
    finally:
        proxy.stop()
        await runner.cleanup()
        server.stop()
    shares = {name: count / total["asked"] for name, count in total.items()}
    print(f"{total['asked']} questions. Fact in view: {shares['in_view']:.0%}.", end=" ")
    print(f"With the cache intact too: {shares['both']:.0%}.")
    if options.answers:
        print(f"Answered rightly: {shares['right']:.0%}.")
    return shares["both"] >= 0.5


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--window", type=int, default=8192)
    parser.add_argument("--chats", type=int, default=10)
    parser.add_argument("--answers", action="store_true")
    sys.exit(not asyncio.run(main(parser.parse_args())))
