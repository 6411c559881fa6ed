"""How to work each real agent without a terminal: its command, its tools and its least settings."""

import json
import re
from typing import ClassVar

from tests.agents import model, task

NOTE = "The user's own note: prefer tabs."  # reaches the prompt through the user's own settings


class Driver:
    program: str
    quiet: ClassVar = {}  # variables that stop it calling home
    own_model = ()  # what takes a session back from `run` to the user's own provider
    needs_terminal = False  # to take a second turn
    shortest_patience = 3  # the seconds for which `impatient` has it bear a silent stream

    def __init__(self, home):
        self.home = home
        self.work = home / "work"

    def arguments(self, turn, resume):
        raise NotImplementedError

    def own_files(self):
        """The user's settings, apart from the provider."""
        raise NotImplementedError

    def pointed_at(self, url, key):
        """The least that makes it use this address, with no word of a window: files, variables."""
        raise NotImplementedError

    def impatient(self):
        """What makes its timer for a silent stream short under `run`: files, variables, flags."""
        raise NotImplementedError

    def invocations(self, ends):
        """The arguments and the standard input of each start."""
        for number, turn in enumerate(task.turns(ends)):
            yield self.arguments(turn, resume=number > 0), ""

    def path(self, step):
        return str(self.work / task.name(step.part))

    def is_work(self, chat):
        """Requests with no tools ask for a title or a summary."""
        return bool(chat["tools"])

    def summarise(self, prompt):
        return model.summary(prompt)

    def finish(self, text, chat):
        return text, None


class Pi(Driver):
    program = "pi"
    quiet: ClassVar = {"PI_OFFLINE": "1", "PI_TELEMETRY": "0", "PI_SKIP_VERSION_CHECK": "1"}

    def arguments(self, turn, resume):
        return [*["--continue"] * resume, "-p", turn]

    def own_files(self):
        return {".pi/agent/AGENTS.md": NOTE, ".pi/agent/settings.json": {"theme": "light"}}

    def pointed_at(self, url, key):
        provider = {"baseUrl": f"{url}/v1", "api": "openai-completions", "apiKey": key}
        return {
            ".pi/agent/models.json": {
                "providers": {"mine": provider | {"models": [{"id": "tiny"}]}}
            },
            ".pi/agent/settings.json": {"defaultProvider": "mine", "defaultModel": "tiny"},
        }, {}

    def impatient(self):
        return {".pi/agent/settings.json": {"httpIdleTimeoutMs": 3000}}, {}, []

    def read(self, step):
        return "Reading.", ("read", {"path": self.path(step)})

    def edit(self, step):
        edits = [{"oldText": step.old, "newText": step.new}]
        return "Changing.", ("edit", {"path": self.path(step), "edits": edits})


class Opencode(Driver):
    program = "opencode"
    quiet: ClassVar = {
        f"OPENCODE_DISABLE_{name}": "1"
        for name in ("AUTOUPDATE", "MODELS_FETCH", "LSP_DOWNLOAD", "DEFAULT_PLUGINS")
    }
    own_model = ("--model", "mine/tiny")
    _SETTINGS = ".config/opencode/opencode.json"

    def arguments(self, turn, resume):
        return ["run", *["--continue"] * resume, turn]

    def own_files(self):
        settings = {
            "$schema": "https://opencode.ai/config.json",  # it adds this to a file without it
            "instructions": [str(self.home / "note.md")],
        }
        return {"note.md": NOTE, self._SETTINGS: settings}

    def pointed_at(self, url, key):
        provider = {
            "npm": "@ai-sdk/openai-compatible",
            "options": {"baseURL": f"{url}/v1", "apiKey": key},
            "models": {"tiny": {}},
        }
        return {self._SETTINGS: {"model": "mine/tiny", "provider": {"mine": provider}}}, {}

    def impatient(self):
        provider = {"skein-proxy": {"options": {"chunkTimeout": 3000}}}
        return {self._SETTINGS: {"provider": provider}}, {}, []

    def read(self, step):
        return "Reading.", ("read", {"filePath": self.path(step)})

    def edit(self, step):
        change = {"oldString": step.old, "newString": step.new}
        return "Changing.", ("edit", {"filePath": self.path(step), **change})


