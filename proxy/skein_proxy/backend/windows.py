"""The window cache: each model's limits, looked up on a schedule and corrected by refusals."""

import asyncio
import itertools
import time
from collections.abc import Awaitable, Callable, Coroutine
from dataclasses import replace
from typing import Any, Protocol

from cachetools import LRUCache

from skein_proxy.backend import contract
from skein_proxy.backend.client import Backend, Credentials
from skein_proxy.backend.contract import Product, Refusal
from skein_proxy.backend.lookups import LookUp, LookUpFailed, Target
from skein_proxy.backend.reports import FitList, ModelList
from skein_proxy.settings import Settings
from skein_proxy.window.limits import Limits, Source
from skein_proxy.window.schedule import Schedule

# The longest that a look-up holds up a request, and a reply.
HOLD_REQUEST_SECONDS = 1.0
HOLD_REPLY_SECONDS = 0.3
# Names come from clients.
MOST_MODELS = 256
LONGEST_NAME = 512

_epochs = itertools.count()


class Model:
    """All that is known under one model name."""

    def __init__(self, name: str, settings: Settings) -> None:
        self.name = name
        self.limits = Limits(settings.max_reserve)
        self.schedule = Schedule(settings.idle_seconds)
        self.target: Target | None = None
        self.failure: LookUpFailed | None = None
        self.look_up: asyncio.Task[None] | None = None
        self.hold_until = 0.0
        self.announced = self.limits.values
        # Token counts are filed under this. It changes when another tokenizer may be behind the name.
        self.epoch = next(_epochs)

    @property
    def id(self) -> str | None:
        return self.target.id if self.target else None


class Observer(Protocol):
    def looked_up(self, model: Model, failure: LookUpFailed | None) -> None: ...
    def limits_changed(self, model: Model, before: tuple[int | None, int | None]) -> None: ...


