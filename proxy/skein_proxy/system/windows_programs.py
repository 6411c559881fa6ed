"""Finding and running another program on Windows.

npm installs each command as a `.cmd` file. Such a file runs in cmd.exe, which reads `&`, `%` and
quotes in its arguments as commands of its own. So what npm's file would start is started directly.
Any other batch file gets its arguments quoted for cmd.exe, and those that cannot be are refused.
"""

import asyncio
import errno
import os
import re
import signal
import subprocess
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path

assert sys.platform == "win32"

_BATCH = (".cmd", ".bat")
_NPM_TARGET = re.compile(r'(?:^|("%_prog%") +)"%dp0%\\([^"%]+)" +%\*\s*\Z', re.MULTILINE)
_NPM_INTERPRETER = re.compile(r'SET "_prog=(\w+)"')
_NOT_FOR_BATCH = re.compile(r"[%\r\n]")
_LONGEST_FOR_BATCH = 8000  # cmd.exe reads 8,191 characters


def find(name: str) -> str | None:
    """Look on PATH alone. Windows would try the working folder first, which may be a stranger's."""
    folders = (Path(folder.strip('"')) for folder in os.get_exec_path())
    files = (
        each / (name + end) for each in folders if each.is_absolute() for end in (".exe", *_BATCH)
    )
    return next((str(file) for file in files if os.path.isfile(file)), None)


def command_line(words: Sequence[str]) -> Sequence[str] | str:
    """What to give `subprocess` so that the program gets these words. Raises `OSError`."""
    program = Path(words[0])
    if program.suffix.lower() not in _BATCH:
        return words
    if direct := _behind_npm_file(program):
        return [*direct, *words[1:]]
    line = " ".join(map(_for_batch, words))
    if _NOT_FOR_BATCH.search(line) or len(line) > _LONGEST_FOR_BATCH:
        raise OSError(
            errno.EINVAL,
            "it is a batch file, and cmd.exe would change an argument that has a % or a line "
            f"break, or a line of over {_LONGEST_FOR_BATCH:,} characters. Give that text to the "
            "agent at its own prompt, or install the agent with npm",
        )
    cmd = Path(os.environ.get("SYSTEMROOT", r"C:\Windows"), "System32", "cmd.exe")
    return f'"{cmd}" /d /v:off /s /c "{line}"'


async def run_in_foreground(words: Sequence[str], environment: Mapping[str, str]) -> int:
    """Wait for the program, and give its exit code.

    The console sends Ctrl-C to both of us. We outlive it, since to an agent it may only mean "stop
    this reply".
    """
    for number in (signal.SIGINT, signal.SIGBREAK):
        signal.signal(number, lambda *_: None)
    variables = {name.upper(): value for name, value in environment.items()}  # case means nothing
    child = subprocess.Popen(command_line(words), env=variables)
    code = await asyncio.to_thread(child.wait)
    return code - (1 << 32) if code >= 1 << 31 else code  # Python can exit only with a signed one


def _behind_npm_file(file: Path) -> list[str] | None:
    """The program that it starts, with its script, if it does nothing else."""
    text = file.read_text(encoding="utf-8", errors="replace")
    if not (target := _NPM_TARGET.search(text)) or "@SET " in text:
        return None
    script = str(file.parent / target[2])
    if not target[1]:
        return [script] if script.lower().endswith(".exe") else None
    for name in _NPM_INTERPRETER.findall(text):
        beside = file.with_name(f"{name}.exe")
        interpreter = str(beside) if beside.exists() else find(name)
        if interpreter and interpreter.lower().endswith(".exe"):
            return [interpreter, script]
    return None


def _for_batch(word: str) -> str:
    """A doubled quote keeps cmd.exe inside the quotes, and reaches the program as one."""
    return '"' + re.sub(r'(\\*)("|\Z)', r"\1\1\2\2", word) + '"'
