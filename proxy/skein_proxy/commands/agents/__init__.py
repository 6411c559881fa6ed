"""One description of each coding agent, shared by `run` and `agent-config`.

A new agent is one file here, and one entry below.
"""

from skein_proxy.commands.agents.aider import Aider
from skein_proxy.commands.agents.base import Agent
from skein_proxy.commands.agents.claude_code import ClaudeCode
from skein_proxy.commands.agents.cline import Cline
from skein_proxy.commands.agents.codex import Codex
from skein_proxy.commands.agents.hermes import Hermes
from skein_proxy.commands.agents.opencode import Opencode
from skein_proxy.commands.agents.pi import Pi
from skein_proxy.commands.agents.qwen_code import QwenCode

AGENTS: dict[str, type[Agent]] = {
    agent.name: agent for agent in (Pi, Opencode, Codex, Aider, ClaudeCode, QwenCode, Cline, Hermes)
}

# An agent may also be called by the name of its program.
NAMES = {name: agent.name for agent in AGENTS.values() for name in (agent.name, agent.program)}
