"""The catalog: which server is there, and what is known of each of its models."""

import asyncio
import contextlib
import secrets
import time
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal, Protocol

from cachetools import LRUCache

from skein_proxy.backends import KINDS
from skein_proxy.backends.caller import Caller, CallFailed
from skein_proxy.backends.client import BackendClient, Credentials, identity
from skein_proxy.backends.listing import Listed, Listing
from skein_proxy.backends.protocol import Backend, Target
from skein_proxy.window.limits import Limits, Source
from skein_proxy.window.pool import Pool
from skein_proxy.window.schedule import Schedule

# The longest that a look-up holds up a request, and a reply.
HOLD_REQUEST_SECONDS = 1.0
HOLD_REPLY_SECONDS = 0.3
# Names come from clients.
MOST_MODELS = 256
LONGEST_NAME = 512


@dataclass(frozen=True)
class Rules:
    """The settings of the same names."""

    reserve_share: float
    max_reserve: int
    idle_seconds: float
    lookup_seconds: float
    pool: Literal["auto", "shared", "separate"]


class Model:
    """All that is known under one model name."""

    def __init__(self, name: str, rules: Rules) -> None:
        self.name = name
        self.limits = Limits(rules.max_reserve, rules.reserve_share)
        self.schedule = Schedule(rules.idle_seconds)
        self.target: Target | None = None  # None until a look-up has been answered
        self.failure: CallFailed | None = None  # of the last look-up
        self.failed_for = 0  # the hash of the credentials that it was made with
        self.look_up: asyncio.Task[None] | None = None  # the one under way
        self.hold_until = 0.0  # how long requests wait for it
        self.announced = self.limits.values
        self.vision: bool | None = None  # whether it takes images, by the server's own report
        self.refused_media: dict[str, set[str]] = {}  # kinds that errors have shown, by API
        self.counts_cap = False  # a refusal has shown that the whole output cap must fit
        # Counts are filed under this, so it changes when another tokenizer may be behind the name.
        self.tokenizer_id = secrets.randbits(64)

    @property
    def id(self) -> str | None:
        return self.target.id if self.target else None

    @property
    def timed_out(self) -> bool:
        return bool(self.failure and self.failure.timed_out)

    def forget_counts(self) -> None:
        self.tokenizer_id = secrets.randbits(64)

    def may_have_restarted(self) -> None:
        self.schedule.arm()
        self.refused_media.clear()


class Observer(Protocol):
    def looked_up(self, model: Model) -> None: ...
    def limits_changed(self, model: Model, before: tuple[int | None, int | None]) -> None: ...


