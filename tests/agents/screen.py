"""A terminal at which a trial reads and types as a person would."""

import asyncio
import re
import signal
import time

import pexpect

_CONTROLS = re.compile(r"\x1b(\[[0-?]*[ -/]*[@-~]|[\]P_][^\x07\x1b]*(\x07|\x1b\\)|[()].|.)")


class Screen:
    def __init__(self, desk, command):
        self._child = pexpect.spawn(
            command[0],
            command[1:],
            cwd=desk.driver.work,
            env=desk.environment | {"TERM": "xterm-256color"},
            encoding="utf-8",
            codec_errors="replace",
            dimensions=(40, 120),
            # Tests that run as a background job would hand down an ignored Ctrl-C.
            preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
        )
        self._written = ""

    @property
    def text(self):
        """All that was ever shown, but for the echo of Ctrl-C."""
        return _CONTROLS.sub("", self._written).replace("\r", "").replace("^C", "")

    def shows(self, words):
        """Spaces are ignored, since agents move the cursor in place of writing them."""
        return "".join(words.split()) in "".join(self.text.split())

    async def watch(self, seconds, until=lambda: False):
        """Read for this long at most. Gives whether `until` came true."""
        deadline = time.monotonic() + seconds
        while True:
            ended = self._read()
            if until() or ended or time.monotonic() > deadline:
                return bool(until())
            await asyncio.sleep(0.1)

    async def wait_for(self, *choices, seconds=60):
        """The first of these texts that is shown."""
        assert await self.watch(seconds, lambda: any(map(self.shows, choices))), self.text[-3000:]
        return next(filter(self.shows, choices))

    async def press(self, keys):
        await self.watch(1)
        self._child.send(keys)

    async def enter(self, line):
        await self.press(line)
        await self.press("\r")

    async def leave(self):
        """Press Ctrl-C until the program ends, and give its exit code."""
        for _ in range(40):
            if self._child.isalive():
                self._child.sendintr()
                await self.watch(0.25)
        self._read()
        self._child.close(force=True)
        return self._child.exitstatus

    def _read(self):
        """Gives whether the program has closed the terminal."""
        try:
            while True:
                self._written += self._child.read_nonblocking(1 << 16, timeout=0)
        except pexpect.TIMEOUT:
            return False
        except pexpect.EOF:
            return True
