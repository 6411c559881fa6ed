"""What to send for one request: the original while it may fit, and a trim once it cannot."""

import time

from skein_proxy.apis.base import ConversationApi, Unreadable
from skein_proxy.apis.prompt import Prompt, guard_count
from skein_proxy.backend import contract
from skein_proxy.backend.client import Backend, Credentials
from skein_proxy.backend.contract import Refusal
from skein_proxy.backend.tokenizer import CountingFailed
from skein_proxy.backend.windows import Model, Windows
from skein_proxy.fit.cutter import Cutter, Send
from skein_proxy.fit.memory import TEMPLATE_ALLOWANCE, Fingerprint
from skein_proxy.fit.sizer import HURRIED_SECONDS, PATIENT_SECONDS, Knowledge, Sizer, correct
from skein_proxy.trim.report import CannotFit, Obstacle
from skein_proxy.trim.size import UNLIMITED, Size

# How far over the limit the sum of a prompt's pieces must be to spare us an exact count: in general, and
# when the turn before it was over already.
_FAR_OVER = 1.25
_STILL_OVER = 1.02
_LIKELY_OVER = 8  # bytes for each token allowed
_STEP_DOWN = 0.7  # after a refusal that explains nothing


class Fitter:
    """What the fittings of all requests share."""

    def __init__(self, backend: Backend, windows: Windows) -> None:
        self.backend = backend
        self.windows = windows
        self.knowledge = Knowledge()
        windows.on_lost = self.knowledge.forget


