"""What a shell command does, as far as its text tells: if it only looks, and what it writes."""

import posixpath
import re
import shlex
from collections.abc import Iterator, Mapping, Sequence

from msgspec import Struct
from msgspec.structs import replace

from skein_proxy.trim.changes import ANY_FILE, Change
from skein_proxy.trim.names import base_name, paths_in

_WRAPPER = re.compile(r"""(?:\S*/)?(?:ba|z)?sh -l?c (['"]?)(.*)\1""", re.DOTALL)
_CHANGE_OF_FOLDER = re.compile(r"(?:cd (\S+) *(?:&&|;) *)?(.*)", re.DOTALL)
_HERE_DOCUMENT = re.compile(r"<<-? *['\"]?(\w+)['\"]?(.{0,1000}+)\n((?s:.*?))(?:\n\1\b|\Z)")
_NESTED = re.compile(r"\$\(([^()]*)")
_WORD = r"""(?:'[^']*'|"(?:[^"\\]|\\.)*+"|\\.|[^\s;&|<>()'"\\])++"""
_TOKEN = re.compile(
    rf"(?P<arrow>[\d&]?>>?&?|<<?) *(?P<target>{_WORD})?|(?P<end>[;&|\n()]+|#[^\n]*)|{_WORD}",
    re.DOTALL,
)

# These match a program's words, joined by spaces.
_VIEWER = re.compile(
    r"(?:cat|sed|awk|head|tail|nl|rg|grep|ls|wc|cd|pwd|echo|printf|sort|uniq|cut|tr|jq|tree"
    r"|Get-Content|Get-ChildItem|Select-String|Select-Object|git branch(?! )"
    r"|which|go env|find(?!.* -(?:delete|exec(?! grep)|ok))"
    r"|git (?:--no-pager )?(?:diff|show|log|grep|blame|status|ls-files|rev-parse))(?: |$)"
)
_IN_PLACE = re.compile(r"(?:\S+ ){0,9}?(?:sed|perl) (?:.* )?(?:-\w{0,3}i|--in-place)\b", re.DOTALL)
_ALTERS = re.compile(r"(?:(?:Set|Add)-Content|Out-File|Remove-Item) ")  # in PowerShell
_MOVES = re.compile(r"(?:git )?(cp|mv|rm) ")
_REVERTS = re.compile(r"git checkout |git restore (?!--staged)")
_REVERTS_ALL = re.compile(r"git (?:(?:checkout|restore) (?:-- )?\.|reset --hard.*|stash)")
_PREPARES = re.compile(r"(?:cd|mkdir|set|cat|echo|printf)\b")
_INTERPRETER = re.compile(r"(?:\S*/)?(?:python[\d.]*|node|bun|deno|uv) ?")

_SUBSTITUTION = re.compile(r"(?<![A-Za-z])s([/|#])\^?(.+?)\$?\1(.*?)\1")
_WILDCARD = re.compile(r"(?<!\\)(?:\.[*+]|\[)")
_BACK_REFERENCE = re.compile(r"[\\$]\d")
_SCRIPT_WRITES = re.compile(r"write_text\(|writeFile|open\([^)]{0,200}['\"]w['\"]")


class Shell(Struct, frozen=True, gc=False):
    command: str  # without a leading change of folder
    folder: str
    changes: Sequence[Change]
    only_looks: bool
    is_one_program: bool
    writes_first: bool  # it writes its files, and only then runs something else
    hides_exit_code: bool  # a later program's stands for the whole, as in `make | tail`


class _Program(Struct):
    """One simple command of a list or a pipeline."""

    words: list[str] = []
    outputs: list[tuple[str, str]] = []  # each redirection's arrow and target
    document: str = ""  # the here-document that it reads
    end: str = ""  # the operator after it

    @property
    def text(self) -> str:
        return " ".join(self.words)


