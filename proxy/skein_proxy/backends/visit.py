"""One request's dealings with its model: the look-ups that it causes, and the limits it reveals."""

import asyncio
import contextlib
import copy
import time
from typing import Any

from skein_proxy.apis.base import Json
from skein_proxy.backends import chat_template
from skein_proxy.backends.caller import KEY_REFUSED, CallFailed
from skein_proxy.backends.catalog import Catalog
from skein_proxy.backends.client import Credentials, identity
from skein_proxy.backends.overflow import FORETOLD, Overflow
from skein_proxy.backends.protocol import (
    LOAD_SECONDS,
    Backend,
    CannotLoad,
    ErrorReply,
    Refusal,
    Server,
    Setback,
    Target,
    Tokenizer,
)
from skein_proxy.window.limits import Source
from skein_proxy.window.pool import Pool

_PROBE_SECONDS = 20
_PUT_ASIDE_SECONDS = 60  # it may copy gigabytes


class Visit:
    """One request's view of its model. A look-up that fails leaves the limits as they were.

    Only `wait_for_window` raises for such a failure.
    """

    def __init__(
        self, catalog: Catalog, name: str, credentials: Credentials, options: Json | None = None
    ) -> None:
        self.catalog = catalog
        self.model = catalog.model(name).loaded_with(options or {})
        self.limits = self.model.limits
        self.credentials = credentials
        self.is_trial = False  # nothing will be sent, so later requests get no extra room from it
        self.may_wake = True  # if False, the model is neither loaded nor asked to count
        self._has_loaded = False
        self._began = time.monotonic()

    @property
    def backend(self) -> Backend:
        return self.catalog.backend

    @property
    def scope(self) -> int:
        """The key for this client's cached counts, so that no client learns from another's.

        It changes if a look-up in mid-request finds another tokenizer.
        """
        return hash((self.model.tokenizer_id, identity(self.credentials)))

    @property
    def pool(self) -> Pool[Any]:
        return self.catalog.pool_of(self.model)

    @property
    def server(self) -> Server:
        return self.catalog.server_of(self.model)

    @property
    def overflow(self) -> Overflow:
        overflow = self.server.overflow.at(self.limits.window) if self.may_wake else FORETOLD
        return overflow.enforced() if self.limits.is_lowered else overflow

    @property
    def how_to_enlarge(self) -> str:
        return "Raise max_window" if self.limits.max_window else self.backend.how_to_enlarge

    def refused_media(self, api: str) -> set[str]:
        """Return the kinds of media that the model cannot take on this API.

        A server that cuts silently also drops images silently, so there the model's traits decide.
        """
        is_blind = self.model.traits.vision is False and self.server.overflow.is_silent
        return self.model.refused_media.get(api, set()) | ({"image"} if is_blind else set())

    async def probe_template(self) -> None:
        """Learn which shapes the chat template takes, if that is due.

        It may load the model, which the request is about to do anyway.
        """
        known, target = self.model.shapes, self.model.target
        if known.is_due and self.may_wake:
            is_running = target and target.running
            await known.probe(self.tokenizer(_PROBE_SECONDS if is_running else LOAD_SECONDS))

    def counted_cap(self, cap: int | None) -> int:
        """The tokens that the server takes out of the window for a reply with this cap."""
        default = self.server.backend.default_cap
        return (cap or default or 0) if default or self.model.counts_cap else 0

    def read_setback(self, error: ErrorReply) -> Setback | None:
        return (
            self.backend.read_setback(error)
            or self.server.backend.read_setback(error)
            or chat_template.read_error(error)
        )

    async def begin(self) -> None:
        """Look the model up, if that is due. Follow it with `end`."""
        schedule = self.model.schedule
        failure = self.model.failure
        was_refused = failure and failure.status in KEY_REFUSED
        if was_refused and self.model.failed_for != identity(self.credentials):
            schedule.resume()  # another client's wrong key is no reason to wait
        if schedule.request_began(self._began):
            self.model.may_have_restarted()
            self.limits.end_shortage()
        if schedule.due(self._began, woken=False):
            self._look_up()
        await self.hold()

    def end(self) -> None:
        self.model.schedule.request_ended(time.monotonic())

    def look_again(self) -> bool:
        """Start the look-up that follows the model's answer, if due. Return True if it started."""
        model = self.model
        model.has_answered = True
        if model.failure and not model.timed_out and model.target is None:
            model.schedule.resume()  # the backend was down or loading, and now is not
        if model.look_up or not model.schedule.due(time.monotonic(), woken=True):
            return False
        self._look_up(woken=True)
        return True

    async def hold(self) -> None:
        """Wait a little for the look-up under way. After that it goes on in the background."""
        if self.model.look_up and self.model.hold_until > time.monotonic():
            await asyncio.wait(
                [self.model.look_up], timeout=self.model.hold_until - time.monotonic()
            )

    async def refresh(self, woken: bool = False) -> None:
        await asyncio.wait([self._look_up(woken)])

    async def wait_for_window(self) -> None:
        """Load the model and read its window, if the server might otherwise cut the prompt.

        Raises `CallFailed` if the server is known to cut silently, and the window could not be
        read.
        """
        model = self.model
        if not self.catalog.is_identified:
            was_down = model.failure and not (model.failure.status or model.timed_out)
            if was_down or (model.look_up and not model.timed_out):
                await self.refresh()
        if not self.overflow.needs_window:
            return
        if model.look_up or model.target is None or (model.failure and self.overflow.is_silent):
            await self.refresh()
        is_running = model.target and model.target.running
        is_settled = is_running and not model.schedule.due(time.monotonic(), woken=True)
        failure = model.failure or (None if is_settled else await self._load())
        # A wrong key or model name fails the request itself too, in the server's own words.
        is_ours_to_tell = failure and failure.status not in (400, *KEY_REFUSED, 404)
        if failure and is_ours_to_tell and self.overflow.is_silent and not self.limits.window:
            raise CallFailed(str(failure), failure.status, failure.timed_out, failure.said)

    async def foresee_window(self) -> None:
        """Give this request alone the window that it would probably load its model with."""
        target, window = self.model.target, None
        if target and target.id and not self.limits.window:
            with contextlib.suppress(CallFailed):
                ask = self.catalog.caller(self.credentials)
                window = await self.backend.foresee_window(target, ask)
        if window:
            self.limits = copy.copy(self.limits)
            self.limits.saw_window(window, Source.CONFIGURED, time.monotonic())

    async def confirm(self, has_counted: bool) -> bool:
        """Return True if the backend has confirmed the limits since this request began.

        If it has not yet done so, look them up first.

        `has_counted` says that the model has just counted a prompt, and so is running.
        """
        model, limits = self.model, self.limits
        if model.target and model.target.may_be_anothers and self.may_wake:
            await self._load()
        if not (model.timed_out and model.schedule.backing_off(time.monotonic())):
            if model.look_up:
                await asyncio.wait([model.look_up])
            if not (limits.window and limits.confirmed_since(self._began)):
                await asyncio.wait([self._look_up(woken=has_counted, has_counted=has_counted)])
        return limits.confirmed_since(self._began)

    def tokenizer(self, seconds: float) -> Tokenizer:
        """Return the tokenizer for this request. `seconds` is the timeout for each of its calls."""
        server = self.server
        if not self.may_wake:
            return server.backend.estimate
        ask = self.catalog.caller(self.credentials).anew(seconds).under(server.root)
        return server.backend.tokenizer(server.target, self.model.name, ask)

    def saw_refusal(self, refusal: Refusal) -> None:
        self.model.counts_cap |= refusal.counts_cap
        if refusal.max_safe_ctx:
            self.limits.saw_guard_refuse(refusal.max_safe_ctx, time.monotonic())
        if refusal.window:
            self.limits.saw_window(refusal.window, Source.REFUSAL, time.monotonic())
        self.catalog.announce(self.model)

    def saw_shortage(self, refused: int, fixed: int) -> None:
        self.limits.saw_shortage(refused, fixed, time.monotonic())
        self.catalog.observer.ran_short(self.model)

    def end_shortage(self) -> None:
        """Let the server judge again. A trial leaves the limits of real requests as they are."""
        self.limits = copy.copy(self.limits) if self.is_trial else self.limits
        self.limits.end_shortage()

    def saw_answer(self, tokens: int) -> None:
        self.limits.saw_answer(tokens, time.monotonic())

    def saw_guard_accept_more(self) -> None:
        self.limits.saw_guard_accept_more(time.monotonic())
        self.catalog.announce(self.model)

    async def put_caches_aside(self) -> None:
        """Have the server save its idle prompt caches. A failure costs only prefill time."""
        server, ask = self.server, self.catalog.caller(self.credentials).anew(_PUT_ASIDE_SECONDS)
        with contextlib.suppress(CallFailed):
            await server.backend.put_caches_aside(server.target, ask.under(server.root))

    async def shrink(self, setback: CannotLoad) -> bool:
        """Configure the model at a size that the backend says will load. Return True if done."""
        ask = self.catalog.caller(self.credentials)
        if not await self.backend.shrink(self.model.target or Target(), setback, ask):
            return False
        self.model.schedule.arm()
        await self.refresh()
        return True

    async def _load(self) -> CallFailed | None:
        """Load the model as this request will, and look it up. Returns what went wrong."""
        model, target = self.model, self.model.target
        if self._has_loaded or not (target and self.backend.loads_on_demand):
            return None
        self._has_loaded = True
        for linger in (False, True):
            try:
                await self.backend.load(
                    target, model.name, self.catalog.caller(self.credentials), linger
                )
            except CallFailed as failure:
                return failure
            if model.look_up:  # it began before the model had loaded
                await asyncio.wait([model.look_up])
            await self.refresh(woken=True)
            if model.failure or (model.target and model.target.running):
                return model.failure
        return CallFailed("the model is not listed as loaded") if target.id else None

    def _look_up(self, woken: bool = False, has_counted: bool = False) -> asyncio.Task[None]:
        ask = self.catalog.caller(self.credentials)
        return self.catalog.look_up(self.model, ask, woken=woken, has_counted=has_counted)
