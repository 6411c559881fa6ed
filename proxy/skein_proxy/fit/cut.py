"""Making a trimmed body that is known to pass both meters.

The trimmer plans by a sum of pieces, which a chat template can make too low. So the planned prompt
is counted, and if it is too large it is planned again for a smaller budget. Budgets are rungs on a
fixed ladder, so that the next turn, and a restarted proxy, arrive at the same cut.
"""

import asyncio
import math
from collections.abc import Callable, Sequence
from functools import partial

from msgspec.structs import replace

from skein_proxy.apis.base import Unreadable
from skein_proxy.apis.document import Document
from skein_proxy.apis.prompt import peek
from skein_proxy.fit.counter import Counter
from skein_proxy.fit.judge import Count
from skein_proxy.fit.request import Attempt, Request
from skein_proxy.fit.thread import Thread
from skein_proxy.trim.markers import of_opening
from skein_proxy.trim.opening.tool_use import Use
from skein_proxy.trim.opening.tools import STAGES
from skein_proxy.trim.plan import Checkpoint, Squeeze, plan
from skein_proxy.trim.report import CannotFit, Obstacle, Reason
from skein_proxy.trim.size import UNLIMITED, Costs, Size

_RUNG = 0.96
_MOST_PLANS = 6
_ESTIMATE_MARGIN = 0.85


async def costs_of(counter: Counter, thread: Thread) -> Costs:
    """The counter's costs, with images at what this conversation has shown them to take."""
    return Costs(*await counter.pieces(), thread.image_tokens)


async def cut(
    request: Request,
    counter: Counter,
    thread: Thread,
    limit: Size,
    before: int | None = None,
    most: Size | None = None,
    squeezes: Sequence[Squeeze] = (),
    is_over: bool = True,
) -> Attempt | CannotFit:
    """Return a trim that is within `limit`, or the reason why there is none.

    `before` is the backend's count of the original. `most` is a budget tighter than `limit`.
    Of a prompt that is not over, only the opening is shortened.
    """
    document, costs = await request.document(), await costs_of(counter, thread)
    factor, whole_tools = thread.factors[counter.is_exact], costs.template.base

    def in_our_tokens(size: Size) -> Size:
        # An estimate is on the high side, until a refusal's count has scaled it down.
        margin = 1 if counter.is_exact else min(max(factor, _ESTIMATE_MARGIN), 1)
        tokens = int(size.tokens * margin / factor) if size.tokens < UNLIMITED else UNLIMITED
        return Size(tokens, size.guard_bytes)

    budget = in_our_tokens(limit)
    squeezes = [Squeeze(each.messages, in_our_tokens(each.limit)) for each in squeezes]
    if request.slim_tools:
        document, costs = await _slimmed(request, counter, costs, budget)
    budget = budget.at_most(most or budget) if is_over else Size(UNLIMITED, UNLIMITED)
    for _ in range(_MOST_PLANS):
        attempt = await _planned(
            request, budget, partial(_write, document, costs, budget, squeezes)
        )
        if isinstance(attempt, CannotFit):
            size = Size(int(attempt.size.tokens * factor), attempt.size.guard_bytes)
            groups = document.tools.largest_groups(int(costs.template.base * factor))
            return CannotFit(
                Obstacle.PINNED if size.within(limit) else attempt.obstacle, size, groups
            )
        trim = attempt.trim
        assert trim and attempt.conversation
        attempt.is_exact = counter.is_exact
        counted = await _count(request, document, attempt, counter, thread, limit.tokens)
        actual = Size(counted or int(trim.size.tokens * factor), request.guard_bytes(attempt))
        if actual.within(limit):
            if attempt.cut is not None:
                before = before or int(
                    (trim.whole.tokens + whole_tools - costs.template.base) * factor
                )
                attempt.report = trim.report(before, actual.tokens, document.slimmed_tools)
                saved = whole_tools - costs.template.base
                if costs.of_fixed(attempt.conversation).tokens + saved > budget.tokens:
                    attempt.beyond_compacting = int(saved * factor)
            return attempt
        planned = trim.size
        budget = Size(
            _lower(budget.tokens, planned.tokens, actual.tokens, limit.tokens),
            _lower(budget.guard_bytes, planned.guard_bytes, actual.guard_bytes, limit.guard_bytes),
        )
    return CannotFit(Obstacle.PINNED, actual)


