"""The real agents, at the versions in docs/agents.md, cached outside the checkout."""

import os
import subprocess
import sys

from scripts.llama import CACHE

NPM_PACKAGES = [
    "@earendil-works/pi-coding-agent@1.12.0",
    "opencode-ai@1.19.5",
    "@openai/codex@0.177.4",
    "@anthropic-ai/claude-code@2.1.358",
    "@qwen-code/qwen-code@0.35.1",
    "cline@3.0.76",
]
AIDER = "aider-chat==0.86.2"
HERMES = "hermes-agent[mcp]==0.19.0"

_NODE, _NPM, _AIDER = CACHE / "node", CACHE / "agents", CACHE / "aider"
_STAMP = _NPM / "installed"
PATH = os.pathsep.join(
    map(
        str,
        [
            _NPM / "node_modules/.bin",
            _NPM / "node_modules/cline/bin",  # npm leaves it out of .bin
            _NODE / "bin",
            "/usr/bin",
            "/bin",
            _AIDER / "bin",
            CACHE / "hermes/bin",
        ],
    )
)


def install():
    _install_together()
    install_apart("hermes", HERMES)


def install_apart(name, package):
    """Put a package from PyPI in an environment of its own, with aider's Python."""
    folder = CACHE / name
    stamp = folder / "installed"
    if not (stamp.exists() and stamp.read_text() == package):
        subprocess.run([_AIDER / "bin/python", "-m", "venv", folder], check=True)
        subprocess.run([folder / "bin/python", "-m", "pip", "install", "-q", package], check=True)
        stamp.write_text(package)


def _install_together():
    wanted = " ".join([*NPM_PACKAGES, AIDER])
    if _STAMP.exists() and _STAMP.read_text() == wanted:
        return
    _from_conda_forge(_NODE, "nodejs=22")
    with_node = os.environ | {"PATH": f"{_NODE / 'bin'}{os.pathsep}{os.environ['PATH']}"}
    npm = ["npm", "install", "--silent", "--prefix", _NPM]
    subprocess.run([*npm, *NPM_PACKAGES], env=with_node, check=True)
    _from_conda_forge(_AIDER, "python=3.12", "pip")  # aider runs on no later Python
    subprocess.run([_AIDER / "bin/python", "-m", "pip", "install", "-q", AIDER], check=True)
    _STAMP.write_text(wanted)


def _from_conda_forge(prefix, *packages):
    if not prefix.exists():
        create = ["micromamba", "create", "-y", "-q", "--override-channels", "-c", "conda-forge"]
        subprocess.run([*create, "-p", prefix, *packages], stdout=sys.stderr, check=True)
