"""Codex. Each `--config` flag is one line of its settings file."""

import contextlib
import json
import os
import tomllib
from pathlib import Path

from skein_proxy.apis import RESPONSES
from skein_proxy.apis.prompt import read_prompt
from skein_proxy.backends import KINDS
from skein_proxy.backends.protocol import Target
from skein_proxy.commands.agents.base import (
    KEY_VARIABLE,
    NO_KEY,
    RUN_PROVIDER,
    SAVED_PROVIDER,
    Agent,
    Json,
    Launch,
    Snippet,
    known,
    project_folders,
)
from skein_proxy.system import shell

# A provider's fields that ours replace, or that do no harm. Others, such as headers, hold secrets.
_PLAIN_FIELDS = {
    "name",
    "base_url",
    "wire_api",
    "env_key",
    "env_key_instructions",
    "experimental_bearer_token",
    "request_max_retries",
    "stream_max_retries",
    "stream_idle_timeout_ms",
}

# How Codex sends the tools of an MCP server.
_MCP_REQUEST = b'{"input": [], "tools": [{"type": "namespace", "name": "mcp__server"}]}'


class Codex(Agent):
    name = "codex"
    program = "codex"
    install = "npm install -g @openai/codex"
    smallest_window = 16384
    compacts_from = 110_000  # its summary keeps no file, so it reads them again
    resume_arguments = ("resume", "--last", "--include-non-interactive")

    def saved(self) -> list[Snippet]:
        table = f"[model_providers.{SAVED_PROVIDER}]"
        lines = [*_toml(self._choice(SAVED_PROVIDER)), "", table, *_toml(self._provider())]
        file = shell.in_home(".codex/config.toml")
        heading = f"Merge into {file}, with the first lines above every [table]"
        return [Snippet(heading, "\n".join(lines))]

    def launch(self, folder: Path) -> Launch:
        name = _provider_for_run()
        provider = self._provider() | {"env_key": KEY_VARIABLE}  # which beats any other key
        lines = _toml(self._choice(name))
        lines += [f"model_providers.{name}.{line}" for line in _toml(provider)]
        return Launch([f"--config={line}" for line in lines], {KEY_VARIABLE: self.key or NO_KEY})

    def warnings(self, for_run: bool) -> list[str]:
        """The words are those of the log, so that `run` does not repeat them at its end."""
        prompt = read_prompt(_MCP_REQUEST)
        servers = (
            kind().server_of(Target("any")) for kind in KINDS if kind.name == self.model.server
        )
        hidden = (
            each.backend.hidden_tools(RESPONSES, prompt) for each in servers if _has_mcp_servers()
        )
        return [*super().warnings(for_run), *filter(None, hidden)]

    def _choice(self, provider: str) -> Json:
        return known(
            model=self.model.name, model_provider=provider, model_context_window=self.told_window
        )

    def _provider(self) -> Json:
        key_variable = KEY_VARIABLE if self.key else None
        return known(name="skein-proxy", base_url=self.openai_url, env_key=key_variable)


def _provider_for_run() -> str:
    """Codex lists only its current provider's sessions, so we take that provider's name if we can.

    Its built-in providers cannot be changed, and a flag cannot remove a field from the user's.
    """
    settings = _settings_in(_own_folder())
    try:
        name = str(settings["model_provider"])
        fields = set(settings["model_providers"][name])
    except (KeyError, TypeError):
        return RUN_PROVIDER
    return name if fields <= _PLAIN_FIELDS and "." not in name else RUN_PROVIDER


def _has_mcp_servers() -> bool:
    enabled: Json = {}
    for folder in (_own_folder(), *[each / ".codex" for each in project_folders()][::-1]):
        with contextlib.suppress(AttributeError):  # Codex itself says what is wrong
            for name, server in _settings_in(folder).get("mcp_servers", {}).items():
                enabled[name] = server.get("enabled", enabled.get(name, True))
    return any(enabled.values())


def _own_folder() -> Path:
    return Path(os.environ.get("CODEX_HOME") or Path.home() / ".codex")


def _settings_in(folder: Path) -> Json:
    try:
        return tomllib.loads((folder / "config.toml").read_text(encoding="utf-8-sig"))
    except (OSError, ValueError):
        return {}


def _toml(fields: Json) -> list[str]:
    """For numbers and printable text, JSON's notation is TOML's."""
    return [f"{name} = {json.dumps(value, ensure_ascii=False)}" for name, value in fields.items()]