async def _planned(
    request: Request, budget: Size, write: Callable[[Checkpoint], Attempt | CannotFit]
) -> Attempt | CannotFit:
    """Run one plan. If the client hangs up, the plan stops, and a retry goes on from there."""
    # Another request of this conversation must not use the checkpoint meanwhile.
    checkpoints = request.progress.checkpoints
    checkpoint = checkpoints.pop(budget, None) or Checkpoint()
    work = asyncio.ensure_future(request.compute(partial(write, checkpoint)))
    try:
        return await asyncio.shield(work)
    finally:
        checkpoint.is_wanted = False
        await asyncio.gather(work, return_exceptions=True)
        checkpoint.is_wanted, checkpoints[budget] = True, checkpoint


async def _slimmed(
    request: Request, counter: Counter, costs: Costs, budget: Size
) -> tuple[Document, Costs]:
    """Return the document and its costs, with the opening shortened to leave the work its share."""
    document = await request.document()
    use: Use | None = None
    for stage in STAGES if document.tools.tools else ():
        if costs.of_opening(document.conversation) <= budget.tokens * stage.over:
            break
        use = use or await request.compute(document.tools_in_use)
        document = await request.compute(partial(document.slimmed, stage, use))
        template = await counter.template(document, like=costs.template)
        new = [text for text in of_opening(document.conversation) if text not in costs.counts]
        counts = {**costs.counts, **await counter.count_texts(new)} if new else costs.counts
        costs = replace(costs, template=template, counts=counts)
    return document, costs


def _write(
    document: Document,
    costs: Costs,
    budget: Size,
    squeezes: Sequence[Squeeze],
    checkpoint: Checkpoint,
) -> Attempt | CannotFit:
    trim = plan(document.conversation, costs, budget, squeezes, checkpoint)
    if isinstance(trim, CannotFit):
        return trim
    body = document.body(document.edited(trim))
    prompt = peek(body)
    if prompt is None:
        raise Unreadable
    is_cut = trim.changes or document.slimmed_tools
    return Attempt(
        body,
        prompt,
        trim,
        images=document.images(trim),
        costs=costs,
        conversation=document.conversation.with_short_lists(),
        tools=document.tools,
        cut=hash(trim.seam) if is_cut else None,
    )


async def _count(
    request: Request,
    document: Document,
    attempt: Attempt,
    counter: Counter,
    thread: Thread,
    limit: int,
) -> int | None:
    """Return the exact tokens in a trim.

    Return None if there is no exact count, or if the last turn's count shows that the trim fits.
    """
    assert attempt.trim
    outline = request.outline_of(attempt)
    bounds = request.bounds_of(attempt).narrowed(outline, thread.trimmed)
    # The plan has only an upper bound for a shortened text, too loose to report.
    is_settled = bounds.most <= limit and Reason.TOO_LARGE not in attempt.trim.kept.values()
    if is_settled or not counter.is_exact:
        return None
    tokens, is_exact = await counter.count_prompt(
        document, document.edited(attempt.trim), hurried=False
    )
    if not is_exact:
        return None
    thread.trimmed = Count(outline, tokens + attempt.images * thread.image_tokens)
    return thread.trimmed.tokens


def _lower(budget: int, planned: int, actual: int, limit: int) -> int:
    """Return a lower budget, if `actual` is over `limit`.

    It is the highest rung at which a plan that is off by the same ratio would fit.
    """
    if actual <= limit:
        return budget
    wanted = max(planned * limit / actual, 1)
    return int(budget * _RUNG ** max(math.ceil(math.log(wanted / max(budget, 1), _RUNG)), 1))
