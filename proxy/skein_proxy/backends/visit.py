"""One request's dealings with its model: the look-ups that it causes, and what it teaches."""

import asyncio
import contextlib
import time
from typing import Any

from skein_proxy.backends.caller import KEY_REFUSED, CallFailed
from skein_proxy.backends.catalog import Catalog
from skein_proxy.backends.client import Credentials, identity
from skein_proxy.backends.protocol import Backend, CannotLoad, Overflow, Refusal, Target, Tokenizer
from skein_proxy.window.limits import Source
from skein_proxy.window.pool import Pool

_PUT_ASIDE_SECONDS = 60  # it may copy gigabytes


class Visit:
    """No method raises for a look-up that fails: the model's limits just stay as they were."""

    def __init__(self, catalog: Catalog, name: str, credentials: Credentials) -> None:
        self.catalog = catalog
        self.model = catalog.model(name)
        self.limits = self.model.limits
        self.credentials = credentials
        self.has_guessed = False  # at a count, in the tokenizer's place
        self.forgets_counts = False  # when it ends
        self._began = time.monotonic()

    @property
    def backend(self) -> Backend:
        return self.catalog.backend

    @property
    def scope(self) -> int:
        """What counts are filed under, so that no client learns from another's.

        It changes if a look-up in mid-request finds another tokenizer.
        """
        return hash((self.model.tokenizer_id, identity(self.credentials)))

    @property
    def pool(self) -> Pool[Any]:
        return self.catalog.pool_of(self.model)

    @property
    def cuts_silently(self) -> bool:
        """Whether the window is known, and the server cannot be trusted to hold a prompt to it."""
        window, overflow = self.limits.window, self.backend.overflow
        if window is None or overflow is Overflow.REFUSES:
            return False
        return overflow is Overflow.CUTS or window.source is not Source.REFUSAL

    def refused_media(self, api: str) -> set[str]:
        """The kinds that the model cannot take. A server that cuts silently drops images so too."""
        is_blind = self.model.vision is False and self.backend.overflow is Overflow.CUTS
        return self.model.refused_media.get(api, set()) | ({"image"} if is_blind else set())

    def set_aside(self, cap: int | None) -> int:
        """The tokens that the server takes out of the window for a reply with this cap."""
        window = self.limits.values[0] or 0
        if cap and cap < window and self.model.counts_cap:
            return cap
        return self.backend.set_aside(window, cap)

    async def begin(self) -> None:
        """Look the model up, if that is due. Follow it with `end`."""
        schedule = self.model.schedule
        failure = self.model.failure
        was_refused = failure and failure.status in KEY_REFUSED
        if was_refused and self.model.failed_for != identity(self.credentials):
            schedule.resume()  # another client's wrong key is no reason to wait
        if schedule.request_began(self._began):
            self.model.may_have_restarted()
        if schedule.due(self._began, woken=False):
            self._look_up()
        await self.hold()

    def end(self) -> None:
        self.model.schedule.request_ended(time.monotonic())
        if self.forgets_counts:
            self.model.forget_counts()

    def look_again(self) -> bool:
        """The model has answered, so it is running. Returns whether that starts a look-up."""
        model = self.model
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

    async def confirm(self, has_counted: bool) -> bool:
        """Whether the backend has vouched for the limits since this request began, asking if not.

        `has_counted` says that the model has just counted a prompt, and so is running.
        """
        model, limits = self.model, self.limits
        if not (model.timed_out and model.schedule.backing_off(time.monotonic())):
            if model.look_up:
                await asyncio.wait([model.look_up])
            if not (limits.window and limits.confirmed_since(self._began)):
                await asyncio.wait([self._look_up(woken=has_counted, has_counted=has_counted)])
        return limits.confirmed_since(self._began)

    def tokenizer(self, seconds: float) -> Tokenizer | None:
        """`seconds` is the time allowed for each of its calls."""
        ask = self.catalog.caller(self.credentials).anew(seconds)
        return self.backend.tokenizer(self.model.target or Target(), self.model.name, ask)

    def saw_refusal(self, refusal: Refusal) -> None:
        self.model.counts_cap |= refusal.counts_cap
        if refusal.max_safe_ctx:
            self.limits.saw_guard_refuse(refusal.max_safe_ctx, time.monotonic())
        if refusal.window:
            self.limits.saw_window(refusal.window, Source.REFUSAL, time.monotonic())
        self.catalog.announce(self.model)

    def saw_guard_accept_more(self) -> None:
        self.limits.saw_guard_accept_more(time.monotonic())
        self.catalog.announce(self.model)

    async def put_caches_aside(self) -> None:
        """If it fails, the server only has more to read."""
        ask = self.catalog.caller(self.credentials).anew(_PUT_ASIDE_SECONDS)
        with contextlib.suppress(CallFailed):
            await self.backend.put_caches_aside(self.model.target or Target(), ask)

    async def shrink(self, setback: CannotLoad) -> bool:
        """Whether the model is now configured at a size that the backend says will load."""
        ask = self.catalog.caller(self.credentials)
        if not await self.backend.shrink(self.model.target or Target(), setback, ask):
            return False
        self.model.schedule.arm()
        await self.refresh()
        return True

    def _look_up(self, woken: bool = False, has_counted: bool = False) -> asyncio.Task[None]:
        ask = self.catalog.caller(self.credentials)
        return self.catalog.look_up(self.model, ask, woken=woken, has_counted=has_counted)
