"""The installed wheel, in Windows' Python under Wine. `.ci/windows` sets that up."""

import asyncio
import json
import os
import re
import shutil
import textwrap
from pathlib import Path

import pexpect
import pytest

from scripts.llama import free_port
from skein_proxy.commands.agents import AGENTS
from tests.support.client import PATHS, Client, run_command
from tests.support.conversations import request, tool_loop
from tests.support.doubles import Swap
from tests.support.servers import clean_environment

pytestmark = pytest.mark.skipif(
    not os.environ.get("SKEIN_TEST_WINE"), reason="Windows is tested by .ci/windows"
)

# What npm's cmd-shim writes for a script that starts with "#!/usr/bin/env python".
NPM_SHIM = Path(__file__).with_name("npm_shim.cmd")
PLAIN_SHIM = '@python "%~dp0node_modules\\agent\\cli.py" %*\r\n'
REPORT = "print(json.dumps({'arguments': sys.argv[1:], 'environment': dict(os.environ)}))"
AWKWARD = [
    "two words",
    'say "hi"',
    '" & echo ran > ran.txt & "',
    "a&b|c>d<e^f(g)",
    "C:\\folder\\",
    'back\\"slash',
    "!PATH!",
    "",
    "é中",
]
BEYOND_BATCH = ["%PATH%", "100%", "two\nlines", "long " * 2000]
ODD_MODEL = "it's $(odd) é中"


class Windows:
    """A project folder to work in, and a folder on PATH for the agent."""

    def __init__(self, root):
        self.programs, self.project = root / "npm & co", root / "project"
        self.script = self.programs / "node_modules/agent/cli.py"
        self.script.parent.mkdir(parents=True)
        self.project.mkdir()
        self.environment = {"WINEPATH": f"Z:{self.programs};{os.environ['WINEPATH']}"}

    def install(self, code, is_npm=True):
        self.script.write_text("import json, os, signal, sys, time\n" + textwrap.dedent(code))
        shim = NPM_SHIM.read_bytes() if is_npm else PLAIN_SHIM.encode()
        (self.programs / "claude.cmd").write_bytes(shim)

    async def command(self, *words):
        return await run_command("skein-proxy", *words, program="wine", **self.environment)

    async def run(self, server, *arguments):
        return await self.command(*running(server), "--", *arguments)

    def at_console(self, *words):
        environment = clean_environment(**self.environment)
        return pexpect.spawn("wine", list(words), env=environment, timeout=60, dimensions=(50, 400))


def running(server):
    return "run", "--backend", server.url, "--port", "0", "claude-code"


@pytest.fixture
def windows(tmp_path, monkeypatch):
    made = Windows(tmp_path)
    monkeypatch.chdir(made.project)
    return made


@pytest.fixture
def serving(windows, http):
    """Starts the proxy at a console, and gives a client of it."""
    consoles = []

    async def start(backend):
        port = str(free_port())
        console = windows.at_console("skein-proxy", "--backend", backend.url, "--port", port)
        consoles.append(console)
        await asyncio.to_thread(console.expect, "listening")
        return Client(http, f"http://127.0.0.1:{port}", console)

    yield start
    for console in consoles:
        console.close(force=True)


async def test_it_trims_serves_the_page_and_stops_at_ctrl_c(serving, server):
    proxy = await serving(server)
    for api in PATHS:
        for stream in (False, True):
            reply = await proxy.post(api, request(api, tool_loop(), stream=stream))
            trimmed = reply.assert_answered(api).trimmed
            assert trimmed["before"] > reply.ceiling >= trimmed["after"]
    page = (await proxy.get("/_proxy/")).body.decode()
    view = await proxy.get(re.search(r"/_proxy/requests/[\w-]+", page)[0])
    assert (view.status, "2,048" in page, b"Journal" in view.body) == (200, True, True)

    proxy.process.sendintr()
    proxy.process.expect(pexpect.EOF)
    assert (proxy.process.wait(), b"Traceback" in proxy.process.before) == (0, False)


async def test_check_passes(windows, server):
    code, out, err = await windows.command("check", "--backend", server.url)
    assert (code, "window 2048" in out, "before=" in out) == (0, True, True), err


@pytest.mark.parametrize(("is_npm", "typed"), [(True, AWKWARD + BEYOND_BATCH), (False, AWKWARD)])
async def test_arguments_and_the_exit_code_pass_through_a_cmd_file(windows, server, is_npm, typed):
    windows.install(f"{REPORT}\nsys.exit(7)", is_npm)
    code, out, err = await windows.run(server, *typed)
    assert code == 7, err
    given = json.loads(out)
    assert given["arguments"][-len(typed) :] == typed
    assert given["environment"]["ANTHROPIC_BASE_URL"] + "/_proxy/" in err
    assert list(windows.project.iterdir()) == []


@pytest.mark.parametrize("typed", BEYOND_BATCH, ids=range(len(BEYOND_BATCH)))
async def test_what_a_batch_file_would_change_is_refused(windows, server, typed):
    windows.install(REPORT, is_npm=False)
    code, out, err = await windows.run(server, typed)
    assert (code, out, "it is a batch file" in err) == (1, "", True)


async def test_a_program_in_the_project_is_not_taken_for_the_agent(windows, server):
    shutil.copy(NPM_SHIM, windows.project / "claude.cmd")
    code, _, err = await windows.run(server)
    assert (code, "claude is not on PATH" in err) == (1, True)


async def test_keys_answer_our_questions_and_ctrl_c_belongs_to_the_agent(windows, serve, server):
    agent = """
        import urllib.request
        try:
            print("waiting-for-" + os.environ["ANTHROPIC_MODEL"], flush=True)
            while True:
                time.sleep(0.1)
        except KeyboardInterrupt:
            time.sleep(1)
            page = urllib.request.urlopen(os.environ["ANTHROPIC_BASE_URL"] + "/_proxy/")
            sys.exit(page.status - 195)
    """
    windows.install(agent)
    swap = await serve(Swap(server.url, models=("one", "two")))
    # Wine's console reports no key until it has been asked for a whole line once.
    start = "import runpy; input('ready'); runpy.run_module('skein_proxy', run_name='__main__')"
    console = windows.at_console("python", "-c", start, *running(swap))
    dialogue = {"ready": "\r", "Which": "1\x7f2\r", "Enter": "\r", "waiting-for-two": "\x03"}
    try:
        for asked, keys in dialogue.items():
            await asyncio.to_thread(console.expect, asked, 15)
            console.send(keys)
        await asyncio.to_thread(console.expect, pexpect.EOF)
        assert console.wait() == 5, console.before
    finally:
        console.close(force=True)


async def test_agent_config_is_powershell_that_any_pipe_carries(
    windows, serve, server, start_proxy
):
    proxy = start_proxy(await serve(Swap(server.url, models=(ODD_MODEL,))))
    await proxy.chat(model=ODD_MODEL)
    printed = {}
    for agent in AGENTS:
        code, printed[agent], err = await windows.command(
            "agent-config", "--proxy", proxy.url, agent
        )
        assert (code, (printed[agent] + err).isascii()) == (0, True), err
        assert not re.search(r"^export |~/", printed[agent] + err, re.MULTILINE)
    assert f"$env:ANTHROPIC_BASE_URL = '{proxy.url}'" in printed["claude-code"]
    assert json.dumps(ODD_MODEL) in printed["codex"]