class Codex(Driver):
    program = "codex"

    def arguments(self, turn, resume):
        return ["exec", *["resume", "--last"] * resume, turn]

    def own_files(self):
        lines = [
            f"developer_instructions = {json.dumps(NOTE)}",
            'sandbox_mode = "danger-full-access"',  # its own does not start inside our namespace
            "check_for_update_on_startup = false",
            "analytics.enabled = false",
            "features.plugins = false",
            f'projects."{self.work}".trust_level = "trusted"',
        ]
        return {".codex/config.toml": "\n".join(lines)}

    def pointed_at(self, url, key):
        lines = [
            'model = "tiny"',
            'model_provider = "mine"',
            "[model_providers.mine]",
            'name = "mine"',
            f'base_url = "{url}/v1"',
            f'experimental_bearer_token = "{key}"',
        ]
        return {".codex/config.toml": "\n".join(lines)}, {}

    def impatient(self):
        return {}, {}, ["--config=model_providers.skein-proxy.stream_idle_timeout_ms=3000"]

    def read(self, step):
        return "Reading.", ("exec_command", {"cmd": f"cat {task.name(step.part)}"})

    def edit(self, step):
        command = f"sed -i '$i {step.line}' {task.name(step.part)}"
        return "Changing.", ("exec_command", {"cmd": command})


class Aider(Driver):
    """It has no tools. It adds a file that a reply names, and a reply gives the file back whole."""

    program = "aider"
    quiet: ClassVar = {"LITELLM_LOCAL_MODEL_COST_MAP": "True", "BROWSER": "true"}

    def arguments(self, turn, resume):
        return [*["--restore-chat-history"] * resume, "--message", turn]

    def invocations(self, ends):
        """One turn for each edit. The user drops each file once no later part needs it."""
        lines = []
        for part in range(1, ends[-1] + 1):
            lines += [f"/drop {task.name(part - 4)}"] * (part > 4) + [task.turn(part, part)]
        yield [], "\n".join([*lines, "/exit", ""])

    def own_files(self):
        off = ("analytics", "check-update", "pretty", "fancy-input", "auto-lint")
        lines = [f"{name}: false" for name in (*off, "gitignore", "show-release-notes")]
        lines += ["yes-always: true", "map-tokens: 0", f"read: {self.home / 'note.md'}"]
        return {"note.md": NOTE, ".aider.conf.yml": "\n".join(lines)}

    def pointed_at(self, url, key):
        lines = ["AIDER_MODEL=openai/tiny", f"OPENAI_API_BASE={url}/v1", f"OPENAI_API_KEY={key}"]
        return {".env": "\n".join(lines)}, {}

    def impatient(self):
        return {}, {}, ["--timeout=3"]

    def is_work(self, chat):
        return chat["messages"][0]["content"].startswith("Act as an expert")

    def summarise(self, prompt):
        changed = re.search(r"^\+\+\+ b/(.+)", prompt, re.MULTILINE)  # it wants a commit message
        return f"Edit {changed[1]}" if changed else model.summary(prompt)

    def read(self, step):
        return f"Please add {task.name(step.part)} to the chat.", None

    def edit(self, step):
        name = task.name(step.part)
        return f"I edit {name}\n\n{name}\n```\n{step.text.replace(step.old, step.new)}```\n", None


