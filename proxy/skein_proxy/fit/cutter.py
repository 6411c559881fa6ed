"""Making a trimmed body, and checking it on both meters before it is sent."""

import math
from functools import partial

import msgspec
from msgspec import Struct

from skein_proxy.apis.base import Unreadable
from skein_proxy.apis.document import Document
from skein_proxy.apis.prompt import Prompt, guard_count, peek
from skein_proxy.backend.tokenizer import CountingFailed
from skein_proxy.fit.memory import Corrections, Fingerprint, Memory
from skein_proxy.fit.sizer import PATIENT_SECONDS, Sizer
from skein_proxy.trim.plan import plan
from skein_proxy.trim.report import CannotFit, Fate, Obstacle, Report, Trim
from skein_proxy.trim.size import UNLIMITED, Costs, Size

# A plan that proves too large is made again for a smaller limit. Those limits are rungs on a fixed
# ladder, so that the next turn, and a restarted proxy, arrive at the same cut.
_RUNG = 0.96
_MOST_PLANS = 6
_ESTIMATE_MARGIN = 0.85


class Send(Struct, gc=False):
    """A body for the backend."""

    body: bytes
    prompt: Prompt | None
    trim: Trim | None = None
    report: Report | None = None  # None if nothing was removed
    images: int = 0


class Cutter:
    def __init__(
        self,
        sizer: Sizer,
        costs: Costs,
        estimating: bool,
        corrections: Corrections,
        memory: Memory,
        epoch: int,
    ) -> None:
        self._sizer = sizer
        self._costs = costs
        self._estimating = estimating
        self.corrections = corrections
        self._memory = memory
        self._epoch = epoch

    @property
    def costs(self) -> Costs:
        return msgspec.structs.replace(self._costs, image=self.corrections.image_tokens)

    async def whole(self) -> Size:
        """The untrimmed size, as the trimmer reckons it."""
        document = await self._sizer.document()
        return await self._sizer.compute(lambda: self.costs.of_conversation(document.conversation))

    async def cut(
        self, limit: Size, before: int | None, most: Size | None = None
    ) -> Send | CannotFit:
        """`before` is the backend's count of the original, if known. `most` tightens `limit` for this cut."""
        document, factor = await self._sizer.document(), self.corrections.factor
        budget = limit
        if limit.tokens < UNLIMITED:
            margin = _ESTIMATE_MARGIN if self._estimating else 1
            budget = Size(int(limit.tokens * margin / factor), limit.guard_bytes)
        if most:
            budget = Size(
                min(budget.tokens, most.tokens), min(budget.guard_bytes, most.guard_bytes)
            )
        for _ in range(_MOST_PLANS):
            send = await self._sizer.compute(partial(self._write, document, budget))
            if isinstance(send, CannotFit):
                size = Size(int(send.size.tokens * factor), send.size.guard_bytes)
                return CannotFit(Obstacle.PINNED if size.within(limit) else send.obstacle, size)
            assert send.trim and send.prompt
            planned = send.trim.size
            tokens = await self._count(send, limit.tokens) or int(planned.tokens * factor)
            actual = Size(tokens, guard_count(send.prompt) if limit.guard_bytes < UNLIMITED else 0)
            if actual.within(limit):
                if send.trim.fates:
                    send.report = Report.of(
                        send.trim, before or int((await self.whole()).tokens * factor), tokens
                    )
                return send
            budget = Size(
                _lower(budget.tokens, planned.tokens, actual.tokens, limit.tokens),
                _lower(
                    budget.guard_bytes, planned.guard_bytes, actual.guard_bytes, limit.guard_bytes
                ),
            )
        return CannotFit(Obstacle.PINNED, actual)

    def _write(self, document: Document, budget: Size) -> Send | CannotFit:
        trim = plan(document.conversation, self.costs, budget)
        if isinstance(trim, CannotFit):
            return trim
        messages = document.edited(trim)
        body = document.body(messages)
        if (prompt := peek(body)) is None:
            raise Unreadable
        return Send(body, prompt, trim, images=document.images_in(messages))

    async def _count(self, send: Send, limit: int) -> int | None:
        """The exact size, unless the previous turn's already shows that this one fits."""
        assert send.trim and send.prompt
        fingerprint = Fingerprint(self._epoch, send.prompt, len(send.body))
        # The plan has only an upper bound for a shortened text, too loose to report.
        shortened = Fate.SHORTENED in send.trim.fates.values()
        if self._estimating or (not shortened and self._memory.most_tokens(fingerprint) <= limit):
            return None
        try:
            tokens = await self._sizer.exact(
                (await self._sizer.document()).edited(send.trim), self.corrections, PATIENT_SECONDS
            )
        except CountingFailed:
            return None
        self._memory.note(fingerprint, tokens)
        return tokens


def _lower(budget: int, planned: int, actual: int, limit: int) -> int:
    """The highest rung below `budget` at which a plan that is off by the same ratio would fit."""
    if actual <= limit:
        return budget
    wanted = max(planned * limit / actual, 1)
    return int(budget * _RUNG ** max(math.ceil(math.log(wanted / max(budget, 1), _RUNG)), 1))
