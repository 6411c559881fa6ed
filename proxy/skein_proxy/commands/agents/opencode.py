"""opencode. It lays the settings in one variable over those in its files."""

import json
import os
from pathlib import Path

from skein_proxy.commands.agents.base import (
    KEY_VARIABLE,
    NO_KEY,
    RUN_PROVIDER,
    SAVED_PROVIDER,
    Agent,
    Block,
    Json,
    Launch,
    json_block,
    overlaid,
)

_SETTINGS_VARIABLE = "OPENCODE_CONFIG_CONTENT"
_OWN_REPLY_CAP = 32_000  # a limit must name one, and this is what it sends with no limit


class Opencode(Agent):
    name = "opencode"
    program = "opencode"
    install = "npm install -g opencode-ai"
    smallest_window = 16384
    compacts_from = 110_000  # it summarises 20,000 tokens short of the input limit
    placeholder = r"\{(env|file):"

    def saved(self) -> list[Block]:
        return [json_block("~/.config/opencode/opencode.json", self._settings(SAVED_PROVIDER))]

    def launch(self, folder: Path) -> Launch:
        ours = self._settings(RUN_PROVIDER)
        ours |= {
            "enabled_providers": [RUN_PROVIDER],  # so that nothing bypasses the proxy
            "small_model": ours["model"],
            # A mode's model beats the one that a resumed session last used.
            "agent": {mode: {"model": ours["model"]} for mode in ("build", "plan")},
        }
        settings = overlaid(os.environ.get(_SETTINGS_VARIABLE, ""), _SETTINGS_VARIABLE, ours)
        return Launch([], {_SETTINGS_VARIABLE: json.dumps(settings), KEY_VARIABLE: self.key})

    def _settings(self, provider: str) -> Json:
        key = f"{{env:{KEY_VARIABLE}}}" if self.key else NO_KEY
        window = self.told_window
        limit = {"context": window, "input": window, "output": _OWN_REPLY_CAP}
        description = {
            "npm": "@ai-sdk/openai-compatible",
            "options": {"baseURL": self.openai_url, "apiKey": key},
            "models": {self.model.name: {"limit": limit} if window else {}},
        }
        return {"model": f"{provider}/{self.model.name}", "provider": {provider: description}}
