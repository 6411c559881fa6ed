"""Finding another program on Linux and macOS, and running it as though the shell had."""

import asyncio
import os
import shutil
import signal
import subprocess
import sys
from collections.abc import Mapping, Sequence

assert sys.platform != "win32"

from skein_proxy.system.posix import has_keyboard  # noqa: E402

_FROM_KEYBOARD = (signal.SIGINT, signal.SIGQUIT)
_PASSED_ON = (*_FROM_KEYBOARD, signal.SIGTERM, signal.SIGHUP)


def find(name: str) -> str | None:
    return shutil.which(name)


def command_line(words: Sequence[str]) -> Sequence[str] | str:
    """What to give `subprocess` so that the program gets these words."""
    return words


async def run_in_foreground(words: Sequence[str], environment: Mapping[str, str]) -> int:
    """Wait for the program, and give its exit code as a shell would.

    It shares our terminal and process group, so the terminal's signals reach it directly. We
    outlive them, since to an agent Ctrl-C may only mean "stop this reply". A signal that was sent
    to us alone is passed on.
    """
    loop = asyncio.get_running_loop()
    arrived: asyncio.Queue[signal.Signals] = asyncio.Queue()
    # What our own parent had us ignore, as nohup does, stays ignored for the program too.
    heeded = [number for number in _PASSED_ON if signal.getsignal(number) != signal.SIG_IGN]
    for number in (*heeded, signal.SIGCHLD):
        loop.add_signal_handler(number, arrived.put_nowait, number)

    # Descriptors that the shell gave us are meant for it. Python's own are never inherited.
    child = subprocess.Popen(words, env=environment, close_fds=False)
    while child.returncode is None:
        number = await arrived.get()
        if number == signal.SIGCHLD:
            _follow(child)
        elif number not in _FROM_KEYBOARD or not has_keyboard():
            os.kill(child.pid, number)
    # People press Ctrl-C several times to leave. A late one must not replace the exit code.
    loop.remove_signal_handler(signal.SIGINT)
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    return child.returncode if child.returncode >= 0 else 128 - child.returncode


def _follow(child: subprocess.Popen[bytes]) -> None:
    """Note that it has ended. If it has suspended itself, do so too, or the shell waits on."""
    pid, status = os.waitpid(child.pid, os.WNOHANG | os.WUNTRACED)
    if not pid:
        return
    if not os.WIFSTOPPED(status):
        child.returncode = os.waitstatus_to_exitcode(status)
    elif has_keyboard():
        signal.raise_signal(signal.SIGTSTP)
