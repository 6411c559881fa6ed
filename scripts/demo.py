"""One oversized conversation: refused by a real llama-server, then answered through the proxy."""

import asyncio
import signal
import sys
from typing import Any

import aiohttp
from yarl import URL

from scripts import llama
from skein_proxy import app, cli
from skein_proxy.logs import Outbox, make_logger
from skein_proxy.settings import BadSetting, Settings
from skein_proxy.status.activity import Activity

WINDOW = 2048
QUESTION = {"role": "user", "content": "Now a geography question. What is the capital of France?"}


def conversation() -> list[dict[str, str]]:
    """About three times the window."""
    messages = [
        {"role": "user", "content": "I am planning a trip to Europe. Keep a diary of my plans."}
    ]
    for day in range(1, 132):
        plan = f"On day {day} I will see the old town, visit a museum, and dine by the river."
        messages += [
            {
                "role": "assistant",
                "content": "I have written that down in your diary. What is next?",
            },
            {"role": "user", "content": plan},
        ]
    return [*messages, {"role": "assistant", "content": "Your diary is complete."}, QUESTION]


async def ask(url: str) -> tuple[int, dict[str, str], dict[str, Any]]:
    body = {"messages": conversation(), "max_tokens": 40, "temperature": 0}
    async with (
        aiohttp.ClientSession() as session,
        session.post(f"{url}/v1/chat/completions", json=body) as reply,
    ):
        ours = {name: value for name, value in reply.headers.items() if name.startswith("X-Skein-")}
        return reply.status, ours, await reply.json()


async def show(backend: str, url: str) -> None:
    status, _, body = await ask(backend)
    print(f"\n1. {len(conversation())} messages, sent straight to llama-server:")
    print(f"   {status} {body['error']['message']}")
    status, headers, body = await ask(url)
    print(f"\n2. The same request, through skein-proxy:\n   {status}")
    for name, value in headers.items():
        print(f"   {name}: {value}")
    print(
        f"\n   Question: {QUESTION['content']}"
        f"\n   Answer:   {body['choices'][0]['message']['content']}"
    )
    print(
        f"\nStill serving: base URL {url}/v1, status page {url}/_proxy/. Ctrl-C stops.", flush=True
    )


async def serve(settings: Settings) -> None:
    log = make_logger(settings, Outbox())
    async with app.running(settings, log, Activity(log, settings.inspect)) as port:
        await show(settings.backend, str(URL.build(scheme="http", host=settings.host, port=port)))
        await asyncio.Event().wait()


def main() -> None:
    server = llama.LlamaServer()
    flags = [flag for flag in sys.argv[1:] if flag != "--demo"]
    try:
        settings = cli.settings_from(cli.parse(["--backend", server.url, *flags]))
        if settings.backend != server.url:
            sys.exit("--demo starts its own backend, so leave out --backend.")
        server.start(
            "--model",
            llama.model("real"),
            "--alias",
            "smollm2",
            "--ctx-size",
            WINDOW,
            "--parallel",
            1,
        )
        print(f"llama-server runs SmolLM2 with a window of {WINDOW} tokens.", flush=True)
        asyncio.run(serve(settings))
    except (llama.Unavailable, BadSetting, OSError) as error:
        sys.exit(f"skein-proxy: {error}")
    except KeyboardInterrupt:
        pass
    finally:
        server.stop()


if __name__ == "__main__":
    signal.signal(signal.SIGINT, signal.default_int_handler)
    signal.signal(signal.SIGTERM, lambda *_: signal.raise_signal(signal.SIGINT))
    main()
