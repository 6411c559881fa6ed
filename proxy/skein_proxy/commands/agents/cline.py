"""Cline. Its providers are in a file of their own, and one run gets another such file."""

import os
from datetime import UTC, datetime
from pathlib import Path

from skein_proxy.commands.agents.base import (
    NO_KEY,
    Agent,
    Json,
    Launch,
    Snippet,
    json_block,
    known,
    write_json,
)
from skein_proxy.system import process

_PROVIDER = "openai-compatible"
_KEY_VARIABLE = "OPENAI_API_KEY"


class Cline(Agent):
    name = "cline"
    program = "cline"
    install = "npm install -g cline"
    smallest_window = 16384
    compacts_from = 56_000

    def saved(self) -> list[Snippet]:
        blocks = [json_block(".cline/data/settings/providers.json", self._providers())]
        return [*blocks, self.shell_block({}, _KEY_VARIABLE)] if self.key else blocks

    def launch(self, folder: Path) -> Launch:
        providers = write_json(folder / "providers.json", self._providers())
        environment = {
            "CLINE_PROVIDER_SETTINGS_PATH": providers,
            _KEY_VARIABLE: self.key,
            # Cline works through a shared background process. One that is running does not know
            # the proxy, and one started now would keep these variables for later sessions. With
            # a path that can never exist it neither finds nor starts one, and works by itself.
            "CLINE_HUB_DISCOVERY_PATH": str(process.NO_FOLDER / "hub.json"),
        }
        return Launch([], environment)

    def resuming(self, began: float) -> list[str]:
        """It resumes only by a session's id, which is the name of that session's folder."""
        home = os.environ.get("CLINE_DIR") or Path.home() / ".cline"
        data = os.environ.get("CLINE_DATA_DIR") or Path(home, "data")
        sessions = Path(os.environ.get("CLINE_SESSION_DATA_DIR") or Path(data, "sessions"))
        try:
            written, newest = max(
                (file.stat().st_mtime, file) for file in sessions.glob("*/*.json")
            )
        except (OSError, ValueError):
            return []
        return ["--id", newest.parent.name] if written >= began else []

    def _providers(self) -> Json:
        settings = known(
            provider=_PROVIDER,
            apiKey=None if self.key else NO_KEY,
            model=self.model.name,
            baseUrl=self.openai_url,
            contextWindow=self.told_window,
        )
        now = datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
        entry = {"settings": settings, "updatedAt": now, "tokenSource": "manual"}
        return {"version": 1, "lastUsedProvider": _PROVIDER, "providers": {_PROVIDER: entry}}
