"""What a tool call does, as far as its name and arguments tell: which files it reads or changes."""

import re
from collections.abc import Iterator, Sequence, Set
from enum import Enum, auto
from typing import Any

from msgspec import Struct

from skein_proxy.trim.changes import ANY_FILE, Change, changes_in_patch
from skein_proxy.trim.names import base_name, paths_in, short_paths
from skein_proxy.trim.policy import POLICY
from skein_proxy.trim.shell import Shell, read_command
from skein_proxy.trim.text import clipped

Arguments = Sequence[tuple[str, Any]]  # each plain value, with the key that it stands under


class Act(Enum):
    READ = auto()  # it only looks, so it can be made again
    EDIT = auto()
    COMMAND = auto()
    DELEGATE = auto()  # to a sub-agent, whose report is the result
    ASK = auto()  # the result is what the user said
    OTHER = auto()


class Action(Struct, frozen=True, gc=False):
    act: Act
    label: str  # the tool and its main arguments, on one line
    files: Sequence[str]  # the paths that it is about
    changes: Sequence[Change]
    shell: Shell | None  # if it is a shell command


# Words in a tool's name. The first row that has one decides.
_NAMES = {
    Act.ASK: {"ask", "question", "completion", "complete", "finish", "submit", "respond"},
    Act.OTHER: {"todo", "todos", "todowrite", "todoread", "plan", "skill", "tool"},
    Act.COMMAND: {"bash", "shell", "exec", "execute", "run", "terminal", "stdin", "output"},
    Act.EDIT: {
        "edit",
        "editor",
        "write",
        "patch",
        "replace",
        "insert",
        "delete",
        "update",
        "modify",
    },
    Act.READ: {"read", "view", "grep", "glob", "search", "find", "ls", "list", "fetch", "cat"},
}
_WRITERS = {"file", "edit", "write", "save"}  # of a tool that takes a path and a text
_SENDS = ("POST", "PUT", "PATCH", "DELETE")
_NAME_PART = re.compile(r"[A-Z]?[a-z]+")
# Keys of arguments.
_PATH = re.compile(r"(?:\w*path|file|filename|target_file)s?", re.IGNORECASE)
_COMMAND = re.compile(r"commands?|cmd|script", re.IGNORECASE)
_OLD = re.compile(r"old|search|find", re.IGNORECASE)
_NEW = re.compile(r"new|replace|insert|code_edit", re.IGNORECASE)
_WHOLE = re.compile(r"contents?|(?:file_)?text", re.IGNORECASE)
_FOLDER = re.compile(r"workdir|cwd|directory")
_ASIDE = re.compile(r"workdir|cwd|timeout.*|yield.*|max_.*|output_mode|activeForm")

_DRY_RUN = re.compile(r"[^\n;&|]* --(?:check|dry-run)\b")
_LAST_TAG = re.compile(r"</([\w-]+)>$")
_ELEMENT = re.compile(r"<(?:parameter=)?([\w-]+)>(.*?)(?:</(?:\1|parameter)>|\Z)", re.DOTALL)
_NAMED = re.compile(r'<function=([\w-]+)>|"name": ?"([\w-]+)"')
_FIELD = re.compile(r'"(?!name")(\w+)": ?"((?:[^"\\]|\\.)*+)"')


def written_call(reply: str) -> tuple[int, str, Arguments]:
    """Where the action at the end of a reply starts, and its name and arguments.

    An agent without tool calls ends its reply with a block of shell commands, or with an element.
    """
    reply = reply.rstrip()
    tag = _LAST_TAG.search(reply[-POLICY.line :])
    if tag and (start := reply.rfind(f"<{tag[1]}")) >= 0:
        named, inside = (
            _NAMED.search(reply, start, start + POLICY.line),
            reply[start:].partition(">")[2],
        )
        name = named[named.lastindex or 0] if named else tag[1]
        return start, name, _ELEMENT.findall(inside) or _FIELD.findall(inside)
    said, fence, block = reply.removesuffix("```").rpartition("```")
    if fence and reply.endswith(fence):
        return len(said), "", [("command", block.partition("\n")[2].strip())]
    return len(reply), "", [("", reply[-POLICY.line :])]


