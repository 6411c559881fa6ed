"""What `run` finds, asks and says before the agent starts and after it ends."""

import asyncio
import json
import shlex
import subprocess
import sys

import pexpect
import pytest

from tests.commands.machine import REPORT
from tests.support.client import run_command
from tests.support.doubles import Swap
from tests.support.namespace import LOOPBACK_ONLY
from tests.support.servers import COMMAND, ROOT, clean_environment

ODD = '-it\'s "$(odd)" é/q:4'

# Answers at each port with a status and a body, and meanwhile runs a command.
AT_PORTS = """
import http.server, json, subprocess, sys, threading

class Answer(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        status, body = answers[str(self.server.server_port)]
        self.send_response(status)
        self.end_headers()
        self.wfile.write(json.dumps(body).encode())

    def log_message(self, *_):
        pass

answers = json.loads(sys.argv[1])
for port in answers:
    server = http.server.ThreadingHTTPServer(("127.0.0.1", int(port)), Answer)
    server.handle_error = lambda *_: None  # the command hangs up once it has found a server
    threading.Thread(target=server.serve_forever, daemon=True).start()
subprocess.run(sys.argv[2:])
"""
MODELS = (200, {"data": [{"id": "tiny", "max_model_len": 32768}]})
WEB_SITE = (200, "Welcome")


@pytest.fixture
def said_with(machine):
    """What a command says on a network where only these ports answer."""
    if subprocess.run([*LOOPBACK_ONLY, "true"], capture_output=True).returncode:
        pytest.skip("default ports are tried only in a network namespace")
    machine.install("", "pi")

    def said(answers, *words, **variables):
        own = [f"{name}={value}" for name, value in (machine.environment | variables).items()]
        python = [sys.executable, "-c", AT_PORTS, json.dumps(answers)]
        command = [*LOOPBACK_ONLY, *python, "env", *own, COMMAND, *words]
        return subprocess.run(
            command, cwd=ROOT, env=clean_environment(), capture_output=True, text=True, timeout=60
        ).stderr

    return said


@pytest.mark.parametrize("command", [["run", "pi"], ["check"]])
@pytest.mark.parametrize(
    ("answers", "first_line"),
    [
        ({9931: MODELS, 11434: MODELS}, "at http://127.0.0.1:9931."),
        ({8000: MODELS}, "at http://127.0.0.1:8000."),
        ({8080: (401, {}), 1234: MODELS}, "at http://127.0.0.1:1234."),
        ({8080: (503, {})}, "found a server that is not ready at http://127.0.0.1:8080."),
        ({}, "8000. Start one, or give its address with --backend."),
    ],
)
def test_with_no_backend_named_the_usual_ports_are_tried(said_with, command, answers, first_line):
    assert said_with(answers, *command).splitlines()[0].endswith(first_line)


@pytest.mark.parametrize("site", [WEB_SITE, (404, "Not found"), (200, {"ok": True})])
def test_a_web_site_on_a_usual_port_is_passed_over(said_with, site):
    passed = "skein-proxy: what answers at http://127.0.0.1:8080 is no model server."
    first, second, *_ = said_with({8080: site, 8000: MODELS}, "run", "pi").splitlines()
    assert first == passed and second.endswith("at http://127.0.0.1:8000.")
    assert said_with({8080: site}, "run", "pi").startswith(f"{passed}\nskein-proxy: no model")


def test_a_named_backend_is_the_only_one_tried(said_with):
    said = said_with({11434: MODELS}, "run", "pi", SKEIN_PROXY_BACKEND="8080")
    assert said.startswith("skein-proxy: no answer from the backend at http://127.0.0.1:8080.")


def test_the_page_keeps_its_address_while_that_is_free(said_with):
    def port(taken, **variables):
        said = said_with({8080: MODELS, **dict.fromkeys(taken, WEB_SITE)}, "run", "pi", **variables)
        return int(said.partition("/_proxy/")[0].rpartition(":")[2])

    assert [port([]), port([8091]), port([], SKEIN_PROXY_PORT=8091)] == [8091, 8092, 8092]
    assert port([8091, 8092, 8093]) not in range(8090, 8094)


@pytest.mark.parametrize(("alias", "agent"), [("claude", "claude-code"), ("qwen", "qwen-code")])
async def test_an_agent_answers_to_its_programs_name(machine, server, start_proxy, alias, agent):
    machine.install("print('started')", agent)
    assert (await machine.run(server, alias))[:2] == (0, "started\n")
    words = ("agent-config", "--proxy", start_proxy(server).url)
    assert await run_command(*words, alias) == await run_command(*words, agent)


async def test_a_model_is_picked_by_its_number_at_a_terminal(machine, serve, server):
    swap = await serve(Swap(server.url))
    machine.install("")
    screen = machine.at_terminal(COMMAND, "run", "--port=0", "--backend", swap.url, "claude")
    await asyncio.to_thread(screen.expect_exact, "3. other")
    for answer in ("", "0", "x", "3"):
        screen.expect_exact("Which model? [1-3]")
        screen.sendline(answer)
    await asyncio.to_thread(screen.expect, "other at .* has a window")
    screen.close()
    assert swap.loads == ["other"]


def test_warnings_stay_in_view_until_enter_and_ctrl_c_stops_there(machine, server):
    machine.install("print('started')")
    command = (COMMAND, "run", "--port=0", "--backend", server.url, "claude")
    for key, outcome, code in (("\r", 0, 0), ("\x03", 1, 130)):
        screen = machine.at_terminal(*command)
        screen.expect("too small(?s:.*)Press Enter")
        assert screen.expect(["started", pexpect.TIMEOUT], timeout=1) == 1
        screen.send(key)
        assert screen.expect(["started", pexpect.EOF], timeout=5) == outcome
        screen.expect(pexpect.EOF)
        assert screen.wait() == code
    assert list(machine.temporary.iterdir()) == []


def test_the_agent_starts_by_itself_if_nobody_presses_enter(machine, server):
    machine.install("print('started')", "pi")
    screen = machine.at_terminal(COMMAND, "run", "--port=0", "--backend", server.url, "pi")
    screen.expect("Press Enter")
    assert screen.expect(["started", pexpect.EOF]) == 0
    screen.close()


async def test_the_last_line_is_a_command_that_resumes_with_the_same_flags(machine, skein):
    skein.key, skein.models = "sesame", ("tiny", ODD)
    config = machine.home / "my $settings.toml"
    config.write_text("")
    machine.install("ask('Hello')" + REPORT)
    flags = (f"--model={ODD}", "--config", config, "--api-key", "sesame")
    _, _, err = await machine.run(skein, *flags, "claude", "--", "-p", "Hello")
    advice, _, command = err.splitlines()[-1].partition("run: ")
    assert advice == "skein-proxy: to resume locally, set LLAMA_API_KEY and "
    assert (f"--config={config}" in shlex.split(command), "sesame" in err) == (True, False)

    variables = machine.environment | {"LLAMA_API_KEY": "sesame"}
    _, out, err = await run_command("-c", command, program="/bin/sh", **variables)
    given = json.loads(out)
    assert (given["arguments"][-1], given["environment"]["ANTHROPIC_MODEL"]) == ("--continue", ODD)
    assert err.endswith(f"to resume locally, run: {command}\n")
