"""`run`, with small stand-ins for the agents. The real ones are in tests/agents."""

import asyncio
import json
import os
import signal
from pathlib import Path

import pexpect
import pytest

from scripts.llama import free_port
from skein_proxy.commands.agents import AGENTS
from tests.commands.machine import REPORT
from tests.support.client import run_command, until
from tests.support.doubles import Swap, answering
from tests.support.servers import COMMAND, clean_environment

ODD = '-it\'s "$(odd)" é/q:4'


@pytest.mark.parametrize("agent", AGENTS)
async def test_the_agent_gets_the_address_the_model_and_the_key(machine, skein, agent):
    skein.key, skein.models = "sesame", (ODD,)
    machine.install(REPORT, agent)
    words = ["--api-key", "sesame", agent, "--", "--model", "a b", "--", "-h"]
    code, out, err = await machine.run(skein, *words)
    given = json.loads(out)
    assert (code, given["arguments"][-4:]) == (0, words[-4:])

    page = next(word for word in err.split() if word.endswith("/_proxy/"))
    texts = [*given["arguments"], *given["environment"].values(), *given["files"].values()]
    spellings = (ODD, json.dumps(ODD)[1:-1], json.dumps(ODD, ensure_ascii=False)[1:-1])
    assert any(page.removesuffix("/_proxy/") in text for text in texts)
    assert any(spelling in text for text in texts for spelling in spellings)
    assert "sesame" in given["environment"].values()
    assert "sesame" not in json.dumps([given["arguments"], given["files"], err])
    assert [*machine.home.iterdir(), *machine.temporary.iterdir()] == []


async def test_the_log_stays_off_the_screen_and_the_trims_are_summed_up(machine, server):
    machine.install("""
        print(ask("Hello"), ask("Hello", "Hi", "Count.", "7 " * 3000, "Say OK."))
        sys.exit(7)
    """)
    code, out, err = await machine.run(server, "claude-code", SKEIN_PROXY_LOG_LEVEL="error")
    window, page, too_small, _, trims = err.splitlines()[:5]
    assert (code, out) == (7, "200 200\n")
    assert window == f"skein-proxy: tiny at {server.url} has a window of 2,048 tokens."
    assert "/_proxy/" in page
    assert "too small for claude-code, which needs 16,384" in too_small
    assert "trimmed 1 of 2 requests. The largest went from 6," in trims
    assert all(line.startswith("skein-proxy: ") for line in err.splitlines())


async def test_a_model_is_woken_only_if_its_window_is_unknown(machine, serve, server, tap):
    swap = await serve(Swap(server.url))
    swap.hooks["/upstream/other/props"] = lambda *_: asyncio.sleep(1.5)  # slower than the reply
    machine.install("")
    code, _, err = await machine.run(swap, "--model", "other", "claude-code")
    assert (code, swap.loads, len(swap.sends)) == (0, ["other"], 1)
    assert "has a window of 2,048 tokens" in err
    assert err.endswith("nothing was trimmed.\n")
    assert ((await machine.run(tap, "claude-code"))[0], tap.sends) == (0, [])


async def test_a_name_that_is_not_listed_is_tried(machine, serve, server):
    swap = await serve(Swap(server.url))
    machine.install("")
    for backend, name in ((server, "anything"), (swap, "tiny-alias")):
        code, _, err = await machine.run(backend, "--model", name, "claude-code")
        assert (code, f"{name} at {backend.url} has a window of 2,048" in err) == (0, True)
    code, _, err = await machine.run(swap, "--model", "tinny", "claude-code")
    assert (code, "could not start tinny: no router for requested model" in err) == (1, True)


async def test_each_obstacle_gets_one_line(machine, serve, server, skein, tap):
    async def message(backend, *flags):
        code, out, err = await machine.run(backend, *flags, "claude-code")
        assert (code, out, err.count("\n")) == (1, "", 1), err
        return err

    assert "claude is not on PATH. Install it with: npm install" in await message(tap)
    assert tap.calls == []
    machine.install("print('started')")
    down = f"http://127.0.0.1:{free_port()}"
    assert f"no answer from the backend at {down}. Start it" in await message(down)
    swap = await serve(Swap(server.url, models=("one", "two\x1b[2J")))
    assert "--model. The backend lists: one, 'two\\x1b[2J'" in await message(swap)
    assert "control character" in await message(swap, "--model", "two\x1b[2J")
    skein.key = "sesame"
    assert "Give its key with --api-key" in await message(skein)
    tap.hooks["/v1/models"] = answering(503, {"error": {"message": "Loading model"}})
    assert "Loading model" in await message(tap)
    tap.hooks["/v1/models"] = answering(200, b"<html>", "text/html")
    assert "is no model server" in await message(tap)
    assert "cannot listen" in await message(server, "--port", server.url.rpartition(":")[2])
    assert list(machine.temporary.iterdir()) == []


async def test_a_program_that_cannot_start_is_named(machine, server):
    machine.install("").write_text("#!/no/such/interpreter\n")
    code, _, err = await machine.run(server, "claude-code")
    assert (code, "cannot start" in err.splitlines()[-1]) == (1, True)


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["--backend", "a:1", "--backend", "b:1"], "--backend is given twice"),
        (["--backend", "a:1", "run", "pi", "--backend=b:1"], "--backend is given twice"),
        (["check", "--api-key", "sesame", "--api-key", "b"], "--api-key is given twice"),
        (["--port", "x", "--port", "x"], "bad setting --port"),
        (["run", "pi", "-p", "hello"], "the agent's own arguments go after --"),
        (["run", "vim"], "claude-code"),
        (["run"], "AGENT"),
        (["--host", "0.0.0.0", "run", "pi"], "loopback"),
        (["check", "--", "x"], "unknown argument 'x'"),
    ],
)
async def test_a_bad_command_line_gets_one_line(machine, words, message):
    code, _, err = await run_command(*words, **machine.environment)
    assert (code, message in err, err.count("\n"), "sesame" in err) == (2, True, 1, False), err