class ClaudeCode(Driver):
    program = "claude"
    quiet: ClassVar = {"CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1"}
    shortest_patience = 10

    def arguments(self, turn, resume):
        """With `-p` there is nobody to ask, so the flag stands for the user's yes to each edit."""
        return ["--allowedTools=Edit", *["--continue"] * resume, "-p", turn]

    def own_files(self):
        return {".claude/CLAUDE.md": NOTE}

    def pointed_at(self, url, key):
        variables = {"ANTHROPIC_BASE_URL": url, "ANTHROPIC_AUTH_TOKEN": key}
        return {".claude/settings.json": {"env": variables | {"ANTHROPIC_MODEL": "tiny"}}}, {}

    def impatient(self):
        names = ("CLAUDE_STREAM_FIRST_BYTE_TIMEOUT_MS", "CLAUDE_BYTE_STREAM_IDLE_TIMEOUT_MS")
        return {}, dict.fromkeys(names, "10000"), []

    def summarise(self, prompt):
        return f"<summary>\n{model.summary(prompt)}\n</summary>"

    def read(self, step):
        return "Reading.", ("Read", {"file_path": self.path(step)})

    def edit(self, step):
        change = {"old_string": step.old, "new_string": step.new}
        return "Changing.", ("Edit", {"file_path": self.path(step), **change})


class QwenCode(Driver):
    program = "qwen"

    def arguments(self, turn, resume):
        """With `-p` there is nobody to ask, so the flag stands for the user's yes to each edit."""
        return ["--approval-mode=auto-edit", *["--continue"] * resume, "-p", turn]

    def own_files(self):
        settings = {
            "$version": 4,  # it adds this to a file without it
            "privacy": {"usageStatisticsEnabled": False},
            "general": {"enableAutoUpdate": False},
            "memory": {"enableManagedAutoMemory": False},  # a second agent, in the background
        }
        return {".qwen/QWEN.md": NOTE, ".qwen/settings.json": settings}

    def pointed_at(self, url, key):
        settings = {
            "security": {"auth": {"selectedType": "openai"}},
            "model": {"name": "tiny"},
            "modelProviders": {
                "openai": [{"id": "tiny", "baseUrl": f"{url}/v1", "envKey": "MINE"}]
            },
        }
        return {".qwen/settings.json": settings}, {"MINE": key}

    def impatient(self):
        return {}, {"QWEN_STREAM_IDLE_TIMEOUT_MS": "3000"}, []

    def summarise(self, prompt):
        return f"<state_snapshot>\n{model.summary(prompt)}\n</state_snapshot>"

    def read(self, step):
        return "Reading.", ("read_file", {"file_path": self.path(step)})

    def edit(self, step):
        change = {"old_string": step.old, "new_string": step.new}
        return "Changing.", ("edit", {"file_path": self.path(step), **change})


class Cline(Driver):
    program = "cline"
    quiet: ClassVar = {"CLINE_NO_AUTO_UPDATE": "1", "CLINE_TELEMETRY_DISABLED": "1"}
    needs_terminal = True
    shortest_patience = 5

    def arguments(self, turn, resume):
        sessions = sorted((self.home / ".cline/data/sessions").glob("*/"))
        return ["--id", sessions[0].name] if resume else [turn]

    def own_files(self):
        return {".cline/rules/note.md": NOTE}

    def pointed_at(self, url, key):
        name = "openai-compatible"
        settings = {"provider": name, "apiKey": key, "model": "tiny", "baseUrl": f"{url}/v1"}
        entry = {"settings": settings, "updatedAt": "2026-01-01T00:00:00Z", "tokenSource": "manual"}
        providers = {"version": 1, "lastUsedProvider": name, "providers": {name: entry}}
        return {".cline/data/settings/providers.json": providers}, {}

    def impatient(self):
        return {}, {"BUN_CONFIG_HTTP_IDLE_TIMEOUT": "5"}, []  # it has none but its runtime's

    def read(self, step):
        return "Reading.", ("read_files", {"files": [{"path": self.path(step)}]})

    def edit(self, step):
        change = {"old_text": step.old, "new_text": step.new}
        return "Changing.", ("editor", {"path": self.path(step), **change})

    def finish(self, text, chat):
        if any(tool["function"]["name"] == "submit_and_exit" for tool in chat["tools"]):
            return text, ("submit_and_exit", {"summary": text, "verified": True})
        return text, None


