"""What to send for one request: the original while it may fit, and a trim once it cannot."""

from contextlib import suppress

from msgspec.structs import replace

from skein_proxy.apis.base import Unreadable
from skein_proxy.apis.prompt import read_prompt, with_cap, with_fields
from skein_proxy.backends.caller import KEY_REFUSED
from skein_proxy.backends.estimate import at_most
from skein_proxy.backends.protocol import Refusal
from skein_proxy.backends.visit import Visit
from skein_proxy.fit.counter import Counter, Counts
from skein_proxy.fit.cut import costs_of, cut
from skein_proxy.fit.judge import Bounds, Count, Verdict, judge
from skein_proxy.fit.request import Attempt, Request
from skein_proxy.fit.room import Room
from skein_proxy.fit.thread import Thread, Threads
from skein_proxy.trim.opening.tools import STAGES
from skein_proxy.trim.report import CannotFit, Obstacle, Report
from skein_proxy.trim.size import UNLIMITED, Size

_FAR_OFF = 1.25  # the backend's count over ours, beyond what a template explains
_WORTH_A_RETRY = 1 / 32  # of the window, in room gained for a reply that was cut off
_STEP_DOWN = 0.7  # after a refusal that explains nothing


class Fitter:
    def __init__(self, request: Request, visit: Visit, threads: Threads, counts: Counts) -> None:
        self.request = request
        self.original = request.original
        self.room = Room(request, visit)
        self.obstacle: CannotFit | None = (
            None  # why no trim fits, if the original goes in spite of it
        )
        self.is_estimate = False  # the original's size is an estimate
        self._visit = visit
        self._threads = threads
        self._counts = counts
        self._tokens: int | None = None  # the original's size, once it has been counted
        self._counters: dict[int, Counter] = {}  # by scope

    @property
    def thread(self) -> Thread:
        return self._threads.of(self._visit, self.request.outline)

    @property
    def bounds(self) -> Bounds:
        """Bounds on the original's tokens, narrowed by the conversation's last count."""
        return self.request.bounds.narrowed(self.request.outline, self.thread.original)

    async def prepare(self) -> Attempt | CannotFit:
        """Return the first attempt, or the reason why nothing fits.

        If the server refuses what is too long, a prompt that may or may not fit is sent as it is.
        """
        if self._is_plainly_fine():
            return self.original
        try:
            outcome = await self._trim_if_over()
        except Unreadable:
            self._tokens = at_most(self.original.body.decode(errors="replace"))
            is_over = self._tokens > self.room.for_prompt and self._visit.overflow.needs_window
            outcome = CannotFit(Obstacle.PINNED, Size(self._tokens)) if is_over else self.original
        failure = self._visit.model.failure
        if isinstance(outcome, CannotFit) and self._visit.limits.shortage:
            self._visit.end_shortage()  # it may be over, and only the server can tell
            return await self.prepare()
        if isinstance(outcome, CannotFit):
            # A client whose key is refused gets that refusal instead.
            is_locked_out = failure and failure.status in KEY_REFUSED
            if self._visit.overflow.in_doubt(not is_locked_out, False):
                return outcome
            self.obstacle, outcome = outcome, self.original
        return await self._finished(outcome)

    async def after_refusal(
        self, refusal: Refusal, refused: Attempt, is_last: bool
    ) -> Attempt | CannotFit:
        """The next attempt, trimmed from the original and smaller than the refused one."""
        counter = await self._counter_for_cut()
        await self._visit.confirm(counter.has_counted)
        self._visit.saw_refusal(refusal)  # it outranks what the look-up said
        if refusal.prompt_tokens:
            await self._learn(refused, refusal.prompt_tokens)
        await self.note_shortage(refusal, refused)
        if refusal.counts_cap and refused.prompt.output_cap == self.original.prompt.output_cap:
            tokens = (await self.size()).tokens
            if tokens <= self.room.for_prompt and self.room.cap_beside(tokens):
                return await self._finished(self.original)
        size = await self._reckon(refused)
        smaller = Size(
            int(size.tokens * _STEP_DOWN), int(size.guard_bytes * _STEP_DOWN) or UNLIMITED
        )
        # Without a tokenizer, the last attempt cannot afford another near miss.
        cautious = is_last and not counter.is_exact and refusal.prompt_tokens
        for most in [smaller] if cautious else [None, smaller]:
            try:
                attempt = await self._cut(most)
            except Unreadable:  # nested so deep that it could be read, but not written
                break
            if isinstance(attempt, CannotFit):
                if most is None or cautious:
                    return attempt
            elif self._is_smaller(attempt, refused, size, refusal):
                return await self._finished(attempt)
        return CannotFit(Obstacle.REFUSED, size)

    async def note_shortage(self, refusal: Refusal, refused: Attempt) -> None:
        """If no figure explains a refusal, keep this model's next prompts smaller than that one."""
        is_explained = any(self._visit.limits.values) or refusal.by_guard or refusal.counts_cap
        if refusal.lacks_memory or not is_explained:
            tokens, factor = (await self._reckon(refused)).tokens, self._factor
            conversation = refused.conversation or (await self.request.document()).conversation
            costs = refused.costs or await costs_of(self._counter, self.thread)
            fixed = costs.of_fixed(conversation).tokens
            self._visit.saw_shortage(int(tokens * factor), int(fixed * factor))

    async def after_cut_reply(self, cut_off: Attempt, tokens: int, thought: int) -> Attempt | None:
        """Return an attempt that leaves the reply more room, or None if too little is gained.

        `cut_off` is the attempt whose reply was cut off, and `tokens` is the size of its prompt.
        """
        await self.answered(cut_off, tokens, True, thought)
        attempt = await self.prepare()
        if isinstance(attempt, CannotFit):
            return None
        window = self._visit.limits.window
        is_gain = window and tokens - self.most_tokens(attempt) >= window.value * _WORTH_A_RETRY
        has_new_budget = thought and attempt.report and attempt.report.thinking
        return attempt if is_gain or (has_new_budget and attempt.body != cut_off.body) else None

    def accepted(self, attempt: Attempt) -> None:
        """Note that this attempt is the last. Free the parsed body, as a reply may take minutes."""
        if self._over_guard(attempt):
            self._visit.saw_guard_accept_more()
        self.request.release_document()
        self._counters.clear()

    async def answered(
        self, attempt: Attempt, tokens: int | None, needed_more_room: bool, thought: int = 0
    ) -> None:
        """Keep the backend's count of an attempt, so that the next turn need not be counted.

        `thought` is the length of a reply that was still reasoning at the window's end.
        """
        if needed_more_room or self.room.extra.is_owed:
            with suppress(Unreadable):
                await self.room.owe(self.thread, needed_more_room, thought)
        if not (tokens and self.is_remembered(attempt)):
            return
        if attempt.trim is None:
            self.thread.original = Count(self.request.outline, tokens)
            return
        self.thread.trimmed = Count(self.request.outline_of(attempt), tokens)
        # Its images, or text that we had to estimate, cost more than we allowed for.
        if (attempt.images or not attempt.is_exact) and tokens > self.room.limit.tokens:
            self.thread.correct(attempt.is_exact, attempt.trim.size.tokens, tokens, attempt.images)

    def is_remembered(self, attempt: Attempt) -> bool:
        """Return True if the attempt is large enough for its token count to be worth keeping.

        A small prompt's next turn can be seen to fit from its length in bytes.
        """
        return len(attempt.body) * 4 > (self._visit.limits.usable or UNLIMITED)

    def most_tokens(self, attempt: Attempt) -> int:
        """The size of an attempt, or an upper bound where it has not been counted."""
        return attempt.report.after if attempt.report else self.bounds.most

    async def count(self, attempt: Attempt) -> int | None:
        """Return an attempt's tokens, counted if possible, or None if it is sure to be refused."""
        try:
            tokens = attempt.report.after if attempt.report else await self.count_original()
        except Unreadable:
            return self.most_tokens(attempt)
        failure, window = self._counter.failure, self._visit.limits.values[0] or UNLIMITED
        is_refused = (
            failure.status in KEY_REFUSED if failure else not self.is_estimate and tokens >= window
        )
        return None if is_refused else tokens

    async def count_original(self) -> int:
        """Return the original's tokens: the server's count if it comes soon, or an estimate.

        Raises `Unreadable`.
        """
        if self._tokens is None:
            counter, document, thread = self._counter, await self.request.document(), self.thread
            tokens, is_exact = await counter.count_prompt(document, document.messages, hurried=True)
            tokens = int(tokens * (1 if is_exact else thread.factors[False]))
            self._note_count(tokens + document.images() * thread.image_tokens, is_exact)
        return self._tokens or 0

    async def size(self) -> Size:
        """Return the original's size, in tokens and in the guard's bytes."""
        tokens = self._tokens
        if tokens is None:
            ours = (await self._reckon(self.original)).tokens
            self.is_estimate = not self._counter.is_exact
            tokens = int(ours * self._factor)
        return Size(tokens, self.request.guard_bytes(self.original))

    def _is_plainly_fine(self) -> bool:
        """Return True if the request needs no change, and its bytes fit in half the window."""
        request, visit, cap = self.request, self._visit, self.original.prompt.output_cap
        if request.mends or visit.model.has_overthought or visit.counted_cap(cap):
            return False
        if self._may_slim_at_once():
            return False
        return request.bounds.most <= self.room.most and not self._over_guard(self.original)

    async def _trim_if_over(self) -> Attempt | CannotFit:
        visit, room, over_guard = self._visit, self.room, self._over_guard(self.original)
        self.request.progress = self._threads.progress_of(self.thread)
        # A smaller prompt needs no extra room, but it may need a thinking budget.
        if self.request.bounds.most > room.most or visit.model.has_overthought:
            await room.recall(self.thread)
        if self.request.has_recent_cut_call:
            await room.owe(self.thread, True)
        if not await self._is_over():
            return await self._with_short_opening()
        known = visit.limits.values
        # Counting comes first, since it wakes the model for the look-up.
        is_confirmed = await visit.confirm((await self._counter_for_cut()).has_counted)
        if not visit.overflow.in_doubt(True, is_confirmed):
            return self.original
        if visit.limits.values != known and not await self._is_over():
            return await self._with_short_opening()
        outcome = await self._cut()
        # Writing escaped text as UTF-8 may pass the guard with nothing removed.
        return (
            self.original
            if isinstance(outcome, Attempt) and not (outcome.report or over_guard)
            else outcome
        )

    def _may_slim_at_once(self) -> bool:
        """Return True if the opening of a prompt that fits may have to be shortened."""
        request = self.request
        if request.slim_tools != "always" or not self.original.prompt.tools:
            return False
        is_large = request.bounds.most > self.room.limit.tokens * STAGES[0].over
        return is_large and self.thread.left_whole != self._opening_key

    async def _with_short_opening(self) -> Attempt:
        """Return a prompt that fits, with its opening shortened if the settings ask for that."""
        if not self._may_slim_at_once():
            return self.original
        outcome = await self._cut(is_over=False)
        if isinstance(outcome, Attempt) and outcome.report:
            return outcome
        self.thread.left_whole = self._opening_key
        return self.original

    @property
    def _opening_key(self) -> tuple[int, int]:
        return self.request.outline.hashes[0], self.room.limit.tokens

    async def _is_over(self) -> bool:
        """Return True if the prompt needs a trim. It is counted only if its bounds cannot tell."""
        if self._over_guard(self.original) or self.room.extra.squeezes:
            return True
        allowed = self.room.for_prompt
        verdict = (
            Verdict.FITS if self.request.bounds.most <= allowed else judge(self.bounds, allowed)
        )
        if verdict is not Verdict.COUNT_IT:
            return verdict is Verdict.OVER
        is_over = await self.count_original() > allowed
        return self._visit.overflow.in_doubt(is_over, is_over and not self.is_estimate)

    async def _cut(self, most: Size | None = None, is_over: bool = True) -> Attempt | CannotFit:
        counter, request, thread = await self._counter_for_cut(), self.request, self.thread
        limit, squeezes = self.room.limit, await self.room.squeezes_for_cut(thread)
        self._threads.keep(thread, request.progress, len(self.original.body))
        before = None if self.is_estimate else self._tokens
        return await cut(request, counter, thread, limit, before, most, squeezes, is_over)

    async def _finished(self, attempt: Attempt) -> Attempt:
        """Return the attempt with any limits on its reply added, and every change reported."""
        request, room = self.request, self.room
        may_limit = room.extra.thought or room.cap_beside(request.bounds.most) is not None
        if not (request.mends or may_limit):
            return attempt
        known = None if may_limit or attempt.report else self._about_as_before()
        tokens = known or await self.count(attempt) or self.most_tokens(attempt)
        body, changes = attempt.body, dict(request.mends)
        # The size of a trim may be a little off, but it is within its limit.
        if cap := room.cap_beside(room.limit.tokens if attempt.trim else tokens):
            body, changes["cap"] = with_cap(request.api, body, cap), cap
        if budget := room.thinking_budget(tokens):
            backend = self._visit.server.backend
            if fields := backend.with_thinking_budget(request.api, body, budget):
                body, changes["thinking"] = with_fields(body, fields), budget
        if not changes:
            return attempt
        prompt = attempt.prompt if body is attempt.body else read_prompt(body)
        report = replace(attempt.report or Report(tokens, tokens), **changes)
        return replace(attempt, body=body, prompt=prompt, report=report)

    def _about_as_before(self) -> int | None:
        """Return the original's size in proportion to the last turn's, if they differ little.

        Some agents' every request is mended, and its report is not worth a count on every turn.
        """
        earlier = self.thread.original
        if self._tokens is not None or self._visit.is_trial or not earlier:
            return None
        return earlier.scaled_to(self.request.outline)

    async def _counter_for_cut(self) -> Counter:
        """Return the counter, once it has counted the conversation's pieces.

        Counting loads a stopped model. So if no trim could pass the guard, which refuses without
        loading the model, the pieces are only estimated.
        """
        target, counter = self._visit.model.target, self._counter
        if (
            target
            and not (target.running or counter.has_counted)
            and self._over_guard(self.original)
        ):
            (idle := Counter(self.request, self._visit, self._counts)).give_up()
            limit = Size(UNLIMITED, self.room.limit.guard_bytes)
            if isinstance(await cut(self.request, idle, Thread(), limit), CannotFit):
                counter.give_up()
        await counter.pieces()
        return counter

    async def _reckon(self, attempt: Attempt) -> Size:
        """An attempt's size as a sum of its pieces."""
        if attempt.trim:
            return attempt.trim.size
        document = await self.request.document()
        costs = await costs_of(await self._counter_for_cut(), self.thread)
        return await self.request.compute(lambda: costs.of_conversation(document.conversation))

    async def _learn(self, refused: Attempt, theirs: int) -> None:
        """Correct our figures by the count in a refusal."""
        ours, images = (await self._reckon(refused)).tokens, refused.images
        if refused.trim is None:
            self._note_count(theirs, is_exact=True)
            images = (await self.request.document()).images()
        # A small error in a counted original is not kept: a restarted proxy would cut elsewhere.
        if not self._counter.is_exact or images or refused.trim or theirs > ours * _FAR_OFF:
            self.thread.correct(self._counter.is_exact, ours, theirs, images)

    def _note_count(self, tokens: int, is_exact: bool) -> None:
        self._tokens, self.is_estimate = tokens, not is_exact
        if is_exact:
            self.thread.original = Count(self.request.outline, tokens)

    def _over_guard(self, attempt: Attempt) -> bool:
        allowed = self.room.limit.guard_bytes if self.request.guard else UNLIMITED
        return len(attempt.body) > allowed and self.request.guard_bytes(attempt) > allowed

    def _is_smaller(self, attempt: Attempt, refused: Attempt, size: Size, refusal: Refusal) -> bool:
        """Whether it is smaller, on the meter that refused, than the attempt of that `size`."""
        if refusal.by_guard:
            return self.request.guard_bytes(attempt) < self.request.guard_bytes(refused)
        assert attempt.trim
        differs = bool(attempt.report) and attempt.body != refused.body
        return differs and attempt.trim.size.tokens < size.tokens

    @property
    def _factor(self) -> float:
        """The backend's tokens for each of ours."""
        return self.thread.factors[self._counter.is_exact]

    @property
    def _counter(self) -> Counter:
        if (scope := self._visit.scope) not in self._counters:
            self.request.progress = self._threads.progress_of(self.thread)
            self._counters[scope] = Counter(self.request, self._visit, self._counts)
        return self._counters[scope]
