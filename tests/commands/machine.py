"""A user's machine, with small stand-ins for the agents. The real ones are in tests/agents."""

import json
import signal
import sys
import textwrap

import pexpect

from skein_proxy.commands.agents import AGENTS
from tests.support.client import run_command
from tests.support.servers import clean_environment

# Prints all that it was given, and the files that those words name.
REPORT = """
words = [*sys.argv[1:], *os.environ.values()]
paths = [word.rpartition("=")[2] for word in words]
private = [path for path in paths if path.startswith(os.environ["TMPDIR"]) and os.path.isfile(path)]
files = {path: open(path).read() for path in private}
print(json.dumps({"arguments": sys.argv[1:], "environment": dict(os.environ), "files": files}))
"""
ASK = """
def ask(*turns):
    roles = ["user", "assistant"] * len(turns)
    messages = [{"role": role, "content": turn} for role, turn in zip(roles, turns)]
    body = json.dumps({"model": "tiny", "max_tokens": 1, "messages": messages}).encode()
    url = os.environ["ANTHROPIC_BASE_URL"] + "/v1/messages"
    request = urllib.request.Request(url, body, {"Content-Type": "application/json"})
    try:
        return urllib.request.urlopen(request).status
    except urllib.error.HTTPError as error:
        return error.code
"""


class Machine:
    """A home, a temporary folder and a PATH, all empty."""

    def __init__(self, root):
        self.home, self.temporary, self.programs = (root / name for name in ("home", "tmp", "bin"))
        for folder in (self.home, self.temporary, self.programs):
            folder.mkdir()
        self.environment = {
            "HOME": str(self.home),
            "TMPDIR": str(self.temporary),
            "PATH": str(self.programs),
            "LLAMA_API_KEY": "",
            "CODEX_HOME": "",
            "CLAUDE_CONFIG_DIR": "",
        }

    def install(self, code, agent="claude-code"):
        program = self.programs / AGENTS[agent].program
        head = f"#!{sys.executable} -S\nimport json, os, signal, sys, time, urllib.request\n"
        program.write_text(head + ASK + textwrap.dedent(code))
        program.chmod(0o755)
        return program

    async def run(self, backend, *words, **variables):
        url = getattr(backend, "url", backend)
        port = () if "--port" in words else ("--port", 0)  # the usual one may be a person's
        words = ("run", "--backend", url, *port, *words)
        return await run_command(*words, **self.environment | variables)

    async def given_to(self, agent, backend, *flags, **variables):
        self.install(REPORT, agent)
        code, out, err = await self.run(backend, *flags, agent, **variables)
        assert code == 0, err
        return json.loads(out)

    def at_terminal(self, *command):
        environment = clean_environment(**self.environment, PS1="ready> ", TERM="dumb")
        return pexpect.spawn(
            command[0],
            list(command[1:]),
            env=environment,
            encoding="utf-8",
            timeout=30,
            # Tests that run as a background job would hand down an ignored Ctrl-C.
            preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
        )