class Windows:
    def __init__(self, backend: Backend, settings: Settings, observer: Observer) -> None:
        self._backend = backend
        self._settings = settings
        self._observer = observer
        self._models: LRUCache[str, Model] = LRUCache(MOST_MODELS)
        self.only: Model | None = None  # a single-model server answers to any name
        self._tasks: set[asyncio.Task[Any]] = set()
        self.product: Product | None = None
        self.on_lost: Callable[[], None] = lambda: None  # called when every epoch has ended

    async def close(self) -> None:
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)

    def known(self) -> list[Model]:
        models = [self.only] if self.only else list(self._models.values())
        return [model for model in models if model.id or model.limits.ceiling]

    def model(self, name: str) -> Model:
        model = self.only or self._models.get(name := name[:LONGEST_NAME])
        if model is None:
            model = self._models[name] = Model(name, self._settings)
        return model

    async def before_send(self, model: Model, credentials: Credentials) -> None:
        if model.schedule.due(time.monotonic(), woken=False):
            self._look_up(model, credentials, woken=False)
        if model.look_up:
            await self.hold(model)

    def woken(self, model: Model, credentials: Credentials) -> bool:
        """The model has answered, so it is running. Returns whether that starts a look-up."""
        if model.failure and not model.failure.timed_out and model.target is None:
            model.schedule.resume()  # the backend was down or loading, and now is not
        if model.look_up or not model.schedule.due(time.monotonic(), woken=True):
            return False
        self._look_up(model, credentials, woken=True)
        return True

    async def hold(self, model: Model) -> None:
        """Wait a little for the look-up in progress. It goes on behind the request's back after that."""
        if model.look_up and (seconds := model.hold_until - time.monotonic()) > 0:
            await asyncio.wait([model.look_up], timeout=seconds)

    async def confirm(
        self, model: Model, credentials: Credentials, since: float, running: bool
    ) -> bool:
        """Whether the limits are fresh enough to cut on. `running`: it has just counted a prompt."""
        hanging = (
            model.failure
            and model.failure.timed_out
            and model.schedule.backing_off(time.monotonic())
        )
        if not hanging:
            if model.look_up:
                await asyncio.wait([model.look_up])
            if (
                not (model.limits.window and model.limits.confirmed_since(since))
                and not model.look_up
            ):
                self._look_up(model, credentials, woken=running, running=running)
            if model.look_up:
                await asyncio.wait([model.look_up])
        return model.limits.confirmed_since(since)

    def lost_backend(self) -> None:
        for model in [self.only] if self.only else list(self._models.values()):
            model.schedule.arm()
            model.epoch = next(_epochs)
        self.on_lost()

    def refused(self, model: Model, refusal: Refusal) -> None:
        if refusal.max_safe_ctx:
            model.limits.saw_guard_refuse(refusal.max_safe_ctx, time.monotonic())
        if refusal.window:
            model.limits.saw_window(refusal.window, Source.REFUSAL, time.monotonic())
        self.announce(model)

    def announce(self, model: Model) -> None:
        before, model.announced = model.announced, model.limits.values
        if before != model.announced:
            if before[0] and before[0] != model.announced[0]:
                model.epoch = next(_epochs)
            self._observer.limits_changed(model, before)

    async def refresh(self, model: Model, credentials: Credentials) -> None:
        await asyncio.wait([self._look_up(model, credentials, woken=False)])

    async def survey(
        self, listing: ModelList, credentials: Credentials, seconds: float | None
    ) -> dict[str, Model]:
        """Look up every listed model, waiting `seconds` at most. Returns them by id."""
        self._saw_product(listing.product, None)
        fits = None
        if listing.product is Product.SKEIN:
            fits = self._start(self.ask(credentials).get(contract.FIT, FitList))
        models = {listed.id: self.model(listed.id) for listed in listing.data}
        if look_ups := [
            self._look_up(each, credentials, False, listing=listing, fits=fits)
            for each in models.values()
        ]:
            await asyncio.wait(look_ups, timeout=seconds)
        return models

    def ask(self, credentials: Credentials) -> LookUp:
        return LookUp(self._backend, credentials, self._settings.lookup_seconds)

    def _look_up(
        self,
        model: Model,
        credentials: Credentials,
        woken: bool,
        running: bool = False,
        listing: ModelList | None = None,
        fits: Awaitable[FitList | None] | None = None,
    ) -> asyncio.Task[None]:
        """Concurrent requests share one look-up."""

        async def ask() -> None:
            look_up, target = self.ask(credentials), model.target
            if running and target and target.id and target.product in contract.FRONT_ENDS:
                model.target = replace(target, running=True)
                await look_up.running_model(target, model.limits)
            else:
                models = listing or await look_up.model_list()
                await look_up.model(
                    model.name, model.limits, lambda it: self._found(model, it), models, fits
                )

        if model.look_up is None:
            model.look_up = self._start(self._run(model, ask, woken))
            if not (model.failure and model.failure.timed_out):
                model.hold_until = time.monotonic() + (
                    HOLD_REPLY_SECONDS if woken else HOLD_REQUEST_SECONDS
                )
        return model.look_up

    async def _run(self, model: Model, ask: Callable[[], Awaitable[None]], woken: bool) -> None:
        try:
            await ask()
        except LookUpFailed as failure:
            # Without its traceback, whose frames hold the request's credentials.
            model.failure = LookUpFailed(str(failure), failure.timed_out)
            model.schedule.failed(time.monotonic())
        else:
            model.failure = None
            model.schedule.answered(woken)
        finally:
            model.look_up = None
        self._observer.looked_up(model, model.failure)
        self.announce(model)

    def _found(self, model: Model, target: Target) -> None:
        old, model.target = model.target, target
        if (
            old
            and old.id
            and (old.id != target.id or (old.running and old.file_size != target.file_size))
        ):
            model.epoch = next(_epochs)
        self._saw_product(target.product, model)
        if target.product is Product.SERVER and target.id:
            self.only = self.only or model
            model.name = target.id

    def _saw_product(self, product: Product, asking: Model | None) -> None:
        """Another kind of server at the same address makes every other model's figures void."""
        if self.product not in (None, product):
            self.only = None
            self._models.clear()
            if asking:
                self._models[asking.name] = asking
        self.product = product

    def _start(self, work: Coroutine[Any, Any, Any]) -> asyncio.Task[Any]:
        task = asyncio.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(self._finished)
        return task

    def _finished(self, task: asyncio.Task[Any]) -> None:
        self._tasks.discard(task)
        if (
            not task.cancelled()
            and (error := task.exception())
            and not isinstance(error, LookUpFailed)
        ):
            raise error
