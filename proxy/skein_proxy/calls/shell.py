"""What a shell command's text tells: whether it only looks, and which files it may write.

Nothing is emulated. What a program wrote is unknown, so its files are only perhaps changed.
"""

import re
import shlex
from collections.abc import Iterator, Sequence

from msgspec import Struct

from skein_proxy.calls.paths import base_name, resolved
from skein_proxy.calls.record import Files, Kind, Milestone

_WRAPPER = re.compile(r"""(?:\S*/)?(?:ba|z)?sh -l?c (['"]?)(.*)\1""", re.DOTALL)
_LEADING_CD = re.compile(r"(?:cd (\S+) *(?:&&|;) *)?(.*)", re.DOTALL)
_HERE_DOCUMENT = re.compile(r"<<-? *['\"]?(\w+)['\"]?(.{0,1000}+)\n((?s:.*?))(?:\n\1\b|\Z)")
_WORD = r"""(?:'[^']*'|"(?:[^"\\]|\\.)*+"|\\.|[^\s;&|<>()'"\\])++"""
_TOKEN = re.compile(
    rf"(?P<arrow>[\d&]?>>?&?|<<?) *(?P<target>{_WORD})?|(?P<end>[;&|\n()]+|#[^\n]*)|{_WORD}",
    re.DOTALL,
)
_NESTED = re.compile(r"\$\(([^()]*)")
_QUOTED = re.compile(r"""(?<=['"])[^\s'"]{1,256}(?=['"])""")
_FROM_A_LINE = re.compile(
    r"""(?:cat|head(?: -n)?(?: -?\d+)?|sed -n ['"]?(\d{1,9}),\d+p['"]?) \S+"""
)
_NO_FILE = re.compile(r"^[-\d]*$|^-|[*?$\n;{}]|^/dev/")

_READERS = {"cat", "zcat", "head", "tail", "nl", "sed", "awk", "Get-Content"}
_MATCHERS = {"grep", "egrep", "rg", "git grep", "pgrep", "diff", "cmp"}  # exit code 1 is no failure
_TAKES_A_SCRIPT = {"sed", "awk", "perl", "grep", "egrep", "rg", "git grep"}  # before its files
_VIEWERS = {
    *_READERS,
    *_MATCHERS,
    *("ls", "wc", "cd", "pwd", "echo", "printf", "sort", "uniq", "cut", "tr", "jq", "tree", "find"),
    *("which", "Get-ChildItem", "Select-String", "Select-Object"),
    *(
        f"git {verb}"
        for verb in ("diff", "show", "log", "blame", "status", "ls-files", "rev-parse")
    ),
}
_ACTS = re.compile(r"-\w{0,3}i\b.*|--in-place.*|-delete|-exec|-ok")  # these make a viewer write
_EDITORS = {"sed", "awk", "perl", "find"}
_COPIERS = {"cp", "mv", "git mv", "install", "ln"}  # they write their last argument
_WRITERS = {"tee", "touch", "truncate", "git restore", "Set-Content", "Add-Content", "Out-File"}
_REMOVERS = {"rm", "git rm", "mv", "git mv"}
_PLAIN_OPTION = re.compile(r"-[rRfvq]+|--(?:force|recursive)?")  # of those
_PRINT_DATA = {"git", "gh", "curl", "wget", "docker logs", "kubectl logs"}
_LEAVE_FILES = re.compile(r"git (?:add|commit)|mkdir|(?:\S+ ){0,3}?(?:py|unit|vi)?test\b")
_MILESTONES = {"git commit": Milestone.COMMIT, "git push": Milestone.PUSH}


class Shell(Struct, frozen=True, gc=False):
    command: str  # without a leading change of folder
    folder: str
    kind: Kind
    files: Files  # with `deleted` only for a plain `rm` or `mv`, which may yet have failed
    patch: str = ""  # what it gives to `apply_patch`
    prints_data: bool = False  # none of its output is a verdict on the command itself
    hides_exit_code: bool = False  # a later program's stands for the whole, as in `make | tail`
    may_not_match: bool = False  # exit code 1 may only say that nothing was found
    changes_folder: bool = False
    milestone: Milestone | None = None
    first_line: int = 0  # where its output begins in the file that it reads, if that is plain


class _Program(Struct):
    """One simple command of a list or a pipeline."""

    words: list[str] = []
    outputs: list[str] = []  # the targets of its redirections
    document: str = ""  # the here-document that it reads
    end: str = ""  # the operator after it

    @property
    def name(self) -> str:
        first, *rest = self.words
        verbs = [word for word in rest[:2] if not word.startswith("-")][:1]
        return " ".join([first, *verbs]) if first in ("git", "docker", "kubectl") else first

    @property
    def operands(self) -> list[str]:
        words = self.words[self.name.count(" ") + 1 :]
        given = [word for word in words if word and not word.startswith("-")]
        return [word for word in given[self.name in _TAKES_A_SCRIPT :] if not _NO_FILE.search(word)]

    @property
    def acts(self) -> bool:
        is_sorting = self.name == "sort" and "-o" in self.words
        return is_sorting or (self.name in _EDITORS and any(map(_ACTS.fullmatch, self.words)))


