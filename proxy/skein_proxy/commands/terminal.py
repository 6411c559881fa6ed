"""Dealing with the person at the terminal, if there is one, before an agent starts."""

import asyncio
import contextlib
import os
import sys
from collections.abc import Sequence

from skein_proxy.commands import CommandFailed, shown, tell
from skein_proxy.system import process

_WORDS_A_SECOND = 3  # a slow reader's pace
_SECONDS_TO_NOTICE = 3


def is_attended() -> bool:
    """Whether a question would be seen, and its answer would not be taken from a pipe."""
    return os.isatty(0) and os.isatty(2) and process.has_keyboard()


async def pick(what: str, choices: Sequence[str]) -> str:
    """List the choices, and ask until the answer is a number or a name among them."""
    numbered = {str(number): choice for number, choice in enumerate(choices, 1)}
    for number, choice in numbered.items():
        print(f"{number:>4}. {shown(choice)}", file=sys.stderr)
    while True:
        print(f"Which {what}? [1-{len(choices)}] ", end="", file=sys.stderr, flush=True)
        if not (line := await process.read_line()):
            raise CommandFailed(f"no {what} was chosen.")
        answer = line.strip()
        if (picked := numbered.get(answer, answer)) in choices:
            return picked


async def let_read(lines: Sequence[str], program: str) -> None:
    """Wait while these lines are read, since a full-screen program will hide them.

    The wait ends by itself, so that a script that runs in a terminal is never stuck.
    """
    if not (lines and is_attended() and os.isatty(1)):
        return
    seconds = _SECONDS_TO_NOTICE + len(" ".join(lines).split()) // _WORDS_A_SECOND
    tell(f"{program} starts in {seconds} s. Press Enter to start it now, or Ctrl-C to stop.")
    with contextlib.suppress(TimeoutError):
        await asyncio.wait_for(process.read_line(), seconds)
