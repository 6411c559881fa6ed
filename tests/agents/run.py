"""One real agent's run: `AGENT MODE BIN_FOLDERS`. Meant for a namespace with only loopback. Prints JSON."""

import asyncio
import json
import subprocess
import sys
import tempfile
from pathlib import Path

from aiohttp import web

from tests.agents.scripted import FINISHED, Scripted
from tests.support.agent_config import sections
from tests.support.client import run_command
from tests.support.conversations import prose
from tests.support.servers import STRICT, ProxyProcess, start_tiny

STEPS, WINDOW = 40, 32768
TASK = "Read every file in this folder, one at a time."
COMMANDS = {
    "pi": ["pi", "--provider", "local", "--model", "tiny", "-p", TASK],
    "opencode": ["opencode", "run", TASK],
    "codex": ["codex", "exec", TASK],
}
READ_FILE = {
    "pi": lambda path: ("read", {"path": str(path)}),
    "opencode": lambda path: ("read", {"filePath": str(path)}),
    "codex": lambda path: ("exec_command", {"cmd": f"cat {path}"}),
}
QUIET = {
    "PI_OFFLINE": "1",
    "PI_TELEMETRY": "0",
    "PI_SKIP_VERSION_CHECK": "1",
    **{
        f"OPENCODE_DISABLE_{name}": "1"
        for name in ("AUTOUPDATE", "MODELS_FETCH", "LSP_DOWNLOAD", "DEFAULT_PLUGINS")
    },
}
QUIET_CODEX = "check_for_update_on_startup = false\n{}\n[analytics]\nenabled = false\n[features]\nplugins = false\n"


def base_url_only(agent, url):
    """The least that makes the agent use the proxy. It says nothing of a window."""
    pi = {
        "baseUrl": f"{url}/v1",
        "api": "openai-completions",
        "apiKey": "none",
        "models": [{"id": "tiny"}],
    }
    opencode = {
        "npm": "@ai-sdk/openai-compatible",
        "options": {"baseURL": f"{url}/v1"},
        "models": {"tiny": {}},
    }
    codex = f'model = "tiny"\nmodel_provider = "local"\n[model_providers.local]\nname = "local"\nbase_url = "{url}/v1"'
    return {
        "pi": {"~/.pi/agent/models.json": json.dumps({"providers": {"local": pi}})},
        "opencode": {
            "~/.config/opencode/opencode.json": json.dumps(
                {"model": "local/tiny", "provider": {"local": opencode}}
            )
        },
        "codex": {"~/.codex/config.toml": codex},
    }[agent]


def lenient_template(folder):
    """Codex itself sends several system and user messages in a row. Results must still follow their calls."""
    text = STRICT.read_text()
    for rule in ("a system message that is not first", "roles do not alternate"):
        text = text.replace(f"{{{{ raise_exception('strict: {rule}') }}}}", "")
    (path := folder / "lenient.jinja").write_text(text)
    return path


async def main(agent, mode, path, home):
    (work := home / "work").mkdir()
    subprocess.run(["git", "init", "-q", work], check=True)
    script = []
    for number in range(STEPS):
        (file := work / f"file_{number}.txt").write_text(
            f"{prose(1600, number)}\nEND-OF-FILE-{number:02}\n"
        )
        name, arguments = READ_FILE[agent](file)
        script.append({"name": name, "arguments": json.dumps(arguments)})
    server = start_tiny(
        WINDOW, "--threads", 2, template=lenient_template(home) if agent == "codex" else STRICT
    )
    backend = Scripted(server.url, script)
    await (runner := web.AppRunner(backend.app())).setup()
    await web.TCPSite(runner, "127.0.0.1", 0).start()
    proxy = ProxyProcess(f"http://127.0.0.1:{runner.addresses[0][1]}")
    process = None
    try:
        files = base_url_only(agent, proxy.url)
        if mode == "agent-config":
            files = sections((await run_command("agent-config", agent, "--proxy", proxy.url))[1])
        for place, text in files.items():
            (file := home / place.removeprefix("~/")).parent.mkdir(parents=True, exist_ok=True)
            file.write_text(QUIET_CODEX.format(text) if agent == "codex" else text)
        environment = {"HOME": str(home), "PATH": f"{path}:/usr/bin:/bin", **QUIET}
        pipes = {
            "stdin": subprocess.DEVNULL,
            "stdout": subprocess.PIPE,
            "stderr": subprocess.STDOUT,
        }
        process = await asyncio.create_subprocess_exec(
            *COMMANDS[agent], cwd=work, env=environment, **pipes
        )
        output = (await asyncio.wait_for(process.communicate(), 600))[0].decode()
        return {
            "finished": process.returncode == 0 and FINISHED in output,
            "files_read": len(backend.results_seen),
            "compacted": backend.compacted,
            "trims": sum(event["event"] == "trimmed" for event in proxy.events()),
            "backend_errors": backend.errors[:3],
            "output": output[-600:],
        }
    finally:
        if process and process.returncode is None:
            process.kill()
        proxy.stop()
        server.stop()
        await runner.cleanup()


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        print(json.dumps(asyncio.run(main(*sys.argv[1:], Path(scratch)))))
