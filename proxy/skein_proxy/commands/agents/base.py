"""What every description of an agent has."""

import json
import os
import re
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, ClassVar, NamedTuple

from skein_proxy.commands import CommandFailed
from skein_proxy.system import shell

KEY_VARIABLE = "LLAMA_API_KEY"
NO_KEY = "none"  # agents refuse to start with an empty key

# What the proxy is called in an agent's list of providers. `run` has a name of its own, because
# agents merge providers by name, and it must inherit nothing from one that the user has saved.
SAVED_PROVIDER = "local"
RUN_PROVIDER = "skein-proxy"

_LARGE_WINDOW = 200_000  # tokens, at which no agent summarises over and over

# For a timer that the proxy's empty events cannot satisfy. This is the longest that Node and
# Python's sockets can wait, about 25 days, so it is never below a value of the user's that works.
LONGEST_WAIT_MS = 2**31 - 1

Json = dict[str, Any]


class ModelFacts(NamedTuple):
    """A model as the proxy knows it. A fact is None while it is unknown."""

    name: str
    window: int | None = None
    ceiling: int | None = None
    verified: bool = False
    vision: bool | None = None
    server: str | None = None  # the kind of backend that runs it
    is_capped: bool = False  # its window is the `max_window` setting
    is_unprotected: bool = False  # nothing would start a trim

    @property
    def size(self) -> int | None:
        """The window, or the nearest thing to it that is known."""
        return self.window or self.ceiling


class Snippet(NamedTuple):
    """Settings to keep: valid content for the place that the heading names."""

    heading: str
    content: str


class Launch(NamedTuple):
    """What one run adds to the agent's command line and environment. None unsets a variable."""

    arguments: list[str]
    environment: Mapping[str, str | None]
    warnings: Sequence[str] = ()


class Agent(ABC):
    """An agent, pointed at one model behind the proxy at `url`, and given the user's `arguments`.

    An agent that is told its window summarises its history as that fills. Each keeps fixed
    margins, made for large windows, and on a small one it summarises at every step or stops. So
    it is told only from a ceiling of `compacts_from`, and below that the proxy carries it. Its
    cap on replies stays its own, since a lower one cuts long tool calls short.
    """

    name: ClassVar[str]
    program: ClassVar[str]
    install: ClassVar[str]  # the command that installs it
    smallest_window: ClassVar[int]  # on which it finishes the task in tests/agents
    compacts_from: ClassVar[int]
    resume_arguments: ClassVar[Sequence[str]] = ()  # what takes up its latest conversation
    placeholder: ClassVar[str | None] = None  # a pattern for what it fills in within its settings

    def __init__(
        self, url: str, model: ModelFacts, key: str | None, arguments: Sequence[str] = ()
    ) -> None:
        if self.placeholder and re.search(self.placeholder, model.name):
            raise CommandFailed(
                f"{self.name} would take part of the name {model.name} for a variable. "
                "Give the model a plainer name."
            )
        self.url = url
        self.openai_url = f"{url}/v1"
        self.model = model
        self.key = key
        self.arguments = arguments

    @abstractmethod
    def saved(self) -> list[Snippet]:
        """Settings for the user's own files. They name the key's variable, never the key."""

    @abstractmethod
    def launch(self, folder: Path) -> Launch:
        """The same settings for one run. It may write in `folder`, which is private."""

    def resuming(self, began: float) -> list[str]:
        """The arguments that take up the conversation of the run that began at this time."""
        return list(self.resume_arguments)

    @property
    def told_window(self) -> int | None:
        ceiling = self.model.ceiling
        return ceiling if ceiling and ceiling >= self.compacts_from else None

    @property
    def window_to_believe(self) -> int:
        """For an agent that reads our ceiling from the model list unless it is given a figure."""
        return self.told_window or _LARGE_WINDOW

    def window_under(self, tokens: int) -> bool:
        return self.model.size is not None and self.model.size < tokens

    def warnings(self, for_run: bool) -> list[str]:
        """What the user should know about this agent on this window."""
        if not self.window_under(self.smallest_window):
            return []
        return [
            f"a window of {self.model.size:,} tokens is too small for {self.name}, which needs "
            f"{self.smallest_window:,}. Give the model a larger context size."
        ]

    def shell_block(self, variables: Mapping[str, str], key_variable: str) -> Snippet:
        lines = [shell.export(name, value) for name, value in variables.items()]
        by_variable = shell.export_copy(key_variable, KEY_VARIABLE)
        lines.append(by_variable if self.key else shell.export(key_variable, NO_KEY))
        return Snippet(f"Merge into your {shell.NAME}'s environment", "\n".join(lines))


def flag_values(arguments: Sequence[str], flag: str) -> list[str]:
    """Each value that is given to a flag, as `--flag value` or as `--flag=value`."""
    return [
        following if word == flag else word.partition("=")[2]
        for word, following in zip(arguments, [*arguments[1:], ""], strict=False)
        if word.partition("=")[0] == flag
    ]


def project_folders() -> Iterator[Path]:
    """The working folder, and those above it as far as its repository's root, if it has one."""
    folders = [Path.cwd(), *Path.cwd().parents]
    depth = next((n for n, each in enumerate(folders) if os.path.exists(each / ".git")), 0)
    yield from folders[: depth + 1]


def json_block(path: str, content: Json) -> Snippet:
    """`path` is within the user's home folder, where these agents keep it on every system."""
    return Snippet(f"Merge into {shell.in_home(path)}", json.dumps(content, indent=2))


def write_json(path: Path, content: Json) -> str:
    path.write_text(json.dumps(content))
    return str(path)


def known(**fields: object) -> Json:
    """The fields that have a value."""
    return {name: value for name, value in fields.items() if value is not None}


def overlaid(text: str, source: str, ours: Json) -> Json:
    """The user's settings in `text`, if any, with ours laid over them."""
    try:
        theirs = json.loads(text.strip() or "{}")
    except ValueError:
        theirs = None
    if not isinstance(theirs, dict):
        raise CommandFailed(f"cannot add to the settings in {source}: they are not plain JSON")
    return _merged(theirs, ours)


def _merged(theirs: Json, ours: Json) -> Json:
    result = dict(theirs)
    for name, value in ours.items():
        both_tables = isinstance(value, dict) and isinstance(theirs.get(name), dict)
        result[name] = _merged(theirs[name], value) if both_tables else value
    return result
