"""Real aider on a real Ollama, through Ollama's own API."""

import pytest
from aiohttp import ClientSession, web

from scripts import llama
from scripts.ollama import OllamaServer
from tests.agents import task
from tests.agents.desk import desk_for
from tests.agents.trials import tried
from tests.support.client import Client
from tests.support.doubles import Front
from tests.support.servers import ProxyProcess

pytestmark = pytest.mark.usefixtures("real_agents")

WINDOW = 4096


async def adding_files(is_pinned):
    """A file of 2,000 tokens is added for each turn."""
    ollama = OllamaServer().start(WINDOW).create("tiny", llama.model("tiny"), num_predict=8)
    tap = Front(ollama.url)
    await (runner := web.AppRunner(tap.app())).setup()
    await web.TCPSite(runner, "127.0.0.1", 0).start()
    proxy = ProxyProcess(f"http://127.0.0.1:{runner.addresses[0][1]}")
    async with desk_for("aider", WINDOW) as desk, ClientSession() as http:
        if is_pinned:
            pin = f"- name: ollama_chat/tiny\n  extra_params:\n    num_ctx: {WINDOW}"
            desk.merge({".aider.model.settings.yml": pin})
        desk.environment["OLLAMA_API_BASE"] = proxy.url
        turns = [f"/add {task.name(part)}\nWhat is in part {part}?\n" for part in range(1, 7)]
        code = await desk.start(["aider", "--model=ollama_chat/tiny"], "".join(turns) + "/exit\n")

        async def rendered(body, **fields):
            asked = body | {"stream": False, "_debug_render_only": True, **fields}
            return (await Client(http, ollama.url).post("ollama", asked)).json["_debug_info"]

        sent = [call.json for call in tap.sends]
        cuts = [await rendered(each) != await rendered(each, truncate=False) for each in sent]
    events = proxy.events()
    sizes = [event.get("before") or event.get("prompt_tokens") or 0 for event in events]
    return {
        "exit_code": code,
        "requests": len(sent),
        "largest": max(sizes),
        "trims": sum(event["event"] == "trimmed" for event in events),
        "sizes_asked_for": len({each["options"]["num_ctx"] for each in sent}),
        "cuts_by_ollama": sum(cuts),
        "failures": [event for event in events if event["level"] != "info"],
        "output": desk.output,
    }


@pytest.mark.parametrize("is_pinned", [True, False])
def test_aider_runs_to_three_times_the_window_and_ollama_cuts_nothing(is_pinned):
    found = tried(adding_files, is_pinned)
    assert (found["exit_code"], found["cuts_by_ollama"], found["failures"]) == (0, 0, []), found
    assert found["requests"] >= 6 and found["largest"] > 3 * WINDOW, found
    assert (found["trims"] > 0, found["sizes_asked_for"] == 1) == (is_pinned, is_pinned), found
