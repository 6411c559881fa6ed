"""opencode. It lays the settings in one variable over those in its files."""

import json
import os
import subprocess
import tempfile
from pathlib import Path

from skein_proxy.commands.agents.base import (
    KEY_VARIABLE,
    NO_KEY,
    RUN_PROVIDER,
    SAVED_PROVIDER,
    Agent,
    Json,
    Launch,
    Snippet,
    json_block,
    known,
    overlaid,
)
from skein_proxy.system import programs

_SETTINGS_VARIABLE = "OPENCODE_CONFIG_CONTENT"
_OWN_REPLY_CAP = 32_000  # a limit must name one, and this is what it sends with no limit
_ASKING_SECONDS = 30


class Opencode(Agent):
    name = "opencode"
    program = "opencode"
    install = "npm install -g opencode-ai"
    smallest_window = 16384
    compacts_from = 110_000  # it summarises 20,000 tokens short of the input limit
    resume_arguments = ("--continue",)
    placeholder = r"\{(env|file):"

    def saved(self) -> list[Snippet]:
        return [json_block(".config/opencode/opencode.json", self._settings(SAVED_PROVIDER))]

    def launch(self, folder: Path) -> Launch:
        ours = self._settings(RUN_PROVIDER)
        ours |= {
            "enabled_providers": [RUN_PROVIDER],  # so that nothing bypasses the proxy
            "small_model": ours["model"],
            # A mode's model beats the one that a resumed session last used.
            "agent": {mode: {"model": ours["model"]} for mode in ("build", "plan")},
        }
        settings = overlaid(os.environ.get(_SETTINGS_VARIABLE, ""), _SETTINGS_VARIABLE, ours)
        warnings = []
        try:
            pinned = self._pinned(json.dumps(settings), ours["model"])
            settings = overlaid(json.dumps(settings), _SETTINGS_VARIABLE, pinned)
        except (OSError, subprocess.SubprocessError, ValueError, AttributeError):
            warnings.append(
                "`opencode debug config` failed, so an agent that is pinned to another model "
                "will fail too. Run that command to see why."
            )
        environment = {_SETTINGS_VARIABLE: json.dumps(settings), KEY_VARIABLE: self.key}
        return Launch([], environment, warnings)

    def _pinned(self, settings: str, model: str) -> Json:
        """Settings that give this model to each agent that names one.

        Agents come from many files in three formats, so opencode itself is asked for them. A
        plugin could change them in place, but with any plugin it does not start offline.
        """
        program = programs.find(self.program) or self.program
        with tempfile.TemporaryFile() as output:
            subprocess.run(
                programs.command_line([program, "debug", "config", "--pure"]),
                env=os.environ | {_SETTINGS_VARIABLE: settings},
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=subprocess.DEVNULL,
                timeout=_ASKING_SECONDS,
                check=True,
            )
            output.seek(0)
            theirs = json.load(output)
        return {
            table: {
                name: {"model": model}
                for name, agent in theirs.get(table, {}).items()
                if agent.get("model")
            }
            for table in ("agent", "mode")  # the second is the older name, and wins
        }

    def _settings(self, provider: str) -> Json:
        key = f"{{env:{KEY_VARIABLE}}}" if self.key else NO_KEY
        window = self.told_window
        limit = {"context": window, "input": window, "output": _OWN_REPLY_CAP}
        images = {"input": ["text", "image"], "output": ["text"]}
        facts = known(
            limit=limit if window else None, modalities=images if self.model.vision else None
        )
        description = {
            "npm": "@ai-sdk/openai-compatible",
            # A reply that is not streamed has no headers until it is whole.
            "options": {"baseURL": self.openai_url, "apiKey": key, "headerTimeout": False},
            "models": {self.model.name: facts},
        }
        return {"model": f"{provider}/{self.model.name}", "provider": {provider: description}}
