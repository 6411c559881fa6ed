"""One send's place in the queue for its model's pool, and saving other conversations' caches."""

import asyncio
import time
from types import TracebackType
from typing import Self

from skein_proxy.backends.visit import Visit
from skein_proxy.fit.fitter import Fitter
from skein_proxy.fit.judge import TEMPLATE_ALLOWANCE
from skein_proxy.fit.request import Attempt
from skein_proxy.http.record import Record, Stage

_WORTH_A_CACHE = 1024  # bytes of a request


class Ticket:
    """Holds a place in the pool for the length of a `with` block, however that ends.

    Its size starts as an upper bound, and its prompt is counted only if a request would otherwise
    have to wait. `fitter` is None for a prompt that we cannot count. `alone` takes the whole pool.
    """

    def __init__(
        self, visit: Visit, attempt: Attempt, fitter: Fitter | None, alone: bool, record: Record
    ) -> None:
        self._record = record
        self._visit = visit
        self._attempt = attempt
        self._fitter = fitter
        self._alone = alone
        self._pool = visit.pool
        self._admitted = asyncio.Event()
        self._is_counted = False
        self._tokens = len(attempt.body) + TEMPLATE_ALLOWANCE
        self._room = min(visit.limits.reserve, attempt.prompt.output_cap or visit.limits.reserve)
        if fitter and self._pool.is_shared:
            self._tokens, self._room = fitter.most_tokens(attempt), fitter.room.for_reply

    @property
    def size(self) -> int:
        window = self._window or 0
        return (
            window
            if self._alone
            else min(self._tokens + max(self._room, self._record.written), window)
        )

    def __enter__(self) -> Self:
        self._pool.join(self, first=self._alone)
        self._admit()
        return self

    def __exit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        at: TracebackType | None,
    ) -> None:
        self._pool.leave(self)
        self._admit()

    async def wait(self) -> None:
        """Return once the request may be sent."""
        if not self._admitted.is_set():
            began = time.monotonic()
            self._record.enter(Stage.QUEUED)
            try:
                if not await self._count():
                    return  # it will be refused, and so takes nothing from the pool
                await asyncio.gather(*(other._count() for other in self._pool.running))
                self._admit()
                await self._admitted.wait()
            finally:
                self._record.waited += time.monotonic() - began
        if self._fitter and self._pool.is_shared:
            await self._keep_other_caches(self._fitter)

    async def _count(self) -> bool:
        """Replace the bound with a count. Returns False if that shows a refusal to be certain."""
        if self._fitter and not self._is_counted:
            tokens = await self._fitter.count(self._attempt)
            if tokens is None:
                return False
            self._tokens, self._is_counted = tokens, True
        return True

    async def _keep_other_caches(self, fitter: Fitter) -> None:
        """If the pool last held another conversation, have the server save its prompt cache."""
        outline, last = fitter.request.outline, self._pool.last_sent
        self._pool.last_sent = outline.hashes
        if last and not outline.continues(last) and len(self._attempt.body) > _WORTH_A_CACHE:
            await self._visit.put_caches_aside()

    def _admit(self) -> None:
        for ticket in self._pool.admit(self._window):
            ticket._admitted.set()

    @property
    def _window(self) -> int | None:
        return self._visit.limits.values[0]
