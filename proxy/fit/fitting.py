"""What to send for one request: the original while it may fit, and a trim once it cannot."""

import time
from functools import cached_property

from proxy.apis.base import ConversationApi, Unreadable
from proxy.apis.prompt import Prompt, guard_count
from proxy.backend import contract
from proxy.backend.client import Backend, Credentials
from proxy.backend.contract import Refusal
from proxy.backend.tokenizer import CountingFailed
from proxy.backend.windows import Model, Windows
from proxy.fit.cutter import Cutter, Send
from proxy.fit.memory import TEMPLATE_ALLOWANCE, Fingerprint
from proxy.fit.sizer import Knowledge, Sizer, correct
from proxy.trim.report import CannotFit, Obstacle
from proxy.trim.size import UNLIMITED, Size

# For each call to the tokenizer: while the prompt may yet fit, and once it is known not to.
HURRIED_SECONDS = 2
PATIENT_SECONDS = 20

_FAR_OVER = 1.25  # times the limit: adding up the pieces is never this far out
_LIKELY_OVER = 8  # bytes for each token allowed
_STEP_DOWN = 0.7  # after a refusal that explains nothing


class Fitter:
    """What the fittings of all requests share."""

    def __init__(self, backend: Backend, windows: Windows) -> None:
        self.backend = backend
        self.windows = windows
        self.knowledge = Knowledge()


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
        self._cutter: Cutter | None = None
        self._print: tuple[int, Fingerprint] | None = None
        self.original = Send(body, prompt)

    @cached_property
    def sizer(self) -> Sizer:
        fitter = self._fitter
        return Sizer(
            self._api, self._body, self._guarded, self._model, fitter.backend, self._credentials, fitter.knowledge
        )

    @property
    def limit(self) -> Size:
        """What a trimmed prompt may take: it passes the guard and leaves the whole reserve."""
        limits = self._model.limits
        return Size(
            limits.window.value - limits.reserve if limits.window else UNLIMITED,
            contract.guard_allows(limits.guard.value) if limits.guard and self._guarded else UNLIMITED,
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
            known = self._model.limits.values
            await self._prepare(give_up=not self.over_guard(self.original))
            if not await self._confirm() or (self._model.limits.values != known and not await self.is_over()):
                return self.original
            send = await self.cut()
        except (CountingFailed, Unreadable):
            return self.original
        return send if isinstance(send, Send) else self.original

    async def after(self, refusal: Refusal, refused: Send, last: bool) -> Send | CannotFit:
        """The next send, trimmed from the original and smaller than the refused one. Raises `Unreadable`."""
        if refused is self.original:
            self._tokens = refusal.prompt_tokens or self._tokens
        await self._prepare()
        await self._confirm()
        self._fitter.windows.refused(self._model, refusal)  # it outranks what the look-up said
        cutter = await self._prepare()
        size = refused.trim.size if refused.trim else await cutter.whole()
        if theirs := refusal.prompt_tokens:
            await self._learn(cutter, refused, size.tokens, theirs)
            size = refused.trim.size if refused.trim else await cutter.whole()
        # Without a tokenizer, the last send cannot afford another near miss.
        send = await self.cut(size * _STEP_DOWN if last and cutter.estimating and theirs else None)
        if isinstance(send, Send) and not _smaller(send, refused, size, refusal):
            send = await self.cut(size * _STEP_DOWN)
            if isinstance(send, CannotFit) or not _smaller(send, refused, size, refusal):
                return CannotFit(Obstacle.REFUSED, size)
        return send

    def answered(self, send: Send, tokens: int | None) -> None:
        """Keep the backend's count, so that the next turn need not be counted."""
        limits = self._model.limits
        if self.over_guard(send):
            limits.saw_guard_accept_more(time.monotonic())
            self._fitter.windows.announce(self._model)
        if tokens and limits.window and send.prompt and len(send.body) * 4 > limits.window.value:
            self._memory.note(
                self._own_print() if send is self.original else self._print_of(send.prompt, send.body), tokens
            )
        if tokens and send.images and send.trim and self._cutter:
            correct(self._cutter.corrections, send.trim.size.tokens, tokens, send.images)

    def over_guard(self, send: Send) -> bool:
        guard = self._model.limits.guard
        if not (guard and self._guarded and send.prompt):
            return False
        allowed = contract.guard_allows(guard.value)
        return len(send.body) > allowed and guard_count(send.prompt) > allowed

    async def is_over(self) -> bool:
        """Settled by the cheapest evidence that will do."""
        if self.over_guard(self.original):
            return True
        allowed = self.allowed_tokens
        if len(self._body) + TEMPLATE_ALLOWANCE <= allowed:
            return False
        fingerprint = self._own_print()
        if (most := self._memory.most_tokens(fingerprint)) <= allowed:
            return False
        anchor = self._memory.anchor(fingerprint)
        if anchor and anchor.tokens > allowed and anchor.grew_into(fingerprint):
            return True
        self.sizer.tokenizer.seconds = HURRIED_SECONDS
        if most > allowed * _LIKELY_OVER:
            cutter = await self._prepare(give_up=True, seconds=HURRIED_SECONDS)
            if not cutter.estimating and (await cutter.whole()).tokens > allowed * _FAR_OVER:
                return True
        document = await self.sizer.document()
        self._tokens = await self.sizer.exact(document.messages, self._memory.corrections(fingerprint, False))
        self._memory.note(fingerprint, self._tokens)
        return self._tokens > allowed

    async def cut(self, most: Size | None = None) -> Send | CannotFit:
        if most and not most.guard_bytes:
            most = Size(most.tokens, UNLIMITED)
        send = await (await self._prepare()).cut(self.limit, self._tokens, most)
        if isinstance(send, Send) and send.report:
            self._memory.note(self._own_print(), send.report.before)
        return send

    async def size(self, count: bool = True) -> Size:
        """The original on both meters. Without `count`, and from then on, the tokenizer is left alone."""
        if not count:
            self._cutter = await self._new_cutter(estimating=True)
        cutter = await self._prepare()
        tokens = self._tokens or int((await cutter.whole()).tokens * cutter.corrections.factor)
        return Size(tokens, guard_count(self._prompt))

    @property
    def estimating(self) -> bool:
        return bool(self._cutter and self._cutter.estimating)

    async def _prepare(self, give_up: bool = False, seconds: float = PATIENT_SECONDS) -> Cutter:
        """Count the pieces. If that fails, estimate them, or with `give_up` do so only where it always fails."""
        if not (self._cutter and self._cutter.estimating):
            self.sizer.tokenizer.seconds = seconds
            try:
                self._cutter = await self._new_cutter(estimating=False)
            except CountingFailed as error:
                if give_up and error.status != 404:
                    raise
                self._cutter = await self._new_cutter(estimating=True)
        return self._cutter

    async def _new_cutter(self, estimating: bool) -> Cutter:
        costs = await (self.sizer.estimated() if estimating else self.sizer.counted())
        corrections = self._memory.corrections(self._own_print(), estimating)
        return Cutter(self.sizer, costs, estimating, corrections, self._memory, self._model.epoch)

    async def _confirm(self) -> bool:
        running = self.sizer.tokenizer.has_answered
        return await self._fitter.windows.confirm(self._model, self._credentials, self._began, running)

    async def _learn(self, cutter: Cutter, refused: Send, ours: int, theirs: int) -> None:
        document = await self.sizer.document()
        images = refused.images if refused.trim else document.images_in(document.messages)
        # A small error in a counted original is not kept: a restarted proxy would cut elsewhere.
        if cutter.estimating or images or refused.trim or theirs > ours * _FAR_OVER:
            correct(cutter.corrections, ours, theirs, images)

    def _own_print(self) -> Fingerprint:
        if self._print is None or self._print[0] != self._model.epoch:
            self._print = self._model.epoch, self._print_of(self._prompt, self._body)
        return self._print[1]

    def _print_of(self, prompt: Prompt, body: bytes) -> Fingerprint:
        return Fingerprint(self._model.epoch, prompt, len(body))


def _smaller(send: Send, refused: Send, refused_size: Size, refusal: Refusal) -> bool:
    """On the meter that refused it."""
    assert send.trim and send.prompt and refused.prompt
    if refusal.by_guard:
        return guard_count(send.prompt) < guard_count(refused.prompt)
    return bool(send.report) and send.body != refused.body and send.trim.size.tokens < refused_size.tokens
