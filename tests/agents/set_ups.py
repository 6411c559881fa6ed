"""Trials of `run` in the set-ups that people have. Each runs through `trials.isolated`."""

import asyncio
import base64
import json
import re
import sys

import aiohttp
import yaml
from aiohttp import web

from scripts import llama
from scripts.ollama import OllamaServer
from skein_proxy.backends.llama_server import MCP_TOOLS_HIDDEN
from tests.agents import model, notes_server, task
from tests.agents.backend import Puppet
from tests.agents.desk import ESCAPE, desk_for
from tests.agents.screen import Screen
from tests.support.servers import COMMAND

DOWN = "\x1b[B"
NOTES_SERVER = {"command": sys.executable, "args": [notes_server.__file__]}
PIXEL = base64.b64decode(
    "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAIAAACQd1PeAAAADElEQVR4nGP4z8AAAAMBAQDJ/pLvAAAAAElFTkSuQmCC"
)
CLOUD_MODEL = "claude-sonnet-4-6"


async def _open(desk, command, is_new=True):
    """Start an agent at a terminal, and answer what it asks of a new user."""
    screen = Screen(desk, command)
    await screen.wait_for("/_proxy/")
    await screen.watch(0.3)
    if screen.shows("Press Enter to start"):
        await screen.press("\r")
    if desk.agent == "claude-code" and is_new:
        for question, keys in (
            ("Choose the text style", ["\r"]),
            ("Security notes", ["\r"]),
            ("Trust this folder?", [DOWN, "\r"]),
        ):
            await screen.wait_for(question)
            for key in keys:
                await screen.press(key)
    named = re.compile(f"while {desk.agent} runs.*tiny", re.DOTALL)  # on its own screen
    for _ in range(12):
        if not await screen.watch(8, lambda: named.search(screen.text)):
            await screen.press("\r")  # it may have asked something first
    assert named.search(screen.text), screen.text[-3000:]
    await screen.watch(3)
    if desk.agent == "cline":
        await screen.press(ESCAPE)  # closes an advertisement, if there is one
    return screen


async def _say(screen, backend, words):
    ended = backend.turns_ended
    await screen.enter(words)
    assert await screen.watch(60, lambda: backend.turns_ended > ended), screen.text[-3000:]
    await screen.watch(2)


async def _one_turn(desk, command, words):
    return await desk.start([*command, *desk.driver.arguments(words, resume=False)])


def _models(backend):
    return sorted({call.json["model"] for call in backend.sends})


async def new_user(agent):
    """With none of the driver's settings, the user answers each question with Enter."""
    async with desk_for(agent, 32768, lines=10) as desk:
        for name in desk.driver.own_files():
            (desk.home / name).unlink()
        backend = await desk.start_backend()
        screen = await _open(desk, await desk.set_up("run", backend))
        for _ in range(3):
            await screen.press("\r")
        await screen.watch(3)
        await screen.enter(task.turn(1, 1))

        def is_done():
            return not task.wrong_files(desk.driver.work, 10, parts=[1])

        for _ in range(12):
            if not await screen.watch(4, is_done):
                await screen.press("\r")
        await screen.watch(5)
        await screen.leave()
        return {"finished": is_done(), "output": screen.text}


async def claude_code_builds(own_mode):
    """In a home with no settings but this mode, if any, the model runs a build."""
    async with desk_for("claude-code", 32768, lines=10) as desk:
        if own_mode:
            desk.merge({".claude/settings.json": {"permissions": {"defaultMode": own_mode}}})
        (desk.driver.work / "build.sh").write_text("touch built\n")
        backend = await desk.start_backend(Puppet)
        screen = await _open(desk, [COMMAND, "run", "--backend", backend.url, "claude"])
        modes = ("manual mode on", "auto mode on", "plan mode on", "accept edits on")
        found = {"mode": await screen.wait_for(*modes)}
        if not own_mode:
            backend.plan = [("Bash", {"command": "sh build.sh"})]
            await screen.enter("Build it.")
            await screen.wait_for("Do you want to proceed?")
            found["built_unasked"] = (desk.driver.work / "built").exists()
            await screen.press("\r")
            found["built"] = await screen.watch(30, (desk.driver.work / "built").exists)
        await screen.leave()
        return found | {"output": screen.text}