class Hermes(Driver):
    program = "hermes"
    _SETTINGS = ".hermes/config.yaml"

    def arguments(self, turn, resume):
        return ["chat", *["--continue"] * resume, "--quiet", "--query", turn]

    def own_files(self):
        settings = {
            "security": {"tirith_enabled": False, "allow_lazy_installs": False},  # both download
            "lsp": {"enabled": False},  # it would download a language server
            "skills": {"creation_nudge_interval": 0},  # a second agent, in the background
        }
        return {".hermes/SOUL.md": NOTE, self._SETTINGS: settings}

    def pointed_at(self, url, key):
        """It does not start on a smaller window, so it must be told this one."""
        chosen = {"provider": "custom", "default": "tiny", "base_url": f"{url}/v1", "api_key": key}
        return {self._SETTINGS: {"model": chosen | {"context_length": 64_000}}}, {}

    def impatient(self):
        return {".hermes/.env": "HERMES_STREAM_STALE_TIMEOUT=3"}, {}, []

    def read(self, step):
        return "Reading.", ("read_file", {"path": self.path(step), "limit": 2000})  # not its 500

    def edit(self, step):
        change = {"old_string": step.old, "new_string": step.new}
        return "Changing.", ("patch", {"mode": "replace", "path": self.path(step), **change})


class MiniSweAgent(Driver):
    """A client that `run` does not know. It has no setting for the window."""

    program = "mini"
    quiet: ClassVar = {"LITELLM_LOCAL_MODEL_COST_MAP": "True", "MSWEA_CONFIGURED": "true"}

    def arguments(self, turn, resume):
        return ["--yolo", "--exit-immediately", "--task", turn]

    def own_files(self):
        return {}

    def pointed_at(self, url, key, window=None):
        return {}, {
            "MSWEA_MODEL_NAME": "openai/tiny",
            "MSWEA_COST_TRACKING": "ignore_errors",  # it stops at a model that has no price
            "OPENAI_API_BASE": f"{url}/v1",
            "OPENAI_API_KEY": key,
        }

    def read(self, step):
        return "Reading.", ("bash", {"command": f"cat {task.name(step.part)}"})

    def edit(self, step):
        return "Changing.", ("bash", {"command": f"sed -i '$i {step.line}' {task.name(step.part)}"})

    def finish(self, text, chat):
        return text, ("bash", {"command": "echo COMPLETE_TASK_AND_SUBMIT_FINAL_OUTPUT"})


class MistralVibe(Driver):
    """Another such client, which summarises as the window that it is told fills."""

    program = "vibe"
    read, edit = Hermes.read, QwenCode.edit

    def arguments(self, turn, resume):
        return ["--auto-approve", "--trust", "--prompt", turn]

    def own_files(self):
        return {".vibe/config.toml": "enable_telemetry = false\nenable_update_checks = false"}

    def pointed_at(self, url, key, window=None):
        provider = f'name = "mine", api_base = "{url}/v1", api_key_env_var = "MINE"'
        told = f", max_context_length = {window}" if window else ""
        lines = [
            'active_model = "tiny"',
            f"providers = [{{{provider}}}]",
            f'models = [{{name = "tiny", alias = "tiny", provider = "mine"{told}}}]',
        ]
        return {".vibe/config.toml": "\n".join(lines)}, {"MINE": key}

    def summarise(self, prompt):
        return f"<summary>\n{model.summary(prompt)}\n</summary>"


DRIVERS = {
    "pi": Pi,
    "opencode": Opencode,
    "codex": Codex,
    "aider": Aider,
    "claude-code": ClaudeCode,
    "qwen-code": QwenCode,
    "cline": Cline,
    "hermes": Hermes,
    "mini-swe-agent": MiniSweAgent,
    "mistral-vibe": MistralVibe,
}
