"""Real agents through a 40-step tool loop on a 32k window. Run with `scripts/test --agents tests/agents`."""

import json
import os
import subprocess
import sys

import pytest

from scripts.llama import CACHE
from tests.agents.run import COMMANDS, STEPS
from tests.support.namespace import LOOPBACK_ONLY
from tests.support.servers import ROOT

PACKAGES = ["@earendil-works/pi-coding-agent@1.11.0", "opencode-ai@1.19.5", "@openai/codex@0.177.4"]


@pytest.fixture(scope="module")
def agents_path(request):
    """Installs first, since the runs themselves have no network."""
    if not request.config.getoption("--agents"):
        pytest.skip("real agents run on request: scripts/test --agents tests/agents")
    request.getfixturevalue("has_llama")
    node, agents = CACHE / "node", CACHE / "agents"
    if not (node / "bin" / "node").exists():
        create = [
            "micromamba",
            "create",
            "-y",
            "-q",
            "-p",
            node,
            "--override-channels",
            "-c",
            "conda-forge",
        ]
        subprocess.run([*create, "nodejs=22"], check=True)
    environment = os.environ | {"PATH": f"{node / 'bin'}:{os.environ['PATH']}"}
    subprocess.run(
        ["npm", "install", "--silent", "--prefix", agents, *PACKAGES], env=environment, check=True
    )
    return f"{agents / 'node_modules' / '.bin'}:{node / 'bin'}"


@pytest.mark.parametrize("mode", ["base-url", "agent-config"])
@pytest.mark.parametrize("agent", COMMANDS)
def test_the_agent_finishes(agents_path, agent, mode):
    command = [*LOOPBACK_ONLY, sys.executable, "-m", "tests.agents.run", agent, mode, agents_path]
    run = json.loads(
        subprocess.run(command, cwd=ROOT, stdout=subprocess.PIPE, check=True, timeout=900).stdout
    )
    print({key: value for key, value in run.items() if key != "output"})
    assert (run["finished"], run["files_read"], run["backend_errors"]) == (True, STEPS, []), run[
        "output"
    ]
    assert run["compacted"] if mode == "agent-config" else run["trims"] > 10