async def qwen_code_checks_a_command(way):
    """Its auto mode asks the model about a command, and the answer takes 13 seconds."""
    async with desk_for("qwen-code", 32768, lines=10) as desk:
        backend = await desk.start_backend(Puppet)
        backend.plan = [("run_shell_command", {"command": "sh build.sh"})]
        hung_up = []

        async def check(request, call):
            if b"shouldBlock" in call.body and not hung_up:
                transport = request.transport
                await asyncio.sleep(13)
                hung_up.append(transport.is_closing())

        backend.hooks["/v1/chat/completions"] = check
        screen = Screen(desk, await desk.set_up(way, backend))
        await screen.wait_for("Type your message")
        await screen.watch(3)
        await screen.enter("Build it.")
        await screen.watch(45, lambda: hung_up)
        await screen.leave()
        return {"gave_up": hung_up, "output": screen.text}


async def claude_code_with_mcp(way):
    async with desk_for("claude-code", 16384, lines=10) as desk:
        desk.merge({".claude.json": {"mcpServers": {"notes": NOTES_SERVER}}})
        backend = await desk.start_backend(Puppet)
        tool = "mcp__notes__drawer_7"
        backend.plan = [("ToolSearch", {"query": f"select:{tool}"}), (tool, {"title": "Plans"})]
        command = [*await desk.set_up(way, backend), f"--allowedTools={tool}"]
        code = await _one_turn(desk, command, "hello")
        # The scripted backend reads requests by itself, so the real server is asked as well.
        async with aiohttp.ClientSession() as http:
            url = f"{backend.upstream}/v1/messages/count_tokens"
            accepted = (await http.post(url, json=backend.sends[-1].json)).ok
        return {
            "exit_code": code,
            "mcp_tools_sent": [
                [each["name"] for each in call.json["tools"] if each["name"].startswith("mcp__")]
                for call in backend.sends
            ],
            "result_seen": "drawer_7 holds the note Plans." in backend.prompts[-1],
            "server_accepts": accepted,
            "output": desk.output,
        }


async def resuming(agent):
    """Leave after one turn, and give a shell the command on the last line."""
    async with desk_for(agent, 32768, lines=10) as desk:
        backend = await desk.start_backend(Puppet)
        screen = await _open(desk, await desk.set_up("run", backend))
        await _say(screen, backend, "Remember the word marzipan.")
        await screen.leave()
        last_line = screen.text.strip().splitlines()[-1]
        command = last_line.partition("to resume locally, run: ")[2]
        assert command, screen.text[-3000:]
        again = await _open(desk, ["sh", "-c", f"exec {command}"], is_new=False)
        await _say(again, backend, "Which word was it?")
        await again.leave()
        return {
            "remembered": all(word in backend.prompts[-1] for word in ("marzipan", "Which word")),
            "output": last_line,
        }


async def claude_code_pinned(way):
    async with desk_for("claude-code", 32768, lines=10) as desk:
        head = f"name: critic\ndescription: Reviews\nmodel: {CLOUD_MODEL}"
        desk.merge({".claude/agents/critic.md": f"---\n{head}\n---\nYou are the critic."})
        backend = await desk.start_backend(Puppet)
        backend.plan = [("Agent", {"subagent_type": "critic", "description": "d", "prompt": "Go"})]
        await _one_turn(desk, await desk.set_up(way, backend), "Have it reviewed.")
        return {
            "ran": any("You are the critic." in prompt for prompt in backend.prompts),
            "models": _models(backend),
            "output": desk.output,
        }


