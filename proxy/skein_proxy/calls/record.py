"""What is known of one call, and of one message's text."""

from collections.abc import Sequence
from enum import Enum, auto

from msgspec import Struct


class Kind(Enum):
    READ = auto()  # of files
    SEARCH = auto()  # or any other call that only looks, such as a listing or a diff
    EDIT = auto()
    COMMAND = auto()
    SUB_AGENT = auto()
    TODO = auto()
    LOAD = auto()  # of a skill or a tool
    OTHER = auto()


class Status(Enum):
    OK = auto()
    FAILED = auto()
    UNKNOWN = auto()  # it is quoted, and never judged


class Milestone(Enum):
    """A command whose latest outcome says where the work stands."""

    TESTS = auto()
    COMMIT = auto()
    PUSH = auto()


class Change(Struct, frozen=True, gc=False):
    path: str
    old: str | None  # None where the whole file is written; empty where text is inserted
    new: str
    is_everywhere: bool = False  # every occurrence of `old` is replaced

    def added(self) -> list[str]:
        old = set((self.old or "").splitlines())
        return [line for line in self.new.splitlines() if line.strip() and line not in old]


class Files(Struct, frozen=True, gc=False):
    """A call's files. A path is joined to the call's own working folder, if it gave one."""

    read: Sequence[str] = ()
    changed: Sequence[Change] = ()
    deleted: Sequence[str] = ()  # files or folders
    perhaps_changed: Sequence[str] = ()
    # The arguments of programs that we do not know. Any that is a file may have been changed.
    given: Sequence[str] = ()


class Job(Struct, frozen=True, gc=False):
    handle: str  # what the agent's own tool takes to stop it
    has_ended: bool = False


class Task(Struct, frozen=True, gc=False):
    """One item of a to-do list. An update may leave the title or the state empty."""

    key: str
    title: str = ""
    state: str = ""
    about: str = ""


class Mode(Enum):
    """What a text says of a mode with rules of its own, such as one for planning."""

    BEGINS = auto()
    ENDS = auto()


class Record(Struct, frozen=True, gc=False):
    kind: Kind
    label: str  # the tool and its main argument, on one line
    body: str  # the result without its envelope, and with JSON strings decoded
    status: Status
    headline: str = ""  # a result of one line as it came, or else its cause or its tally
    details: Sequence[str] = ()  # the lines of a short result, or more of a long one's cause
    is_whole: bool = False  # the headline and the details leave out nothing of the body
    files: Files = Files()
    user_words: str = ""  # a refusal with its reason, or an answer
    appended: str = ""  # tagged blocks at the result's end, which the agent may have added
    job: Job | None = None
    milestone: Milestone | None = None
    points_back: bool = False  # the result only says that an earlier one still holds
    tasks: Sequence[Task] = ()
    is_whole_list: bool = False  # `tasks` replace the to-do list, and are not changes to it
    mode: Mode | None = None
    plan: str = ""  # that it proposed, and that the user approved
    first_line: int = 0  # of a read, in its file; 0 if that is not known
    texts: Sequence[str] = ()  # the texts in its arguments
    quotable: Sequence[str] = ()  # those that were really written or run, and are not in the label
    signature: int = 0  # equal for calls that ask the same
    leaves_folder: bool = False  # later commands start in another folder

    @property
    def only_looks(self) -> bool:
        """Whether the call can harmlessly be made again."""
        return self.kind in (Kind.READ, Kind.SEARCH)

    @property
    def has_failed(self) -> bool:
        return self.status is Status.FAILED

    @property
    def written_paths(self) -> list[str]:
        files = self.files
        changed = (change.path for change in files.changed)
        return list(dict.fromkeys([*changed, *files.deleted, *files.perhaps_changed]))

    @property
    def paths(self) -> Sequence[str]:
        """The files that the call is about."""
        return self.written_paths or self.files.read


class Author(Enum):
    USER = auto()
    AGENT = auto()  # a note of its own, or a mode's rules
    SKILL = auto()
    SUB_AGENT = auto()


class Note(Struct, frozen=True, gc=False):
    """What a text from the agent says has happened."""

    ended_jobs: Sequence[str] = ()
    changed_files: Sequence[str] = ()  # by hand, or by another program
    folder: str = ""  # the working folder
    mode: Mode | None = None
    has_rules: bool = False  # it gives a mode's rules, or a project's notes