def action_of(name: str, arguments: Arguments) -> Action:
    texts = [(key, value) for key, value in arguments if isinstance(value, str)]
    words = {word.lower() for word in _NAME_PART.findall(name)}
    act = next((act for act, names in _NAMES.items() if names & words), Act.OTHER)
    paths = [text for text in _under(_PATH, texts) if text and "\n" not in text]
    command = [] if paths else _under(_COMMAND, texts)
    shell = read_command(command) if any(command) else None
    changes, place = list(_changes(act, words, paths, shell, texts)), ""
    if shell:
        act, shown = Act.READ if shell.only_looks else Act.COMMAND, [shell.command]
        # The same command in two folders must not read as one that was run again.
        folder = base_name("/".join([*_under(_FOLDER, texts), shell.folder]).rstrip("/"))
        place = f" (in {clipped(folder, POLICY.telling)})" if folder and act is Act.COMMAND else ""
    elif changes:
        act, shown = Act.EDIT, list(dict.fromkeys(change.path for change in changes))
    else:
        act = _act_without_changes(act, words, texts)
        given = [pair for pair in arguments if pair[1] and not _ASIDE.fullmatch(pair[0])]
        shown = [value if isinstance(value, str) else f"{key}={value}" for key, value in given]
    written = [change.path for change in changes if change.path != ANY_FILE]
    files = written or paths or paths_in(shell.command[: POLICY.long] if shell else "")
    label = clipped(short_paths(" ".join([name, *shown])[: POLICY.long]))
    return Action(act, label + place, list(dict.fromkeys(files)), changes, shell)


def is_replaced_text(key: str) -> bool:
    """Whether an argument with this key is the text that an edit removes."""
    return bool(_OLD.match(key))


def _act_without_changes(act: Act, words: Set[str], texts: Arguments) -> Act:
    """Correct what a tool's name suggests, for a call that changes no file."""
    given = dict(texts)
    if words & {"task", "agent", "subagent"} and "prompt" in given:
        return Act.DELEGATE
    if given.get("command") == "view":
        return Act.READ
    is_update = act is Act.EDIT and "update" in words  # of a task, say
    return Act.OTHER if is_update or given.get("method", "").upper() in _SENDS else act


def _changes(
    act: Act, words: Set[str], paths: Sequence[str], shell: Shell | None, texts: Arguments
) -> Iterator[Change]:
    """`words` are those of the tool's name."""
    if act in (Act.READ, Act.ASK) or ("command", "view") in texts:
        return
    old, new = ("\n".join(text for key, text in texts if keys.match(key)) for keys in (_OLD, _NEW))
    whole = _under(_WHOLE, texts)
    if paths and ((old and new) or (act is Act.EDIT and (old or new))):
        yield Change(paths[0], old, new or "".join(whole))
        yield from (Change(path, old, "") for path in dict.fromkeys(paths) if path != paths[0])
    elif paths and whole and (act is Act.EDIT or words & _WRITERS or len(words) == 1):
        yield Change(paths[0], None, whole[0])
    elif not (shell and shell.only_looks):
        path = paths[0] if paths else ""
        patches = () if shell and _DRY_RUN.match(shell.command) else texts
        patched = [each for _, text in patches for each in changes_in_patch(text, path)]
        yield from patched or (shell.changes if shell else ())
        if act is Act.EDIT and paths and not patched:
            yield Change(path, "", "", is_revert=("command", "undo_edit") in texts)


def _under(keys: re.Pattern[str], texts: Arguments) -> list[str]:
    return [text for key, text in texts if keys.fullmatch(key)]
