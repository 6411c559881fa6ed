"""Hermes. One run gets its settings in the administrator's layer, which beats the user's."""

import json
import os
import re
import sys
from collections.abc import Iterator
from pathlib import Path

from skein_proxy.commands import CommandFailed
from skein_proxy.commands.agents.base import (
    KEY_VARIABLE,
    LONGEST_WAIT_MS,
    NO_KEY,
    RUN_PROVIDER,
    Agent,
    Json,
    Launch,
    Snippet,
    known,
)
from skein_proxy.system import shell

POLICY = Path("/etc/hermes")  # on every system
_POLICY_VARIABLE = "HERMES_MANAGED_DIR"
_LOCK_VARIABLE = "HERMES_MANAGED"
# Hermes copies its shell's variables to a file, but keeps a name of this form from that shell.
_KEY_VARIABLE = "AUXILIARY_SKEIN_PROXY_API_KEY"
_SAVED_PROVIDER = "local-proxy"  # "local" is one of Hermes's own names

_TIMEOUT_SECONDS = LONGEST_WAIT_MS // 1000
_TIMERS = (
    "HERMES_API_TIMEOUT",
    "HERMES_API_CALL_STALE_TIMEOUT",
    "HERMES_STREAM_READ_TIMEOUT",
    "HERMES_STREAM_STALE_TIMEOUT",
)
# Each has a model of its own. Left on "auto", one that fails tries any cloud that has a login.
_SIDE_TASKS = (
    "approval",
    "background_review",
    "compression",
    "curator",
    "goal_judge",
    "kanban_decomposer",
    "mcp",
    "memory_query_rewrite",
    "monitor",
    "profile_describer",
    "skills_hub",
    "title_generation",
    "triage_specifier",
    "tts_audio_tags",
    "vision",
    "web_extract",
)
_INHERITED = dict.fromkeys(("model", "base_url", "api_key", "api_mode"), "")
_TUI_RESUMES = (
    "with --tui, hermes resumes a conversation on the model that it last used, which may be in "
    "the cloud. Leave that flag out to use the local one."
)


class Hermes(Agent):
    name = "hermes"
    program = "hermes"
    install = 'uv tool install --python 3.12 "hermes-agent[mcp]"'
    smallest_window = 20480
    compacts_from = 110_000  # it does not start if it is told less than 64,000
    resume_arguments = ("--continue",)
    placeholder = r"\$\{"

    def saved(self) -> list[Snippet]:
        home = _own_home()
        is_usual = home.is_relative_to(Path.home())
        file = home / "config.yaml"
        place = shell.in_home(file.relative_to(Path.home()).as_posix()) if is_usual else file
        return [
            Snippet(f"Merge into {place}", _yaml(self._settings(_SAVED_PROVIDER))),
            self.shell_block(_timers(), _KEY_VARIABLE),
        ]

    def launch(self, folder: Path) -> Launch:
        policy = os.environ.get(_POLICY_VARIABLE, "").strip() or POLICY
        if os.path.isdir(policy):
            raise CommandFailed(
                f"hermes has an administrator's settings in {policy}, which `run` would replace. "
                "Start `skein-proxy`, and use `skein-proxy agent-config hermes` instead."
            )
        (folder / "config.yaml").write_text(_yaml(self._settings(RUN_PROVIDER)))
        environment = {
            **_timers(),
            **_lock(),
            _POLICY_VARIABLE: str(folder),
            _KEY_VARIABLE: self.key or NO_KEY,
            KEY_VARIABLE: None,
            "CUSTOM_BASE_URL": self.openai_url,  # for what asks for "custom" with no name
        }
        # With `-z` or `--tui`, a model in the user's variables beats the settings, but not these.
        flags = [f"--provider=custom:{RUN_PROVIDER}", f"--model={self.model.name}"]
        return Launch(flags, environment)

    def warnings(self, for_run: bool) -> list[str]:
        flags = {word.partition("=")[0] for word in self.arguments}
        may_leave = "--tui" in flags and bool(flags & {"--continue", "-c", "--resume", "-r"})
        return super().warnings(for_run) + [_TUI_RESUMES] * may_leave

    def _settings(self, name: str) -> Json:
        provider, window = f"custom:{name}", self.window_to_believe
        side = {"provider": provider, **_INHERITED, "fallback_chain": []}
        tasks = {task: side | {"timeout": _TIMEOUT_SECONDS} for task in _SIDE_TASKS}
        tasks["compression"]["context_length"] = window
        return {
            "model": known(
                provider=provider,
                default=self.model.name,
                base_url=self.openai_url,
                api_key="",
                context_length=window,
                supports_vision=self.model.vision,
            ),
            "providers": {
                name: {
                    "base_url": self.openai_url,
                    "key_env": _KEY_VARIABLE,
                    "api_mode": "chat_completions",
                    "default_model": self.model.name,
                }
            },
            "fallback_providers": [],
            "fallback_model": [],
            "delegation": {"provider": "", **_INHERITED},
            "auxiliary": tasks,
        }


def _timers() -> dict[str, str]:
    return dict.fromkeys(_TIMERS, str(_TIMEOUT_SECONDS))


def _own_home() -> Path:
    if chosen := os.environ.get("HERMES_HOME", "").strip():
        return Path(chosen)
    if sys.platform == "win32":
        return Path(os.environ.get("LOCALAPPDATA") or Path.home() / "AppData/Local", "hermes")
    return Path.home() / ".hermes"


def _lock() -> dict[str, str]:
    """Return the variable that keeps Hermes from saving its settings, if the user has any.

    It saves them when a command is allowed for good, and drops each one that our layer sets. While
    locked, it needs the folders that it would otherwise make by itself.
    """
    home = _own_home()
    if not os.path.isdir(home) or os.environ.get(_LOCK_VARIABLE):
        return {}
    try:
        for name in ("cron", "logs", "memories", "sessions"):
            (home / name).mkdir(mode=0o700, exist_ok=True)
    except OSError as error:
        raise CommandFailed(f"cannot make {error.filename} for hermes: {error.strerror}") from None
    return {_LOCK_VARIABLE: RUN_PROVIDER}


def _yaml(settings: Json) -> str:
    """Return ASCII. JSON's values are YAML's, but for its two escapes for one large character."""

    def escape(found: re.Match[str]) -> str:
        code = ord(found[0])
        return f"\\U{code:08x}" if code >> 16 else f"\\u{code:04x}"

    return re.sub(r"[^\n -~]", escape, "\n".join(_lines(settings)))


def _lines(settings: Json) -> Iterator[str]:
    for name, value in settings.items():
        yield f"{name}:" if value else f"{name}: []"
        for key in value:
            yield f"  {key}: {json.dumps(value[key], ensure_ascii=False)}"
