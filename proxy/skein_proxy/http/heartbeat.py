"""Keeping a silent stream alive.

On a slow machine a request can wait for minutes: for its model to load, in the queue, and while the
server reads the prompt. Clients give up on a stream that is silent for that long.
"""

import asyncio
import time
from collections.abc import Awaitable, Callable

_BEATS_PER_SILENCE = 3


class Heartbeat:
    """Calls `beat` once a stream has been silent for a while, and then at shorter intervals."""

    def __init__(self, beat: Callable[[], Awaitable[None]]) -> None:
        self._beat = beat
        self._last_output = 0.0
        self._pending: asyncio.TimerHandle | asyncio.Task[None] | None = None

    def start(self, seconds: float) -> None:
        """Set a timer for the first beat. Most streams end sooner, and so never need a task."""

        def begin() -> None:
            self._pending = asyncio.create_task(self._run(seconds))

        self._pending = asyncio.get_running_loop().call_later(seconds, begin)

    def postpone(self) -> None:
        self._last_output = time.monotonic()

    def stop(self) -> None:
        if self._pending:
            self._pending.cancel()
            self._pending = None

    async def _run(self, seconds: float) -> None:
        while True:
            if time.monotonic() - self._last_output >= seconds:
                await self._beat()
            await asyncio.sleep(seconds / _BEATS_PER_SILENCE)