class Fitting:
    def __init__(
        self,
        fitter: Fitter,
        api: ConversationApi,
        body: bytes,
        prompt: Prompt,
        model: Model,
        credentials: Credentials,
        guarded: bool,
    ) -> None:
        self._fitter = fitter
        self._memory = fitter.knowledge.memory
        self._api = api
        self._body = body
        self._prompt = prompt
        self._model = model
        self._credentials = credentials
        self._guarded = guarded
        self._began = time.monotonic()
        self._tokens: int | None = None  # the original's, by the backend's count
        self._sizer: Sizer | None = None
        self._print: tuple[int, Fingerprint] | None = None
        self.original = Send(body, prompt)
        self.estimating = False  # once set, the tokenizer is left alone

    @property
    def sizer(self) -> Sizer:
        if self._sizer is None:
            backend, knowledge = self._fitter.backend, self._fitter.knowledge
            self._sizer = Sizer(
                self._api,
                self._body,
                self._guarded,
                self._model,
                backend,
                self._credentials,
                knowledge,
            )
        return self._sizer

    @property
    def limit(self) -> Size:
        """What a trimmed prompt may take: it passes the guard and leaves the whole reserve."""
        limits = self._model.limits
        return Size(
            limits.window.value - limits.reserve if limits.window else UNLIMITED,
            contract.guard_allows(limits.guard.value)
            if limits.guard and self._guarded
            else UNLIMITED,
        )

    @property
    def allowed_tokens(self) -> int:
        """What an untouched prompt may take: the client's own cap may ask for less than the reserve."""
        limits, cap = self._model.limits, self._prompt.output_cap
        if limits.window is None:
            return UNLIMITED
        return limits.window.value - max(min(limits.reserve, cap or limits.reserve), 1)

    async def first(self) -> Send:
        """Whatever is in doubt is left to the backend, and so is a prompt that no trim would help."""
        try:
            if not await self.is_over():
                return self.original
            known, over_guard = self._model.limits.values, self.over_guard(self.original)
            await self._cutter(
                give_up=not over_guard
            )  # first, since it wakes the model for the look-up
            if not await self._confirm() or (
                self._model.limits.values != known and not await self.is_over()
            ):
                return self.original
            send = await self.cut()
        except (CountingFailed, Unreadable):
            return self.original
        # Writing escaped text as UTF-8 may pass the guard with nothing removed.
        return send if isinstance(send, Send) and (send.report or over_guard) else self.original

    async def after(self, refusal: Refusal, refused: Send, last: bool) -> Send | CannotFit:
        """The next send, trimmed from the original and smaller than the refused one."""
        if refused is self.original:
            self._tokens = refusal.prompt_tokens or self._tokens
        await self._cutter()
        await self._confirm()
        self._fitter.windows.refused(self._model, refusal)  # it outranks what the look-up said
        cutter = await self._cutter()
        size = refused.trim.size if refused.trim else await cutter.whole()
        if theirs := refusal.prompt_tokens:
            await self._learn(cutter, refused, size.tokens, theirs)
            size = refused.trim.size if refused.trim else await cutter.whole()
        try:
            # Without a tokenizer, the last send cannot afford another near miss.
            send = await self.cut(
                size * _STEP_DOWN if last and self.estimating and theirs else None
            )
            if isinstance(send, CannotFit) or _smaller(send, refused, size, refusal):
                return send
            send = await self.cut(size * _STEP_DOWN)
        except Unreadable:  # nested so deep that it could be read, but not written
            return CannotFit(Obstacle.REFUSED, size)
        smaller = isinstance(send, Send) and _smaller(send, refused, size, refusal)
        return send if smaller else CannotFit(Obstacle.REFUSED, size)

    def settle(self) -> None:
        """There will be no more sends. A reply may take minutes, so let go of the parsed body."""
        self._sizer = None

    def answered(self, send: Send, tokens: int | None) -> None:
        """Keep the backend's count, so that the next turn need not be counted."""
        limits = self._model.limits
        if self.over_guard(send):
            limits.saw_guard_accept_more(time.monotonic())
            self._fitter.windows.announce(self._model)
        if not (tokens and limits.window and send.prompt):
            return
        if len(send.body) * 4 > limits.window.value:
            self._memory.note(self._print_of(send), tokens)
        if (
            send.images and send.trim and tokens > self.limit.tokens
        ):  # they cost more than we allowed for
            corrections = self._memory.corrections(self._print_of(self.original), self.estimating)
            correct(corrections, send.trim.size.tokens, tokens, send.images)

    def over_guard(self, send: Send) -> bool:
        guard = self._model.limits.guard
        if not (guard and self._guarded and send.prompt):
            return False
        allowed = contract.guard_allows(guard.value)
        return len(send.body) > allowed and guard_count(send.prompt) > allowed

    async def is_readable(self) -> bool:
        try:
            await self.sizer.document()
        except Unreadable:
            return False
        return True

    async def is_over(self) -> bool:
        """Settled by the cheapest evidence that will do. Raises `CountingFailed` and `Unreadable`."""
        if self.over_guard(self.original):
            return True
        allowed = self.allowed_tokens
        if len(self._body) + TEMPLATE_ALLOWANCE <= allowed:
            return False
        if self.estimating:
            return (await self.size()).tokens > allowed
        fingerprint = self._print_of(self.original)
        if (most := self._memory.most_tokens(fingerprint)) <= allowed:
            return False
        anchor = self._memory.anchor(fingerprint)
        was_over = anchor and anchor.tokens > allowed and anchor.grew_into(fingerprint)
        if was_over or most > allowed * _LIKELY_OVER:
            await self._cutter(give_up=True, seconds=HURRIED_SECONDS)
            if self.estimating and not was_over:
                return False  # a guess that no refusal has corrected
            if (await self.size()).tokens > allowed * (_STILL_OVER if was_over else _FAR_OVER):
                return True
        document, corrections = (
            await self.sizer.document(),
            self._memory.corrections(fingerprint, False),
        )
        self._tokens = await self.sizer.exact(document.messages, corrections, HURRIED_SECONDS)
        self._memory.note(fingerprint, self._tokens)
        return self._tokens > allowed

    async def cut(self, most: Size | None = None) -> Send | CannotFit:
        if most and not most.guard_bytes:
            most = Size(most.tokens, UNLIMITED)
        send = await (await self._cutter()).cut(self.limit, self._tokens, most)
        if isinstance(send, Send) and send.report:
            self._memory.note(self._print_of(self.original), send.report.before)
        return send

    async def size(self) -> Size:
        """The original on both meters."""
        cutter = await self._cutter()
        tokens = self._tokens or int((await cutter.whole()).tokens * cutter.corrections.factor)
        return Size(tokens, guard_count(self._prompt) if self._guarded else 0)

    async def _cutter(self, give_up: bool = False, seconds: float = PATIENT_SECONDS) -> Cutter:
        """Count the pieces. If that fails, estimate them, or with `give_up` do so only where it always fails."""
        costs = None
        if not (self.estimating or await self._would_load_in_vain()):
            try:
                costs = await self.sizer.counted(seconds)
            except CountingFailed as error:
                if give_up and error.status != 404:
                    raise
        self.estimating = costs is None
        costs = costs or await self.sizer.estimated()
        corrections = self._memory.corrections(self._print_of(self.original), self.estimating)
        return Cutter(
            self.sizer, costs, self.estimating, corrections, self._memory, self._model.epoch
        )

    async def _would_load_in_vain(self) -> bool:
        """Counting loads a stopped model, which the guard would not do for a prompt that can never pass it."""
        stopped = (
            self._model.target and not self._model.target.running and not self.sizer.has_counted
        )
        return bool(
            stopped
            and self.over_guard(self.original)
            and await self.sizer.never_passes(self.limit.guard_bytes)
        )

    async def _confirm(self) -> bool:
        return await self._fitter.windows.confirm(
            self._model, self._credentials, self._began, self.sizer.has_counted
        )

    async def _learn(self, cutter: Cutter, refused: Send, ours: int, theirs: int) -> None:
        document = await self.sizer.document()
        images = refused.images if refused.trim else document.images_in(document.messages)
        # A small error in a counted original is not kept: a restarted proxy would cut elsewhere.
        if self.estimating or images or refused.trim or theirs > ours * _FAR_OVER:
            correct(cutter.corrections, ours, theirs, images)

    def _print_of(self, send: Send) -> Fingerprint:
        assert send.prompt
        epoch = self._model.epoch
        if send is not self.original:
            return Fingerprint(epoch, send.prompt, len(send.body))
        if self._print is None or self._print[0] != epoch:
            self._print = epoch, Fingerprint(epoch, send.prompt, len(send.body))
        return self._print[1]


def _smaller(send: Send, refused: Send, refused_size: Size, refusal: Refusal) -> bool:
    """On the meter that refused it."""
    assert send.trim and send.prompt and refused.prompt
    if refusal.by_guard:
        return guard_count(send.prompt) < guard_count(refused.prompt)
    return (
        bool(send.report)
        and send.body != refused.body
        and send.trim.size.tokens < refused_size.tokens
    )