async def opencode_pinned():
    """Agents are pinned in each kind of file. The model calls them, and the user compacts."""
    async with desk_for("opencode", 32768, lines=10) as desk:
        pin = {"model": f"anthropic/{CLOUD_MODEL}"}
        head = f"---\ndescription: Helps\nmode: subagent\nmodel: {pin['model']}\n---\n"
        clerk = json.dumps(pin | {"mode": "subagent", "prompt": "You are the clerk."})
        schema = '"$schema": "https://opencode.ai/config.json"'
        built_in = dict.fromkeys(("compaction", "title", "explore"), pin)
        desk.merge(
            {
                ".config/opencode/opencode.json": {"agent": built_in, "mode": {"build": pin}},
                ".config/opencode/agents/critic.md": f"{head}You are the critic.",
                "work/.opencode/agent/team/scout.md": f"{head}You are the scout.",
                "work/opencode.jsonc": f'{{{schema}, // ours\n"agent": {{"clerk": {clerk},}}}}',
            }
        )
        before = {path: path.read_bytes() for path in desk.settings_files}
        backend = await desk.start_backend(Puppet)
        called = ["explore", "critic", "team/scout", "clerk"]
        for name in called:
            job = {"subagent_type": name, "description": "d", "prompt": f"Work as {name}."}
            backend.plan += [("task", job), model.FINISHED]
        screen = await _open(desk, await desk.set_up("run", backend))
        await screen.enter("Ask them all.")
        await screen.watch(60, lambda: backend.turns_ended > len(called))
        titled = len(backend.sends) - len(backend.prompts)
        await screen.enter("/compact")
        compacted = await screen.watch(
            20, lambda: len(backend.sends) - len(backend.prompts) > titled
        )
        await screen.watch(2)
        await _say(screen, backend, "Carry on.")
        await screen.leave()
        asked = [json.dumps(call.json["messages"][-1]) for call in backend.sends]
        return {
            "ran": [name for name in called if any(f"Work as {name}." in each for each in asked)],
            "titled": titled > 0,
            "compacted": compacted,
            "models": _models(backend),
            "changed_files": [path.name for path in before if path.read_bytes() != before[path]],
            "output": screen.text,
        }


async def hermes_pinned(name):
    """Every model in the user's settings is elsewhere. At its screen, ours fails once, delegates,
    and runs a command that the user allows for good."""
    async with desk_for("hermes", 32768, lines=10) as desk:
        theirs, ours = await desk.start_backend(Puppet), await desk.start_backend(Puppet)
        desk.point_at(theirs.url, "their-key")
        url = f"{theirs.url}/v1"
        pin = {"provider": "custom", "model": CLOUD_MODEL, "base_url": url, "api_key": "their-key"}
        settings = {
            "fallback_providers": [pin],
            "fallback_model": pin,
            "delegation": pin,
            "auxiliary": {"title_generation": {"fallback_chain": [pin]}, "compression": pin},
            "approvals": {"mode": "manual"},
        }
        variables = (
            f"OPENROUTER_API_KEY=their-key\nOPENROUTER_BASE_URL={url}\nCUSTOM_BASE_URL={url}"
        )
        desk.merge({".hermes/config.yaml": settings, ".hermes/.env": variables})
        desk.environment["LLAMA_API_KEY"] = "our-key"
        file = desk.home / ".hermes/config.yaml"
        before, refused = yaml.safe_load(file.read_text()), []

        async def refuse(request, call):
            is_title = "title" in call.json["messages"][0]["content"][:100]
            if is_title or "Fail now." in str(call.json["messages"][-1]):
                refused.append("title" if is_title else "work")
                return web.json_response({"error": {"message": "No credits."}}, status=402)
            return None

        ours.hooks["/v1/chat/completions"] = refuse
        run = [COMMAND, "run", "--backend", ours.url, f"--model={name}", "hermes"]
        screen = await _open(desk, run)
        ours.plan = [("terminal", {"command": "env > seen; rm -rf .git/hooks"})]
        await screen.enter("Tidy up.")
        await screen.wait_for("permanent allowlist")
        for key in (DOWN, DOWN, "\r"):
            await screen.press(key)
        await screen.watch(30, lambda: ours.turns_ended)
        ours.plan = [("delegate_task", {"goal": "Survey the loader."})]
        await _say(screen, ours, "Have it surveyed.")
        await screen.watch(30, lambda: "DELEGATION" in ours.prompts[-1])
        await screen.watch(3)
        await screen.enter("Fail now.")
        await screen.watch(20, lambda: "work" in refused)
        await screen.watch(3)
        await screen.leave()
        after = yaml.safe_load(file.read_text())
        return {
            "refused": sorted(set(refused)),
            "delegated": any(prompt.endswith("Survey the loader.") for prompt in ours.prompts),
            "bypassed": len(theirs.sends),
            "models": _models(ours),
            "changed_settings": [key for key in before if before[key] != after.get(key)],
            "key_in_shell": "our-key" in (desk.driver.work / "seen").read_text(),
            "output": screen.text,
        }


