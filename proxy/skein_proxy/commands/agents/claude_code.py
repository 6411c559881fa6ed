"""Claude Code. Its settings are variables."""

from pathlib import Path

from skein_proxy.commands.agents import claude_permissions as permissions
from skein_proxy.commands.agents.base import (
    LONGEST_WAIT_MS,
    NO_KEY,
    Agent,
    Launch,
    Snippet,
)

_KEY_VARIABLE = "ANTHROPIC_AUTH_TOKEN"
_WINDOW_VARIABLE = "CLAUDE_CODE_MAX_CONTEXT_TOKENS"
# Sub-agents and background work ask for a model by its tier.
_TIERS = ("HAIKU", "SONNET", "OPUS", "FABLE")
# These would send the user's own key to the backend, or the work to a cloud.
_OTHER_PROVIDERS = (
    "ANTHROPIC_API_KEY",
    "CLAUDE_CODE_USE_ANTHROPIC_AWS",
    "CLAUDE_CODE_USE_ANTHROPIC_GOOGLE_CLOUD",
    "CLAUDE_CODE_USE_BEDROCK",
    "CLAUDE_CODE_USE_FOUNDRY",
    "CLAUDE_CODE_USE_MANTLE",
    "CLAUDE_CODE_USE_VERTEX",
)

_TIMERS = {
    "API_TIMEOUT_MS": str(LONGEST_WAIT_MS),
    "API_FORCE_IDLE_TIMEOUT": "0",  # its runtime's own limit on a reply that is not streamed
    "CLAUDE_STREAM_IDLE_TIMEOUT_MS": str(LONGEST_WAIT_MS),
    "CLAUDE_ASYNC_AGENT_STALL_TIMEOUT_MS": str(LONGEST_WAIT_MS),
}

_FOR_THE_CACHE = {
    # The system prompt would begin with a stamp that differs in each conversation.
    "CLAUDE_CODE_ATTRIBUTION_HEADER": "0",
    # A model with a Claude name would get a system message after every result. Some servers gather
    # those at the front, and cannot be asked whether they do.
    "CLAUDE_CODE_TOTAL_TOKENS_REMINDER": "off",
}


class ClaudeCode(Agent):
    name = "claude-code"
    program = "claude"
    install = "npm install -g @anthropic-ai/claude-code"
    smallest_window = 16384
    # Told 28,672 it stops with "Autocompact is thrashing". Told 90,000 it still summarises often.
    compacts_from = 110_000
    resume_arguments = ("--continue",)

    def saved(self) -> list[Snippet]:
        return [self.shell_block(self._variables(), _KEY_VARIABLE)]

    def launch(self, folder: Path) -> Launch:
        environment = {
            **dict.fromkeys(_OTHER_PROVIDERS),
            _WINDOW_VARIABLE: None,  # one left in the user's shell was not meant for this window
            **self._variables(),
            _KEY_VARIABLE: self.key or NO_KEY,
            # Without this, an address or a key in the user's settings files beats ours.
            "CLAUDE_CODE_PROVIDER_MANAGED_BY_HOST": "1",
        }
        arguments = []
        if self._check_overflows and not permissions.chosen_mode(self.arguments):
            arguments.append(permissions.without_auto_mode(self.arguments))
        return Launch(arguments, environment)

    def warnings(self, for_run: bool) -> list[str]:
        warnings = super().warnings(for_run)
        if self._check_overflows:
            warnings += self._about_auto_mode(for_run)
        return warnings

    @property
    def _check_overflows(self) -> bool:
        return self.window_under(permissions.AUTO_MODE_FROM)

    def _about_auto_mode(self, for_run: bool) -> list[str]:
        cause = f"auto mode's check needs a window of {permissions.AUTO_MODE_FROM:,} tokens"
        mode = permissions.chosen_mode(self.arguments)
        if mode is None and for_run:
            return [f"{cause}, so {self.name} will ask you before it acts."]
        if mode in (None, "auto"):
            return [
                f"{cause}, so that mode will block commands and sub-agents. "
                f"To be asked instead, give {self.name} {permissions.ASKING_FLAG}."
            ]
        return []

    def _variables(self) -> dict[str, str]:
        variables = {
            "ANTHROPIC_BASE_URL": self.url,
            "ANTHROPIC_MODEL": self.model.name,
            **{f"ANTHROPIC_DEFAULT_{tier}_MODEL": self.model.name for tier in _TIERS},
            # A sub-agent's file may name a model in full.
            "CLAUDE_CODE_SUBAGENT_MODEL": self.model.name,
            "CLAUDE_CODE_SUBAGENT_MODEL_FORCE": "1",
            **_TIMERS,
            **_FOR_THE_CACHE,
        }
        if self.told_window:
            variables[_WINDOW_VARIABLE] = str(self.told_window)
        return variables
