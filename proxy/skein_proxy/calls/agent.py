"""The form in which an agent is described. It is mostly data."""

import re
from collections.abc import Callable, Mapping, Sequence, Set
from dataclasses import dataclass, field

from msgspec import Struct

from skein_proxy.calls.record import Author, Job, Kind, Status, Task

_NEVER = re.compile(r"(?!)")


class Tool(Struct, frozen=True):
    """A tool's kind, and the names of its arguments, at whatever depth they are nested."""

    kind: Kind
    path: str = ""
    old: str = ""  # the text that an edit replaces
    new: str = ""
    whole: str = ""  # all of a file's text
    everywhere: str = ""  # a flag: the edit replaces every occurrence
    patch: str = ""  # beside `old` and `new`, it is another way to call the tool
    command: str = ""
    folder: str = ""  # the command's working folder
    job: str = ""  # the handle of the job that it reads
    stops_job: bool = False
    title: str = ""  # of an item on the to-do list
    state: str = ""
    about: str = ""
    task: str = ""  # the key of the one item that it changes
    plan: str = ""  # that it asks the user to approve
    first_line: str = ""  # of a read, counted from 1

    @property
    def main(self) -> str:
        """The argument that tells this tool from another agent's of the same name."""
        return self.new or self.whole or self.path or self.command or self.patch

    def takes(self, keys: Set[str]) -> bool:
        """Return True if a call with these arguments may be to this tool."""
        return not self.main or self.main in keys or (bool(self.patch) and self.patch in keys)


class Result(Struct):
    """A result with its envelope removed, and what the envelope said."""

    body: str
    status: Status = Status.UNKNOWN  # of the tool. A command's exit code still decides for it.
    exit_code: int | None = None
    is_bare: bool = False  # the exit code was a line of the text, and so may be printed data
    cause: str = ""  # why it did not end by itself, such as a time-out
    job: Job | None = None
    was_run: bool = True
    is_altered: bool = False  # an edit may have been made in part, or not as the call gave it
    covers_all: bool = True  # if False, a success speaks for only one of several changes
    task: str = ""  # the key that a new item on the to-do list was given
    tasks: Sequence[Task] = ()  # the whole to-do list, as it now is
    diff: str = ""  # of what an edit really did
    points_back: bool = False  # it only says that an earlier result still holds


def wordings(*patterns: str) -> re.Pattern[str]:
    """Return one pattern for these alternatives."""
    return re.compile("|".join(f"(?:{each})" for each in patterns), re.DOTALL)


@dataclass(frozen=True)
class Agent:
    """One agent. Each wording is matched at the start of a text, unless it says otherwise.

    `never_run` and `refused` are matched against the result as it came. `edit_made`
    and `file_error` are matched against the body that `open_result` gives.

    A wording belongs here only if it was recorded from the agent, or found in its package.
    """

    name: str
    tools: Mapping[str, Tool]
    # Returns None if the text does not have this agent's form.
    open_result: Callable[[Tool, str], Result | None] = lambda tool, text: None
    edit_made: re.Pattern[str] = _NEVER
    file_error: re.Pattern[str] = _NEVER  # a read or an edit failed, and changed nothing
    never_run: re.Pattern[str] = _NEVER  # the call was blocked, or its arguments were invalid
    refused: re.Pattern[str] = _NEVER  # by the user, whose reason may follow
    wrapper: str = ""  # a tool that calls another, with `name` and `arguments`
    keeps_folder: bool = False  # a `cd` holds for later commands
    before_appended: re.Pattern[str] = _NEVER  # a whole result, where the agent adds untagged text

    authors: Sequence[tuple[re.Pattern[str], Author]] = field(default_factory=tuple)
    # These are searched for near the start of a note, or of the result of a tool of no other kind.
    mode_begins: re.Pattern[str] = _NEVER
    mode_ends: re.Pattern[str] = _NEVER
    project_notes: re.Pattern[str] = _NEVER
    # These are searched for anywhere in the agent's own texts, and have one group.
    folder: re.Pattern[str] = _NEVER
    ended_job: re.Pattern[str] = _NEVER
    changed_file: re.Pattern[str] = _NEVER
    report: re.Pattern[str] = _NEVER  # what a sub-agent said, in a notification
    listing: re.Pattern[str] = _NEVER  # its list of skills, or of sub-agents
