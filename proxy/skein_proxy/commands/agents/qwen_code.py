"""Qwen Code. One run gets its settings in the system's layer, which beats the user's."""

import os
from pathlib import Path

from skein_proxy.commands.agents.base import (
    LONGEST_WAIT_MS,
    NO_KEY,
    Agent,
    Json,
    Launch,
    Snippet,
    json_block,
    known,
    overlaid,
    write_json,
)
from skein_proxy.system import process

_KEY_VARIABLE = "OPENAI_API_KEY"
_SYSTEM_VARIABLE = "QWEN_CODE_SYSTEM_SETTINGS_PATH"


class QwenCode(Agent):
    name = "qwen-code"
    program = "qwen"
    install = "npm install -g @qwen-code/qwen-code"
    smallest_window = 24576
    compacts_from = 110_000  # it summarises 33,000 tokens short, and starts with 19,000
    resume_arguments = ("--continue",)
    placeholder = r"\$[\w{]"

    def saved(self) -> list[Snippet]:
        return [
            json_block(".qwen/settings.json", self._settings()),
            self.shell_block(self._variables(), _KEY_VARIABLE),
        ]

    def launch(self, folder: Path) -> Launch:
        # Our file takes the place of the system's, so it must hold all that that one says.
        system = Path(
            os.environ.get(_SYSTEM_VARIABLE) or process.QWEN_CODE_POLICY / "settings.json"
        )
        text = system.read_text(encoding="utf-8-sig", errors="replace") if system.exists() else ""
        settings = overlaid(text, str(system), self._settings())
        defaults = "QWEN_CODE_SYSTEM_DEFAULTS_PATH"  # looked for beside the settings otherwise
        environment = {
            **self._variables(),
            _KEY_VARIABLE: self.key or NO_KEY,
            _SYSTEM_VARIABLE: write_json(folder / "settings.json", settings),
            defaults: os.environ.get(defaults) or str(system.with_name("system-defaults.json")),
        }
        return Launch([], environment)

    def _variables(self) -> dict[str, str]:
        return {
            "OPENAI_BASE_URL": self.openai_url,
            "OPENAI_MODEL": self.model.name,
            "QWEN_STREAM_MAX_LIFETIME_MS": str(LONGEST_WAIT_MS),  # 15 minutes by default
            "QWEN_WEB_FETCH_PROCESSING_TIMEOUT_MS": str(LONGEST_WAIT_MS),
        }

    def _settings(self) -> Json:
        vision = self.model.vision
        generation = known(
            contextWindowSize=self.window_to_believe,
            timeout=LONGEST_WAIT_MS,  # two minutes by default, for a reply that is not streamed
            modalities=None if vision is None else {"image": vision},  # or it guesses by the name
        )
        # A listed model of the same name would beat the variables, so ours is listed too.
        listed = {
            "id": self.model.name,
            "baseUrl": self.openai_url,
            "envKey": _KEY_VARIABLE,
            "generationConfig": generation,
        }
        # By default its auto mode gives the model 10 and 30 seconds to check a command.
        checks = dict.fromkeys(("stage1Ms", "stage2Ms"), LONGEST_WAIT_MS)
        return {
            "permissions": {"autoMode": {"classifier": {"timeouts": checks}}},
            "security": {"auth": {"selectedType": "openai"}},
            "model": {"name": self.model.name},
            "modelProviders": {"openai": [listed]},
        }
