"""The process on Windows: its event loop, Ctrl-C, its console and its folders."""

import asyncio
import codecs
import io
import signal
import sys
from collections.abc import Callable, Coroutine
from pathlib import Path
from typing import Any, TypeVar

assert sys.platform == "win32"

import msvcrt  # noqa: E402

T = TypeVar("T")

SHOWS_COLOURS = False  # an older console prints their codes
NO_FOLDER = Path(sys.executable)  # nothing can be made under it, since it is a file
CLAUDE_CODE_POLICY = Path(r"C:\Program Files\ClaudeCode")
QWEN_CODE_POLICY = Path(r"C:\ProgramData\qwen-code")

_POLL_SECONDS = 0.05
_ESCAPING = "skein-proxy"


def prepare_output() -> None:
    """A pipe has no agreed encoding here, so it gets ASCII. JSON and TOML read the escapes."""
    codecs.register_error(_ESCAPING, _escaped)
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(encoding=None if stream.isatty() else "ascii", errors=_ESCAPING)


def prepare_to_serve() -> None:
    """Windows has no limit to raise and no allocator to tune."""


def run(work: Coroutine[Any, Any, T]) -> T:
    """Run on the selector loop, since the default one stops listening after one failed accept."""

    def wake() -> None:
        """Ctrl-C does not interrupt a wait on Windows, so no wait may be long."""
        runner.get_loop().call_later(4 * _POLL_SECONDS, wake)

    with asyncio.Runner(loop_factory=asyncio.SelectorEventLoop) as runner:
        wake()
        return runner.run(work)


run_at_terminal = run


def on_stop(stop: Callable[[], None]) -> None:
    """Call `stop` at the first Ctrl-C or Ctrl-Break. A second one ends the process at once."""
    loop = asyncio.get_running_loop()

    def first(number: int, frame: object) -> None:
        signal.signal(number, signal.SIG_DFL)
        loop.call_soon_threadsafe(stop)

    for number in (signal.SIGINT, signal.SIGBREAK):
        signal.signal(number, first)


def has_keyboard() -> bool:
    """Windows has no background jobs, so a process with a console has its keyboard."""
    return True


async def read_line() -> str:
    """Read key by key, so that a wait that is given up takes nothing from the next program."""
    line = ""
    while True:
        while not msvcrt.kbhit():
            await asyncio.sleep(_POLL_SECONDS)
        match key := msvcrt.getwche():
            case "\r":
                msvcrt.putwch("\n")
                return line + "\n"
            case "\x03":
                raise KeyboardInterrupt
            case "\x1a":  # Ctrl-Z ends the input
                return ""
            case "\b":
                print(" \b", end="", file=sys.stderr, flush=True)
                line = line[:-1]
            case _:
                line += key


def _escaped(error: UnicodeError) -> tuple[str, int]:
    assert isinstance(error, UnicodeEncodeError)
    codes = map(ord, error.object[error.start : error.end])
    return "".join(f"\\u{n:04x}" if n <= 0xFFFF else f"\\U{n:08x}" for n in codes), error.end
