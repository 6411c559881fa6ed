"""pi. One run gets its provider from an extension, as no flag names a file of models."""

import json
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
)

# What pi fills in for a model in models.json, and leaves to an extension.
_MODEL_DEFAULTS = {
    "reasoning": False,
    "input": ["text"],
    "cost": {"input": 0, "output": 0, "cacheRead": 0, "cacheWrite": 0},
    "contextWindow": 128_000,
    "maxTokens": 16_384,
}


class Pi(Agent):
    name = "pi"
    program = "pi"
    install = "npm install -g @earendil-works/pi-coding-agent"
    smallest_window = 12288
    # It summarises 16,384 tokens short of the window, and keeps the newest 20,000. With nothing
    # to summarise it lowers its cap on replies to one token.
    compacts_from = 56_000
    resume_arguments = ("--continue",)

    def saved(self) -> list[Snippet]:
        providers = {SAVED_PROVIDER: self._provider({})}
        choice = {"defaultProvider": SAVED_PROVIDER, "defaultModel": self.model.name}
        return [
            json_block(".pi/agent/models.json", {"providers": providers}),
            json_block(".pi/agent/settings.json", choice),
        ]

    def launch(self, folder: Path) -> Launch:
        provider = json.dumps(self._provider({"name": self.model.name, **_MODEL_DEFAULTS}))
        extension = folder / "skein-proxy.js"
        extension.write_text(
            f'export default (pi) => pi.registerProvider("{RUN_PROVIDER}", {provider});\n'
        )
        arguments = ["--extension", str(extension), "--model", f"{RUN_PROVIDER}/{self.model.name}"]
        return Launch(arguments, {KEY_VARIABLE: self.key})

    def _provider(self, defaults: Json) -> Json:
        inputs = ["text", "image"] if self.model.vision else None
        facts = known(id=self.model.name, contextWindow=self.told_window, input=inputs)
        return {
            "baseUrl": self.openai_url,
            "api": "openai-completions",
            "apiKey": f"${KEY_VARIABLE}" if self.key else NO_KEY,
            "models": [defaults | facts],
        }