def read_command(parts: Sequence[str], folder: str = "") -> Shell:
    """Read a command that is given as one text, as a list of words, or as a list of commands."""
    is_words = len(parts) > 1 and " " not in parts[0] and parts[1] not in ("-c", "-lc")
    command = shlex.join(parts) if is_words else ("\n" if " " in parts[0] else " ").join(parts)
    wrapped = _WRAPPER.fullmatch(command)
    ((moved, command), *_) = _LEADING_CD.findall(wrapped[2] if wrapped else command)
    folder = resolved(_unquoted(moved), folder) if moved else folder
    programs = _programs(command)
    names = [program.name for program in programs]
    nested = [each.name for text in _NESTED.findall(command) for each in _programs(text)]
    only_looks = _VIEWERS.issuperset([*names, *nested]) and not any(
        program.outputs or program.acts for program in programs
    )
    hides_exit_code = any(program.end.strip() != "&&" for program in programs[:-1])
    options = (word for each in programs for word in each.words if word.startswith("-"))
    is_plain = _REMOVERS.issuperset(names) and all(map(_PLAIN_OPTION.fullmatch, options))
    files = _files(programs, folder, is_plain and not (hides_exit_code or ">" in command))
    is_read = files.read and _READERS.issuperset(set(names) - {"echo", "printf"})
    return Shell(
        command,
        folder,
        (Kind.READ if is_read else Kind.SEARCH) if only_looks else Kind.COMMAND,
        files,
        patch=programs[0].document if names == ["apply_patch"] else "",
        prints_data=all(
            name in _VIEWERS or {name, name.split()[0]} & _PRINT_DATA for name in names
        ),
        hides_exit_code=hides_exit_code,
        may_not_match=bool(_MATCHERS.intersection(names[-1:] if hides_exit_code else names)),
        first_line=int(whole[1] or 1) if (whole := _FROM_A_LINE.fullmatch(command)) else 0,
        changes_folder=bool(moved) or "cd" in names,
        milestone=next((_MILESTONES[name] for name in names[::-1] if name in _MILESTONES), None),
    )


def _programs(command: str) -> list[_Program]:
    documents: dict[str, str] = {}

    def set_aside(document: re.Match[str]) -> str:
        documents[key := str(len(documents))] = document[3]
        return f"<<{key} {document[2]}"

    programs = [_Program()]
    for token in _TOKEN.finditer(_HERE_DOCUMENT.sub(set_aside, command).replace("\\\n", " ")):
        program, target = programs[-1], _unquoted(token["target"] or "")
        if token["end"]:
            program.end = token["end"]
            programs.append(_Program())
        elif token["arrow"] is None:
            word = _unquoted(token[0])
            if program.words or not (word in ("sudo", "xargs") or "=" in word or not word.strip()):
                program.words.append(word)
        elif token["arrow"] == "<<":
            program.document = documents.get(target, "")
        elif token["arrow"].endswith(">") and not target.startswith("/dev/"):
            program.outputs.append(target)
    return [program for program in programs if program.words]


def _unquoted(word: str) -> str:
    return word[1:-1] if word.startswith(("'", '"')) and word[-1] == word[0] else word


def _files(programs: Sequence[_Program], folder: str, is_plain: bool) -> Files:
    """`is_plain` says that the command only removes or moves, and that a failure would show."""
    read, removed, written, given = (list[str]() for _ in range(4))
    for program in programs:
        name, operands = program.name, program.operands
        written += [path for path in program.outputs if not _NO_FILE.search(path)]
        if name in _REMOVERS and "--cached" not in program.words:
            removed += operands[:-1] if name in _COPIERS else operands
        if name in _COPIERS:
            written += _copies(operands)
        elif name == "git restore" and "--staged" in program.words:
            continue
        elif name in _WRITERS or (program.acts and name != "find"):
            written += operands
        elif name in _READERS or name in _MATCHERS:
            read += operands
        elif name == "git checkout" and ("--" in program.words or "." in operands):
            written += operands
        elif (
            name not in _VIEWERS
            and name not in _REMOVERS
            and not _LEAVE_FILES.match(" ".join(program.words[:5]))
        ):
            scripts = (program.document, *program.words)
            given += [*operands, *(path for text in scripts for path in _QUOTED.findall(text))]

    def inside(paths: Sequence[str]) -> list[str]:
        return list(dict.fromkeys(resolved(path, folder) for path in paths))

    deleted, perhaps = (removed, written) if is_plain else ([], [*removed, *written])
    return Files(inside(read), (), inside(deleted), inside(perhaps), inside(given))


def _copies(operands: Sequence[str]) -> Iterator[str]:
    *sources, target = operands or [""]
    if target.endswith("/") or target == "." or len(sources) > 1:
        yield from (f"{target}/{base_name(source)}" for source in sources)
    elif sources:
        yield target
