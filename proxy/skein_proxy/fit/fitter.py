"""What to send for one request: the original while it may fit, and a trim once it cannot."""

from skein_proxy.apis.base import Unreadable
from skein_proxy.backends.caller import KEY_REFUSED, CallFailed
from skein_proxy.backends.protocol import Overflow, Refusal
from skein_proxy.backends.visit import Visit
from skein_proxy.fit import silent
from skein_proxy.fit.counter import Counter, Counts, EstimatingCounter, ExactCounter
from skein_proxy.fit.cut import cut, sum_of_pieces
from skein_proxy.fit.extremes import at_most
from skein_proxy.fit.judge import Bounds, Count, Outline, Verdict, judge
from skein_proxy.fit.request import Attempt, Request
from skein_proxy.fit.room import Room
from skein_proxy.fit.thread import Thread, Threads
from skein_proxy.trim.report import CannotFit, Obstacle
from skein_proxy.trim.size import UNLIMITED, Size

# For each call to the tokenizer: when we can do without its answer, and when we hardly can.
HURRIED_SECONDS = 2
PATIENT_SECONDS = 20

_FAR_OFF = 1.25  # the backend's count over ours, beyond what a template explains
_WORTH_A_RETRY = 1 / 32  # of the window, in room gained for a reply that was cut off
_STEP_DOWN = 0.7  # after a refusal that explains nothing