class Catalog:
    def __init__(
        self,
        client: BackendClient,
        rules: Rules,
        observer: Observer,
        kinds: Sequence[type[Backend]] = KINDS,
        prefix: str = "",
    ) -> None:
        self._client = client
        self._rules = rules
        self._observer = observer
        self._kinds = kinds
        self._prefix = prefix
        self.pools: dict[str | None, Pool[Any]] = {}  # by id, which a model's aliases share
        self._models: LRUCache[str, Model] = LRUCache(MOST_MODELS)
        self._look_ups: set[asyncio.Task[None]] = set()
        self.backend = kinds[-1]()
        self.is_identified = False
        self.only: Model | None = None  # the model of a server that answers to any name

    async def close(self) -> None:
        for look_up in self._look_ups:
            look_up.cancel()
        await asyncio.gather(*self._look_ups, return_exceptions=True)

    def caller(self, credentials: Credentials) -> Caller:
        return Caller(self._client, credentials, self._rules.lookup_seconds, self._prefix)

    def model(self, name: str) -> Model:
        name = name[:LONGEST_NAME]
        model = self.only or self._models.get(name)
        if model is None:
            model = self._models[name] = Model(name, self._rules)
        return model

    def pool_of(self, model: Model) -> Pool[Any]:
        if model.id not in self.pools:
            ruling = None if self._rules.pool == "auto" else self._rules.pool == "shared"
            self.pools[model.id] = Pool(ruling)
        return self.pools[model.id]

    def known(self) -> list[Model]:
        """The models that the backend has, as opposed to names that clients made up."""
        return [model for model in self._all() if model.id or model.limits.ceiling]

    def lost_backend(self) -> None:
        """Whatever answers next may be another server, with other models."""
        for model in self._all():
            model.may_have_restarted()
            model.counts_cap = False
            model.forget_counts()

    def announce(self, model: Model) -> None:
        """Report any change in the model's limits."""
        before, model.announced = model.announced, model.limits.values
        if before != model.announced:
            if before[0] and before[0] != model.announced[0]:
                model.forget_counts()
                model.may_have_restarted()
            self._observer.limits_changed(model, before)

    async def identify(self, ask: Caller) -> Listing:
        """Find out which server is there, and nothing more. Raises `CallFailed`."""
        listing = await Listing.fetch(ask)
        await self._identify(listing, ask, None)
        return listing

    async def survey(self, listing: Listing, ask: Caller, wait: float | None) -> dict[str, Model]:
        """Look up every listed model, waiting `wait` seconds at most. Returns them by id."""
        with contextlib.suppress(CallFailed):  # each look-up then fails in the same way
            await self._identify(listing, ask, None)
        ask = replace(ask, surveying=True)
        models = {entry.id: self.model(entry.id) for entry in listing.entries(Listed)}
        look_ups = [self.look_up(model, ask, listing=listing) for model in models.values()]
        if look_ups:
            await asyncio.wait(look_ups, timeout=wait)
        return models

    def look_up(
        self,
        model: Model,
        ask: Caller,
        *,
        woken: bool = False,
        has_counted: bool = False,
        listing: Listing | None = None,
    ) -> asyncio.Task[None]:
        """Start a look-up, or join the one under way. Its task never raises `CallFailed`.

        `woken` says that the model has answered a request, and `has_counted` that it has just
        counted one.
        """
        if model.look_up is None:
            model.look_up = asyncio.create_task(self._run(model, ask, woken, has_counted, listing))
            self._look_ups.add(model.look_up)
            model.look_up.add_done_callback(self._look_ups.discard)
            if not model.timed_out:
                hold = HOLD_REPLY_SECONDS if woken else HOLD_REQUEST_SECONDS
                model.hold_until = time.monotonic() + hold
        return model.look_up

    async def _run(
        self, model: Model, ask: Caller, woken: bool, has_counted: bool, listing: Listing | None
    ) -> None:
        try:
            if has_counted and model.target and model.id and self.backend.loads_when_asked:
                model.target = replace(model.target, running=True)  # the count has loaded it
            else:
                model.target = await self._find(model, ask, listing or await Listing.fetch(ask))
            await self._read_limits(model, model.target, ask)
        except CallFailed as failure:
            # A copy has no traceback, whose frames hold the request's credentials.
            model.failure = CallFailed(str(failure), failure.status, failure.timed_out)
            model.failed_for = identity(ask.credentials)
            model.schedule.failed(time.monotonic())
        else:
            model.failure = None
            if ask.surveying:
                model.schedule.resume()  # it has not asked all that a request needs
            else:
                model.schedule.answered(woken)
        finally:
            model.look_up = None
        self._observer.looked_up(model)
        self.announce(model)

    async def _find(self, model: Model, ask: Caller, listing: Listing) -> Target:
        """Place the model in the list, and take the figures that the list has for it."""
        await self._identify(listing, ask, model)
        old, target = model.target, await self.backend.find(model.name, listing, ask)
        if (
            old
            and old.id
            and (old.id != target.id or (old.running and old.version != target.version))
        ):
            model.forget_counts()
        if self.backend.has_one_model and target.id:
            self.only = self.only or model
            model.name = target.id
        if not target.running:
            model.limits.saw_stopped()
            if ask.surveying:
                model.schedule.arm()  # its next request loads it anew
        model.limits.saw_configured(target.configured, time.monotonic())
        if target.window:
            model.limits.saw_window(target.window, Source.MODEL_LIST, time.monotonic())
        return target

    async def _read_limits(self, model: Model, target: Target, ask: Caller) -> None:
        """Each figure counts as it arrives, so that a slow or failing route holds up no other."""
        limits = model.limits

        async def read_guard() -> None:
            limits.saw_fit(await self.backend.read_guard(target, ask), time.monotonic())

        async def read_window() -> None:
            window = await self.backend.read_window(target, ask)
            if window or (limits.window and limits.window.source is not Source.REFUSAL):
                limits.saw_window(window, Source.PROPS, time.monotonic())

        async def read_slots() -> None:
            self.pool_of(model).saw_slots(await self.backend.read_slots(target, ask))

        async def read_vision() -> None:
            with contextlib.suppress(CallFailed):  # no request needs the answer
                model.vision = await self.backend.read_vision(target, ask)

        questions = [read_guard()]
        would_keep_loaded = ask.surveying and self.backend.loads_when_asked
        if target.running and not (target.window or would_keep_loaded):
            questions.append(read_window())
        if target.running and model.schedule.is_armed and not ask.surveying:
            questions.append(read_slots())
        if target.id and target.running and model.schedule.is_armed and not would_keep_loaded:
            questions.append(read_vision())
        for failure in await asyncio.gather(*questions, return_exceptions=True):
            if failure:
                raise failure

    async def _identify(self, listing: Listing, ask: Caller, asking: Model | None) -> None:
        """Another kind of server at the same address makes every other model's figures void."""
        for kind in self._kinds:
            if await kind.recognises(listing, ask):
                break
        if type(self.backend) is not kind:
            self.backend = kind()
            if self.is_identified:
                self.only = None
                self._models.clear()
                self._models.update({asking.name: asking} if asking else {})
        self.is_identified = True

    def _all(self) -> list[Model]:
        return [self.only] if self.only else list(self._models.values())
