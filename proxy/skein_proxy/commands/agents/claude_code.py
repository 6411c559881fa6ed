"""Claude Code. Its settings are variables."""

from pathlib import Path

from skein_proxy.commands.agents.base import NO_KEY, Agent, Block, Launch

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

# With all of its tools it starts at 12,900 tokens, and at 16k has no room for two files.
_ALL_TOOLS_FROM = 20_000
_FEW_TOOLS = "--tools=Read,Edit,Write,Bash,Skill"


class ClaudeCode(Agent):
    name = "claude-code"
    program = "claude"
    install = "npm install -g @anthropic-ai/claude-code"
    smallest_window = 16384
    # Told 28,672 it stops with "Autocompact is thrashing". Told 90,000 it still summarises often.
    compacts_from = 110_000

    def saved(self) -> list[Block]:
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
        return Launch([_FEW_TOOLS] if self.window_under(_ALL_TOOLS_FROM) else [], environment)

    def warnings(self, for_run: bool) -> list[str]:
        warnings = super().warnings(for_run)
        if self.window_under(_ALL_TOOLS_FROM):
            remedy = "it starts with" if for_run else "start it with"
            warnings.append(
                f"all of {self.name}'s tools would crowd this window, so {remedy} {_FEW_TOOLS}."
            )
        return warnings

    def _variables(self) -> dict[str, str]:
        variables = {
            "ANTHROPIC_BASE_URL": self.url,
            "ANTHROPIC_MODEL": self.model.name,
            **{f"ANTHROPIC_DEFAULT_{tier}_MODEL": self.model.name for tier in _TIERS},
        }
        if self.told_window:
            variables[_WINDOW_VARIABLE] = str(self.told_window)
        return variables
