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
        self._task: asyncio.Task[None] | None = None

    def start(self, seconds: float) -> None:
        self._task = asyncio.create_task(self._run(seconds))

    def postpone(self) -> None:
        self._last_output = time.monotonic()

    def stop(self) -> None:
        if self._task:
            self._task.cancel()
            self._task = None

    async def _run(self, seconds: float) -> None:
        await asyncio.sleep(seconds)
        while True:
            if time.monotonic() - self._last_output >= seconds:
                await self._beat()
            await asyncio.sleep(seconds / _BEATS_PER_SILENCE)