async def picture(agent, way):
    """The user gives the agent an image. The test model is blind, so only its report is changed."""
    async with desk_for(agent, 32768, lines=10) as desk:
        path = desk.driver.work / "shot.png"
        path.write_bytes(PIXEL)
        backend = await desk.start_backend(Puppet)

        async def props(request, call):
            real = json.loads((await backend.route(request, call)).body)
            return web.json_response(real | {"modalities": {"vision": True}})

        backend.hooks["/props"] = props
        command = await desk.set_up(way, backend)
        arguments = desk.driver.arguments("What is in it?", resume=False)
        if agent in ("aider", "codex"):
            arguments += [str(path)] if agent == "aider" else [f"--image={path}"]
        elif agent == "hermes":
            arguments.append(f"--image={path}")
        else:
            desk.driver.path = lambda step: str(path)
            backend.plan = [desk.driver.read(model.Read(1))[1]]
        code = await desk.start([*command, *arguments])
        sent = any(re.search(rb'data:image/|"media_type"', call.body) for call in backend.sends)
        return {"exit_code": code, "image_sent": sent, "output": desk.output}


async def codex_with_mcp():
    async with desk_for("codex", 32768, lines=10) as desk:
        fields = [f"{name} = {json.dumps(value)}" for name, value in NOTES_SERVER.items()]
        desk.merge({".codex/config.toml": "\n".join(["[mcp_servers.notes]", *fields])})
        backend = await desk.start_backend(Puppet)
        screen = Screen(desk, await desk.set_up("run", backend))
        await screen.wait_for("Press Enter to start")
        await screen.watch(3)
        before = screen.text
        await screen.press("\r")
        await screen.wait_for("OpenAI Codex")
        await screen.watch(3)
        await _say(screen, backend, "hello")
        async with aiohttp.ClientSession() as http:
            page = await (await http.get(re.search(r"http\S+/_proxy/", before)[0])).text()
        await screen.leave()
        return {
            "told_first": MCP_TOOLS_HIDDEN in before and "OpenAI Codex" not in before,
            "times_told": screen.text.count(MCP_TOOLS_HIDDEN),
            "times_on_page": page.count(MCP_TOOLS_HIDDEN),
            "output": screen.text,
        }


async def only_ollama():
    """A real Ollama with two models is at its usual port, and the user names only the agent."""
    async with desk_for("claude-code", 2048, lines=10) as desk:
        ollama = OllamaServer(port=11434).start(2048)
        for name in ("first", "tiny"):
            ollama.create(name, llama.model("tiny"))
        screen = Screen(desk, [COMMAND, "run", "claude"])
        await screen.wait_for("Which model? [1-2]")
        await screen.enter(re.search(r"(\d)\. tiny", screen.text)[1])
        await screen.wait_for("Press Enter to start")
        await screen.press("\r")
        await screen.wait_for("Welcome to Claude Code")
        await screen.leave()
        ollama.stop()
        return {"output": screen.text}