class Fitter:
    def __init__(self, request: Request, visit: Visit, threads: Threads, counts: Counts) -> None:
        self.request = request
        self.original = request.original
        self.room = Room(request, visit, threads)
        self._visit = visit
        self._threads = threads
        self._counts = counts
        self._tokens: int | None = None  # the original's, by the backend's count
        self._counters: dict[int, Counter] = {}  # by scope
        self.estimating = False  # once set, the tokenizer is left alone

    @property
    def bounds(self) -> Bounds:
        """On the original, by the conversation's last count."""
        return Bounds.by_bytes(self.original.body).narrowed(
            self.request.outline, self._thread.original
        )

    async def prepare(self) -> Attempt | CannotFit:
        """The first attempt. A prompt in doubt, or one that no trim helps, goes as it is.

        That leaves the last word to the server, unless it would cut silently.
        """
        if self._visit.cuts_silently:
            return await self._prepare_unaided()
        limits = self._visit.limits
        try:
            if not await self.needs_cut():
                return self.original
            known, over_guard = limits.values, self._over_guard(self.original)
            # Counting comes first, since it wakes the model for the look-up.
            counter = await self._choose_counter(must_cut=over_guard)
            if not await self._visit.confirm(counter.has_counted):
                return self.original
            if limits.values != known and not await self.needs_cut():
                return self.original
            attempt = await self.cut()
        except (CallFailed, Unreadable):
            return self.original
        # Writing escaped text as UTF-8 may pass the guard with nothing removed.
        if isinstance(attempt, Attempt) and (attempt.report or over_guard):
            return attempt
        return self.original

    async def _prepare_unaided(self) -> Attempt | CannotFit:
        """Our own count decides, against the last known window if no fresher one can be had."""
        visit = self._visit
        try:
            if not await self.needs_cut():
                return self.original
            await visit.confirm(has_counted=False)
            outcome = await self.cut() if await self.needs_cut() else self.original
        except Unreadable:
            self._tokens = at_most(self.original.body.decode(errors="replace"))
            if self._tokens <= self.room.for_prompt or visit.backend.overflow is not Overflow.CUTS:
                return self.original
            outcome = CannotFit(Obstacle.PINNED, Size(self._tokens))
        if isinstance(outcome, Attempt):
            return outcome if outcome.report else self.original
        key_refused = visit.model.failure and visit.model.failure.status in KEY_REFUSED
        return self.original if key_refused else outcome

    async def after_refusal(
        self, refusal: Refusal, refused: Attempt, is_last: bool
    ) -> Attempt | CannotFit:
        """The next attempt, trimmed from the original and smaller than the refused one."""
        counter = await self._choose_counter()
        await self._visit.confirm(counter.has_counted)
        self._visit.saw_refusal(refusal)  # it outranks what the look-up said
        if refusal.prompt_tokens:
            await self._learn(refused, refusal.prompt_tokens)
        size = await self._reckon(refused)
        smaller = Size(
            int(size.tokens * _STEP_DOWN), int(size.guard_bytes * _STEP_DOWN) or UNLIMITED
        )
        # Without a tokenizer, the last attempt cannot afford another near miss.
        cautious = is_last and self.estimating and refusal.prompt_tokens
        for most in [smaller] if cautious else [None, smaller]:
            try:
                attempt = await self.cut(most)
            except Unreadable:  # nested so deep that it could be read, but not written
                break
            if isinstance(attempt, CannotFit):
                if most is None or cautious:
                    return attempt
            elif self._is_smaller(attempt, refused, size, refusal):
                return attempt
        return CannotFit(Obstacle.REFUSED, size)

    async def after_cut_reply(self, cut_off: Attempt, tokens: int) -> Attempt | None:
        """An attempt that leaves more room than this one of so many tokens did, if any does."""
        self.answered(cut_off, tokens, needed_more_room=True)
        attempt = await self.prepare()
        if isinstance(attempt, CannotFit):
            return None
        gain = tokens - self.most_tokens(attempt)
        window = self._visit.limits.window
        return attempt if window and gain >= window.value * _WORTH_A_RETRY else None

    def accepted(self, attempt: Attempt) -> None:
        """There will be no more attempts. A reply may take minutes, so drop the parsed body."""
        if self._over_guard(attempt):
            self._visit.saw_guard_accept_more()
        self.request.release_document()
        self._counters.clear()

    def answered(self, attempt: Attempt, tokens: int | None, needed_more_room: bool) -> None:
        """Keep the backend's count of an attempt, so that the next turn need not be counted."""
        window = self._visit.limits.window
        self.room.owe(needed_more_room)
        if not (tokens and window and len(attempt.body) * 4 > window.value):
            return  # a small prompt's next turn is settled by its bytes
        if attempt.trim is None:
            self._thread.original = Count(self.request.outline, tokens)
            return
        self._thread.trimmed = Count(Outline.of(attempt.prompt), tokens)
        # Its images, or text that we had to estimate, cost more than we allowed for.
        if (attempt.images or self._visit.has_guessed) and tokens > self.room.limit.tokens:
            self._thread.correct(
                not self.estimating, attempt.trim.size.tokens, tokens, attempt.images
            )

    async def needs_cut(self) -> bool:
        """Settled by the cheapest evidence that will do. Raises `CallFailed` and `Unreadable`."""
        if self._over_guard(self.original) or self.room.was_squeezed:
            return True
        allowed, bounds = self.room.for_prompt, Bounds.by_bytes(self.original.body)
        if judge(bounds, allowed) is Verdict.FITS:
            return False
        if self.estimating:
            return (await self.size()).tokens > allowed
        verdict = judge(self.bounds, allowed)
        if verdict is not Verdict.COUNT_IT:
            return verdict is Verdict.OVER
        return await self.count_original() > allowed

    def most_tokens(self, attempt: Attempt) -> int:
        """The size of an attempt, or an upper bound where it has not been counted."""
        return attempt.report.after if attempt.report else self.bounds.most

    async def count(self, attempt: Attempt) -> int | None:
        """The size of an attempt, counted if it can be. None if it is sure to be refused."""
        try:
            tokens = attempt.report.after if attempt.report else await self.count_original()
        except CallFailed as failure:
            return None if failure.status in KEY_REFUSED else self.most_tokens(attempt)
        except Unreadable:
            return self.most_tokens(attempt)
        window = self._visit.limits.window
        return None if window and tokens >= window.value else tokens

    async def cut(self, most: Size | None = None) -> Attempt | CannotFit:
        counter, request = await self._choose_counter(), self.request
        limit, squeezes = self.room.limit, self.room.squeezes_for_cut()
        self._threads.keep(self._thread, request.progress, len(self.original.body))
        return await cut(request, counter, self._thread, limit, self._tokens, most, squeezes)

    async def size(self) -> Size:
        """The original on both meters."""
        tokens = self._tokens
        if tokens is None:
            ours = (await self._reckon(self.original)).tokens
            tokens = int(ours * self._thread.factors[not self.estimating])
        return Size(tokens, self.request.guard_bytes(self.original))

    async def _choose_counter(self, must_cut: bool = True) -> Counter:
        """The exact counter if it can count the pieces, and from then on the estimating one.

        Unless we `must_cut`, a tokenizer that is there but fails raises `CallFailed`.
        """
        try:
            if self.estimating or not await self._would_load_in_vain():
                await self._counter.costs()
                self.estimating = not self._counter.is_exact
                return self._counter
        except CallFailed as failure:
            if not must_cut and failure.status != 404:
                raise
        self.estimating = True
        self._counters.clear()
        return self._counter

    async def _would_load_in_vain(self) -> bool:
        """Counting loads a stopped model, which the guard would not do for a hopeless prompt."""
        target = self._visit.model.target
        stopped = target and not target.running and not self._counter.has_counted
        if not (stopped and self._over_guard(self.original)):
            return False
        limit = Size(UNLIMITED, self.room.limit.guard_bytes)
        outcome = await cut(self.request, EstimatingCounter(self.request), Thread(), limit)
        return isinstance(outcome, CannotFit)

    async def _reckon(self, attempt: Attempt) -> Size:
        """An attempt's size as a sum of its pieces."""
        if attempt.trim:
            return attempt.trim.size
        return await sum_of_pieces(self.request, await self._choose_counter(), self._thread)

    async def _learn(self, refused: Attempt, theirs: int) -> None:
        """Correct our figures by the count in a refusal."""
        ours, images = (await self._reckon(refused)).tokens, refused.images
        if refused.trim is None:
            self._note_count(theirs)
            document = await self.request.document()
            images = document.images()
        # A small error in a counted original is not kept: a restarted proxy would cut elsewhere.
        if self.estimating or images or refused.trim or theirs > ours * _FAR_OFF:
            self._thread.correct(not self.estimating, ours, theirs, images)

    async def count_original(self) -> int:
        if self._tokens is not None:
            return self._tokens
        counter, document = self._counter, await self.request.document()
        tokens = await counter.count_prompt(document, document.messages, hurried=True)
        return self._note_count(tokens + document.images() * self._thread.image_tokens)

    def _note_count(self, tokens: int) -> int:
        self._tokens = tokens
        self._thread.original = Count(self.request.outline, tokens)
        return tokens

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
    def _thread(self) -> Thread:
        return self._threads.of(self._visit, self.request.outline)

    @property
    def _counter(self) -> Counter:
        scope = self._visit.scope
        if scope not in self._counters:
            self.request.progress = self._threads.progress_of(self._thread)
            hurried, patient = map(self._visit.tokenizer, (HURRIED_SECONDS, PATIENT_SECONDS))
            if self._visit.cuts_silently:
                hurried = patient = silent.SafeTokenizer(patient, self._visit)
            if hurried and patient and not self.estimating:
                counter: Counter = ExactCounter(self.request, hurried, patient, self._counts, scope)
            else:
                counter = EstimatingCounter(self.request)
            self._counters[scope] = counter
        return self._counters[scope]
