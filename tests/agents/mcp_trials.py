"""Real agents with five MCP servers. The one for files is real, and the others only list tools."""

import json
import os
import subprocess
import sys
from itertools import pairwise
from pathlib import Path

from scripts.llama import CACHE
from skein_proxy.trim.markers import STUB_CALLED
from tests.agents import install, model, task
from tests.agents.backend import ScriptedBackend
from tests.agents.desk import desk_for
from tests.agents.trials import give_task
from tests.support.tools import server_lists

# The server imports zod, but does not list it among its dependencies.
PACKAGES = ["@modelcontextprotocol/server-filesystem@2026.8.31", "zod@4"]
WANTED = "get_file_info"  # one of its tools
BEFORE_PART = 6

_FOLDER = CACHE / "mcp"
_PROGRAM = _FOLDER / "node_modules/.bin/mcp-server-filesystem"


def install_server():
    if not _PROGRAM.exists():
        command = ["npm", "install", "--silent", "--prefix", _FOLDER, *PACKAGES]
        subprocess.run(command, env=os.environ | {"PATH": install.PATH}, check=True)


def add_servers(desk):
    """In each agent's own settings, with nothing but the commands."""
    commands = {"filesystem": [str(_PROGRAM), str(desk.driver.work)]}
    for name, tools in server_lists().items():
        (listed := desk.home / f"{name}.json").write_text(json.dumps(tools))
        lister = [sys.executable, str(Path(__file__).with_name("mcp_server.py")), str(listed)]
        commands.setdefault(name, lister)
    usual = {name: {"command": words[0], "args": words[1:]} for name, words in commands.items()}
    local = {name: {"type": "local", "command": words} for name, words in commands.items()}
    lines = (
        f"mcp_servers.{name}.{key} = {json.dumps(value)}"
        for name, server in usual.items()
        for key, value in server.items()
    )
    file, settings = {
        "pi": (".pi/agent/mcp.json", {"mcpServers": usual}),
        "opencode": (".config/opencode/opencode.json", {"mcp": local}),
        "codex": (".codex/config.toml", "\n".join(lines)),
        "claude-code": (".claude.json", {"mcpServers": usual}),
        "qwen-code": (".qwen/settings.json", {"mcpServers": usual}),
        "cline": (".cline/data/settings/cline_mcp_settings.json", {"mcpServers": usual}),
        "hermes": (".hermes/config.yaml", {"mcp_servers": usual}),
    }[desk.agent]
    desk.merge({file: settings})


class Inquisitive(ScriptedBackend):
    """Before one part it wants that file's details, if its prompt lists a tool for that."""

    def __init__(self, *arguments):
        super().__init__(*arguments)
        self.lists = []  # the tools of each prompt that it acted on
        self.asked = []  # the arguments of each call to that tool, with its step's number

    def _act(self, chat, prompt):
        acted = len(self.steps)
        action = super()._act(chat, prompt)
        if len(self.steps) == acted:
            return action
        self.lists.append(chat["tools"])
        functions = (each["function"] for each in chat["tools"])
        tool = next((each for each in functions if each["name"].endswith(WANTED)), None)
        step = self.steps[-1]
        if not tool or step != model.Read(BEFORE_PART) or "isDirectory: false" in prompt:
            return action
        known = "path" in tool["parameters"]["properties"]
        self.steps[-1] = None
        self.asked.append((acted, {"path": self.driver.path(step)} if known else {}))
        return "Looking.", (tool["name"], self.asked[-1][1])


async def whole_task(agent, window, way="run"):
    async with desk_for(agent, window) as desk:
        add_servers(desk)
        backend = await desk.start_backend(Inquisitive)
        command = await desk.set_up(way, backend)
        codes = await give_task(desk, command, backend)
        reads = [step for step in backend.steps if isinstance(step, model.Read)]
        return {
            "finished": not task.wrong_files(desk.driver.work),
            "exit_codes": codes,
            "tools": sorted({len(tools) for tools in backend.lists}),
            "repeated_reads": len(reads) - len(set(reads)),
            "summaries": backend.summaries,
            "asked": [(number, list(arguments)) for number, arguments in backend.asked],
            "told": any(STUB_CALLED in prompt for prompt in backend.prompts),
            "changes": [n for n, (old, new) in enumerate(pairwise(backend.lists), 1) if old != new],
            "backend_errors": backend.errors[:2],
            "output": desk.output,
        }


async def two_conversations(agent):
    """On this window the opening fits whole, so only `run` has it shortened at first."""
    async with desk_for(agent, 98304, lines=500) as desk:
        add_servers(desk)
        backend = await desk.start_backend()
        command = await desk.set_up("run", backend)
        for turn in (task.turn(1, 12), task.turn(1, 1)):
            await desk.take_turn(command, turn, False, backend)
        sent = [call.json for call in backend.sends if call.json.get("tools")]
        openings = {json.dumps([each["tools"], each["messages"][0]]) for each in sent}
        return {"openings": len(openings), "requests": len(sent), "output": desk.output}


class Caller(ScriptedBackend):
    """Makes each of `calls_to_make` in turn, and keeps what came of it."""

    async def route(self, request, call):
        response = await super().route(request, call)
        if request.path.endswith("/responses"):  # there a server's name is a field of its own
            response.body = response.body.replace(
                b'"name": "mcp__filesystem__', b'"namespace": "mcp__filesystem", "name": "'
            )
        return response

    def _act(self, chat, prompt):
        if not self.driver.is_work(chat):
            return self.driver.summarise(prompt), None
        self.prompts.append(prompt)
        if len(self.prompts) > len(self.calls_to_make):
            self.steps.append(model.FINISHED)
            return self.driver.finish(model.FINISHED, chat)
        return "Looking.", self.calls_to_make[len(self.prompts) - 1]


async def empty_call(agent):
    """The window is large, so that the agent's answer is its own."""
    async with desk_for(agent, 131072, lines=10) as desk:
        add_servers(desk)
        name = f"mcp__filesystem__{WANTED}"
        name = {"opencode": f"filesystem_{WANTED}", "cline": f"filesystem__{WANTED}"}.get(
            agent, name
        )
        if agent == "pi":  # it lists no MCP tool unless it is asked to
            desk.merge(
                {".pi/agent/mcp.json": {"mcpServers": {"filesystem": {"exposure": "direct"}}}}
            )
        elif agent == "hermes":  # likewise, once they are many
            desk.merge({".hermes/config.yaml": {"tools": {"tool_search": {"enabled": "off"}}}})
        elif folder := {"claude-code": ".claude", "qwen-code": ".qwen"}.get(agent):
            desk.merge({f"{folder}/settings.json": {"permissions": {"allow": [name]}}})
        backend = await desk.start_backend(Caller)
        backend.calls_to_make = [
            (name, {}),
            (name, {"path": desk.driver.path(model.Read(1))}),
        ]
        await desk.take_turn(await desk.set_up("run", backend), "Look at it.", False, backend)
        answers = [prompt.rpartition(WANTED + " {")[2][:400] for prompt in backend.prompts[-2:]]
        return {"answers": answers, "output": desk.output}
