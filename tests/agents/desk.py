"""A user's desk for one real agent: a scratch home, the task's files and a scripted backend."""

import asyncio
import contextlib
import json
import os
import secrets
import shutil
import signal
import subprocess
import tempfile
import time
from pathlib import Path

import pexpect
import yaml
from aiohttp import web

from skein_proxy.commands.agents.base import overlaid
from tests.agents import install, task
from tests.agents.backend import ScriptedBackend
from tests.agents.drivers import DRIVERS
from tests.support.agent_config import sections
from tests.support.client import run_command
from tests.support.doubles import Front
from tests.support.servers import COMMAND, ProxyProcess, start_tiny
from tests.support.templates import template

PATIENCE_SECONDS = 400
IDLE_SECONDS = 15
ESCAPE = "\x1b"


class Desk:
    def __init__(self, agent, window, family, home, stack):
        self.agent = agent
        self.window = window
        self.home = home
        self.driver = DRIVERS[agent](home)
        self.environment = {"HOME": str(home), "PATH": install.PATH, **self.driver.quiet}
        self.output = ""
        self.settings_files = set()
        self.recorder = None  # of what the agent sends to the proxy
        self._stack = stack
        self._server = start_tiny(window, template=template(family))
        stack.callback(self._server.stop)

    async def start_backend(self, kind=ScriptedBackend):
        return await self.serve(kind(self._server.url, self.window, self.driver))

    async def serve(self, backend):
        runner = web.AppRunner(backend.app(), shutdown_timeout=1)
        await runner.setup()
        self._stack.push_async_callback(runner.cleanup)
        await web.TCPSite(runner, "127.0.0.1", 0).start()
        backend.url = f"http://127.0.0.1:{runner.addresses[0][1]}"
        return backend

    async def set_up(self, way, backend, **more):
        """Connect the agent in one of six ways. Gives the start of its command line."""
        if way == "run":
            return [COMMAND, "run", "--backend", backend.url, self.agent, "--"]
        url = backend.url
        if way != "no-proxy":
            proxy = await asyncio.to_thread(ProxyProcess, backend.url)
            self._stack.callback(proxy.stop)
            url = proxy.url
        if way in ("recorded", "by-hand"):
            self.recorder = await self.serve(Front(url))
            url = self.recorder.url
        if way in ("agent-config", "recorded"):
            await self._paste((await run_command("agent-config", self.agent, "--proxy", url))[1])
        else:
            self.point_at(url, "none", **more)
        return [self.driver.program]

    def point_at(self, url, key, **more):
        files, variables = self.driver.pointed_at(url, key, **more)
        self.merge(files)
        self.environment |= variables

    def merge(self, files):
        for name, content in files.items():
            path = self.home / name
            path.parent.mkdir(parents=True, exist_ok=True)
            self.settings_files.add(path)
            before = path.read_text() if path.exists() else ""
            if isinstance(content, dict):
                path.write_text(json.dumps(overlaid(before, name, content), indent=2))
            else:
                path.write_text(f"{before}{content}\n")

    async def take_turn(self, command, turn, resume, backend):
        arguments = self.driver.arguments(turn, resume)
        if resume and self.driver.needs_terminal:
            return await self.converse([*command, *arguments], [turn], backend)
        return await self.start([*command, *arguments])

    async def start(self, command, typed=""):
        """Run a command to its end, and give its exit code."""
        with tempfile.TemporaryFile() as output:
            process = await asyncio.create_subprocess_exec(
                *command,
                cwd=self.driver.work,
                env=self.environment,
                stdin=subprocess.PIPE,
                stdout=output,
                stderr=output,
                start_new_session=True,
            )
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(process.communicate(typed.encode()), PATIENCE_SECONDS)
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            output.seek(0)
            self.output += output.read().decode(errors="replace")
        return await process.wait()

    async def converse(self, command, turns, backend):
        """Type each turn at the agent's own screen, leave with Ctrl-C, and give the exit code."""
        return await asyncio.to_thread(self._converse, command, turns, backend)

    def _converse(self, command, turns, backend):
        screen = pexpect.spawn(
            command[0],
            command[1:],
            cwd=self.driver.work,
            env=self.environment | {"TERM": "xterm-256color"},
            encoding="utf-8",
            codec_errors="replace",
            dimensions=(40, 120),
        )

        def watch(seconds):
            screen.expect([pexpect.TIMEOUT, pexpect.EOF], timeout=seconds)

        def wait_until_idle(is_done):
            """An agent that has failed shows it only by sending nothing more."""
            calls, since = None, None
            while screen.isalive() and not is_done():
                if calls != len(backend.calls):
                    calls, since = len(backend.calls), time.monotonic()
                if time.monotonic() - since > IDLE_SECONDS:
                    return
                watch(0.2)

        screen.expect("tiny(?! at )", timeout=60)  # the model's name, on the agent's own screen
        watch(2)
        screen.send(ESCAPE)  # closes an advertisement, if there is one
        for turn in turns:
            watch(2)
            ended = backend.turns_ended
            screen.send(turn)
            watch(1)
            screen.send("\r")
            wait_until_idle(lambda ended=ended: backend.turns_ended > ended)
        watch(2)
        for _ in range(20):
            if screen.isalive():
                screen.sendintr()
                watch(0.7)
        self.output += screen.before
        screen.close(force=True)
        return screen.exitstatus

    async def _paste(self, printed):
        for place, text in sections(printed).items():
            if place.startswith("~/"):
                read = {".json": json.loads, ".yaml": yaml.safe_load}.get(Path(place).suffix, str)
                content = read(text)
                self.merge({place.removeprefix("~/"): content})
            else:
                shell = ["env", "-i", "sh", "-c", f"{text}\nenv -0 -u PWD"]
                pairs = subprocess.check_output(shell, text=True).strip("\0").split("\0")
                self.environment |= dict(pair.split("=", 1) for pair in pairs)


@contextlib.asynccontextmanager
async def desk_for(agent, window, lines=task.LINES, family="strict"):
    assert os.getpid() == 1, "agents call home, so they run only through `trials.isolated`"
    async with contextlib.AsyncExitStack() as stack:
        # Prompts hold this path. A digit is one token, so every run is cut in the same places.
        home = Path(tempfile.gettempdir(), f"desk{secrets.randbelow(10**8):08}")
        home.mkdir(mode=0o700)
        stack.callback(shutil.rmtree, home, ignore_errors=True)
        desk = Desk(agent, window, family, home, stack)
        work = desk.driver.work
        work.mkdir()
        task.write_files(work, lines)
        desk.merge({".gitconfig": "[user]\nname = Test\nemail = test@example.com"})
        for command in (["init", "-q"], ["add", "."], ["commit", "-q", "-m", "Start"]):
            subprocess.run(["git", *command], cwd=work, env=desk.environment, check=True)
        desk.merge(desk.driver.own_files())
        yield desk
