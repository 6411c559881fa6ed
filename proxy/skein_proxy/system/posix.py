"""The process on Linux and macOS: its event loop, signals, terminal, limits and folders."""

import asyncio
import contextlib
import ctypes
import os
import platform
import resource
import signal
import sys
from collections.abc import Callable
from pathlib import Path

assert sys.platform != "win32"

import uvloop  # noqa: E402

SHOWS_COLOURS = True
NO_FOLDER = Path(os.devnull)  # nothing can be made under it
_IS_MAC = sys.platform == "darwin"
CLAUDE_CODE_POLICY = Path(
    "/Library/Application Support/ClaudeCode" if _IS_MAC else "/etc/claude-code"
)
QWEN_CODE_POLICY = Path("/Library/Application Support/QwenCode" if _IS_MAC else "/etc/qwen-code")

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD, _M_ARENA_MAX = -1, -3, -8  # from glibc's malloc.h


run = uvloop.run
run_at_terminal = asyncio.run  # uvloop keeps SIGCHLD to itself, which a command needs


def prepare_output() -> None:
    """The locale already says how to encode it."""


def prepare_to_serve() -> None:
    # Each stream takes two sockets, and the usual soft limit is 1024.
    with contextlib.suppress(ValueError):
        soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, min(hard, 65536)), hard))
    if platform.libc_ver()[0] == "glibc":
        # Left to adapt, glibc hands back the pages of each ordinary body and faults them in again
        # for the next, which doubles a request's cost, and keeps those of a huge body for good.
        glibc = ctypes.CDLL(None)
        glibc.mallopt(_M_MMAP_THRESHOLD, 1 << 20)
        glibc.mallopt(_M_TRIM_THRESHOLD, 4 << 20)
        glibc.mallopt(_M_ARENA_MAX, 1)


def on_stop(stop: Callable[[], None]) -> None:
    """Call `stop` at SIGTERM or Ctrl-C. After that, a Ctrl-C ends the process at once."""
    loop = asyncio.get_running_loop()

    def first() -> None:
        loop.remove_signal_handler(signal.SIGINT)
        signal.signal(signal.SIGINT, signal.SIG_DFL)
        stop()

    for number in (signal.SIGTERM, signal.SIGINT):
        loop.add_signal_handler(number, first)


def has_keyboard() -> bool:
    """Whether our process group is the one that the terminal sends its signals to."""
    try:
        with open("/dev/tty", "rb", buffering=0) as terminal:
            return os.tcgetpgrp(terminal.fileno()) == os.getpgrp()
    except OSError:
        return False


async def read_line() -> str:
    """Empty at the end of input. It is not buffered, so what is typed next goes to the agent."""
    loop, ready = asyncio.get_running_loop(), asyncio.Event()
    loop.add_reader(0, ready.set)
    try:
        await ready.wait()
    finally:
        loop.remove_reader(0)
    return os.read(0, 4096).decode(errors="replace")