async def test_the_users_environment_stays_but_cannot_divert_the_agent(machine, server):
    theirs = {"EDITOR": "ed", "NO_PROXY": "example.com", "no_proxy": ""}
    harmful = ["ANTHROPIC_API_KEY", "CLAUDE_CODE_USE_BEDROCK", "CLAUDE_CODE_MAX_CONTEXT_TOKENS"]
    given = await machine.given_to("claude-code", server, **theirs, **dict.fromkeys(harmful, "1"))
    environment = given["environment"]
    assert (environment["EDITOR"], environment["no_proxy"]) == ("ed", "example.com,127.0.0.1")
    assert not environment.keys() & harmful


async def test_a_layer_of_settings_that_we_use_keeps_what_the_user_put_there(machine, server):
    theirs = '{"permission": "ask", "agent": {"plan": {"steps": 3}}}'
    given = await machine.given_to("opencode", server, OPENCODE_CONFIG_CONTENT=theirs)
    settings = json.loads(given["environment"]["OPENCODE_CONFIG_CONTENT"])
    assert settings["permission"] == "ask"
    assert settings["agent"]["plan"] == {"steps": 3, "model": "skein-proxy/tiny"}

    system = machine.home / "system.json"
    system.write_text('{"security": {"folderTrust": {"enabled": true}}}')
    place = {"QWEN_CODE_SYSTEM_SETTINGS_PATH": str(system)}
    (text,) = (await machine.given_to("qwen-code", server, **place))["files"].values()
    assert json.loads(text)["security"].keys() == {"folderTrust", "auth"}
    system.write_text("{")
    code, _, err = await machine.run(server, "qwen-code", **place)
    assert (code, f"cannot add to the settings in {system}" in err) == (1, True)


@pytest.mark.parametrize(
    ("fields", "provider"),
    [('env_key = "THEIRS"', "mine"), ('http_headers = {key = "k"}', "skein-proxy")],
)
async def test_codex_keeps_its_providers_sessions_unless_that_holds_secrets(
    machine, server, fields, provider
):
    settings = Path(machine.home, ".codex", "config.toml")
    settings.parent.mkdir()
    settings.write_text(f'model_provider = "mine"\n[model_providers.mine]\n{fields}\n')
    arguments = (await machine.given_to("codex", server))["arguments"]
    assert f'--config=model_provider = "{provider}"' in arguments
    assert f'--config=model_providers.{provider}.env_key = "LLAMA_API_KEY"' in arguments


def test_the_agent_owns_the_terminal_and_ctrl_c(machine, server):
    machine.install("""
        presses = []
        signal.signal(signal.SIGINT, lambda *_: presses.append(1))
        print("terminal:", all(map(os.isatty, (0, 1, 2))))
        while not presses:
            time.sleep(0.01)
        print("answered:", ask("Hello"))
        print("typed:", input(), "presses:", len(presses))
        sys.exit(3)
    """)
    screen = machine.at_terminal(COMMAND, "run", "--port=0", "--backend", server.url, "claude-code")
    screen.expect("Press Enter")
    screen.sendline()
    screen.expect("terminal: True")
    screen.sendintr()
    screen.expect("answered: 200")
    screen.sendline("more")
    screen.expect("typed: more presses: 1")
    screen.expect("nothing was trimmed")
    screen.sendintr()
    screen.expect(pexpect.EOF)
    assert screen.wait() == 3


@pytest.mark.parametrize("whom", ["os.getpid()", "0"])
def test_an_agent_that_suspends_itself_gives_the_shell_back(machine, server, whom):
    machine.install(f"""
        os.kill({whom}, signal.SIGTSTP)
        print("answered:", ask("Hello"))
    """)
    screen = machine.at_terminal("/bin/bash", "--norc")
    screen.sendline(f"{COMMAND} run --port 0 --backend {server.url} claude-code")
    screen.expect("Press Enter")
    screen.sendline()
    screen.expect("Stopped")
    screen.sendline("fg; echo code=$?; exit")
    screen.expect("answered: 200")
    screen.expect("code=0")
    screen.close()


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGHUP, signal.SIGINT])
async def test_a_signal_ends_the_agent_and_leaves_nothing_behind(machine, server, number):
    started = machine.home / "started"
    machine.install(f"open({str(started)!r}, 'w').write(str(os.getpid())); time.sleep(60)", "pi")
    process = await asyncio.create_subprocess_exec(
        *(COMMAND, "run", "--port=0", "--backend", server.url, "pi"),
        env=clean_environment(**machine.environment),
        start_new_session=True,
        preexec_fn=lambda: signal.signal(number, signal.SIG_DFL),  # a background job ignores some
    )
    agent = int(await until(lambda: started.exists() and started.read_text()))
    process.send_signal(number)
    assert await asyncio.wait_for(process.wait(), 20) == 128 + number
    assert list(machine.temporary.iterdir()) == []
    with pytest.raises(ProcessLookupError):
        os.kill(agent, 0)