def read_command(parts: Sequence[str]) -> Shell:
    """Read a command that is given as one text, as a list of words, or as a list of commands."""
    is_words = len(parts) > 1 and " " not in parts[0] and parts[1] not in ("-c", "-lc")
    command = shlex.join(parts) if is_words else ("\n" if " " in parts[0] else " ").join(parts)
    wrapped = _WRAPPER.fullmatch(command)
    ((folder, command), *_) = _CHANGE_OF_FOLDER.findall(wrapped[2] if wrapped else command)
    programs = _programs(command)
    scripts = {path: program.document for program in programs for _, path in program.outputs}
    written = [list(_changes(program, scripts)) for program in programs]
    last_writer = max((at for at, changes in enumerate(written) if changes), default=len(programs))
    only_writes = (
        (changes or _PREPARES.match(program.text)) and not _INTERPRETER.match(program.text)
        for program, changes in zip(programs[: last_writer + 1], written, strict=False)
    )
    nested = map(_VIEWER.match, _NESTED.findall(command))
    return Shell(
        command,
        folder,
        changes=[_in_folder(change, folder) for changes in written for change in changes],
        only_looks=all(map(_only_looks, programs)) and all(nested),
        is_one_program=len(programs) == 1,
        writes_first=last_writer < len(programs) - 1 and all(only_writes),
        hides_exit_code=any(program.end.strip() != "&&" for program in programs[:-1]),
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
            programs.append(_Program(document=program.document if program.end == "|" else ""))
        elif token["arrow"] is None:
            program.words.append(_unquoted(token[0]))
        elif token["arrow"] == "<<":
            program.document = documents.get(target, "")
        elif token["arrow"].endswith(">") and not target.startswith("/dev/"):
            program.outputs.append((token["arrow"], target))
    return [program for program in programs if program.words]


def _unquoted(word: str) -> str:
    return word[1:-1] if word.startswith(("'", '"')) and word[-1] == word[0] else word


def _only_looks(program: _Program) -> bool:
    return bool(_VIEWER.match(program.text)) and not (
        program.outputs or _IN_PLACE.match(program.text)
    )


def _changes(program: _Program, scripts: Mapping[str, str]) -> Iterator[Change]:
    """`scripts` are the texts that the same command wrote, by their paths."""
    name, text, outputs = program.words[0], program.text, program.outputs
    files = list(filter(_is_path, program.words[1:]))
    if name == "tee":
        outputs = [(">>" if "-a" in program.words else ">", path) for path in files]
    for arrow, path in outputs:
        body = program.document if name in ("cat", "tee") else ""
        if _is_path(path) or re.search(r"[./][A-Za-z]", path):
            yield Change(path, "" if arrow.endswith(">>") else None, body)
    if _IN_PLACE.match(text):
        yield from (Change(path, *_substitution(text)) for path in files or [ANY_FILE])
    elif _ALTERS.match(text):
        yield from (Change(path, "", "") for path in files)
    elif _REVERTS_ALL.fullmatch(text):
        yield Change(ANY_FILE, "", "", is_revert=True)
    elif _REVERTS.match(text):
        yield from (Change(path, "", "", is_revert=True) for path in files)
    elif moved := _MOVES.match(text):
        # A copy or a move replaces its target. Lines of a file that is gone are only marked.
        target = files.pop() if moved[1] != "rm" and program.words[-1] in files else None
        yield from (Change(path, "", "") for path in files if moved[1] != "cp")
        if target:
            yield Change(target, None, "")
    elif _INTERPRETER.match(text):
        script = " ".join([*(scripts.get(word, word) for word in program.words), program.document])
        # Of a script that names several files, we cannot tell which it writes.
        if _SCRIPT_WRITES.search(script) and len(named := set(paths_in(script))) == 1:
            yield Change(named.pop(), "", "")


def _in_folder(change: Change, folder: str) -> Change:
    """An absolute folder is left out, since it is mostly the one that other paths start from."""
    if change.path == ANY_FILE or not re.fullmatch(r"\w[\w./-]*", folder):
        return change
    return replace(change, path=posixpath.normpath(posixpath.join(folder, change.path)))


def _is_path(word: str) -> bool:
    """Return True for a word that names one file, and False for a pattern or a script."""
    name = base_name(word).rpartition(" ")[2]
    is_script = _SUBSTITUTION.match(word) or re.search(r"[*\n;]", word)
    return paths_in(name) == [name] and not is_script


def _substitution(script: str) -> tuple[str, str]:
    """Return the plain text that an `s/old/new/` looks for, and the text that it puts there."""
    if not (found := _SUBSTITUTION.search(script)):
        return "", ""
    old, new = _WILDCARD.split(found[2])[0].replace("\\", ""), found[3]
    return (re.sub("[()]", "", old), "") if _BACK_REFERENCE.search(new) else (old, new)
