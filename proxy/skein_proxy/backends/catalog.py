"""The catalog: which server is there, and what is known of each of its models."""

import asyncio
import contextlib
import time
from collections.abc import Awaitable, Iterable, Sequence
from dataclasses import replace
from typing import Any, Protocol

from cachetools import LRUCache

from skein_proxy.apis.base import Json
from skein_proxy.apis.prompt import Prompt
from skein_proxy.backends import KINDS
from skein_proxy.backends.caller import Caller, CallFailed
from skein_proxy.backends.client import BackendClient, Credentials, identity
from skein_proxy.backends.listing import Listing
from skein_proxy.backends.model import Model, Rules
from skein_proxy.backends.protocol import Backend, Server, Target
from skein_proxy.window.limits import Source
from skein_proxy.window.pool import Pool

# The longest that a look-up holds up a request, and a reply.
HOLD_REQUEST_SECONDS = 1.0
HOLD_REPLY_SECONDS = 0.3
# Model names come from clients, so their number and length are limited.
MOST_MODELS = 256
LONGEST_NAME = 512


class Observer(Protocol):
    def looked_up(self, model: Model) -> None: ...
    def ran_short(self, model: Model) -> None: ...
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
        self.observer = observer
        self._kinds = kinds
        self._prefix = prefix
        self.pools: dict[str | None, Pool[Any]] = {}  # by id, which a model's aliases share
        self._models: LRUCache[str, Model] = LRUCache(MOST_MODELS)
        self._look_ups: set[asyncio.Task[None]] = set()
        self.backend = kinds[-1]()
        self.is_identified = False
        self._has_list = False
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

    async def load_options(self, prompt: Prompt, credentials: Credentials) -> Json:
        """Those of a request's options that change how its model is loaded."""
        if not self.is_identified:
            with contextlib.suppress(CallFailed):  # the look-up then fails in the same way
                await self.identify(self.caller(credentials))
        return self.backend.load_options(prompt)

    def server_of(self, model: Model) -> Server:
        return model.behind or model.server or self.backend.server_of(Target())

    def pool_of(self, model: Model) -> Pool[Any]:
        if model.id not in self.pools:
            ruling = None if self._rules.pool == "auto" else self._rules.pool == "shared"
            self.pools[model.id] = Pool(ruling)
        return self.pools[model.id]

    def known(self) -> list[Model]:
        return [model.latest for model in self._all() if model.latest.is_real]

    @property
    def is_no_model_server(self) -> bool:
        """Whether something answers that has no list of models, such as a plain web server."""
        return self.is_identified and not (self._has_list or self.known())

    def lost_backend(self) -> None:
        """Doubt what is known of every model, since whatever answers next may be another server."""
        for model in (each for base in self._all() for each in (base, *base.variants.values())):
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
            self.observer.limits_changed(model, before)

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
        models = {entry["id"]: self.model(entry["id"]) for entry in listing.entries}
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
        counted a prompt's tokens.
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
                listing = listing or await Listing.fetch(ask)
                model.target = await self._find(model, ask, listing, woken)
            model.server = self.backend.server_of(model.target)
            await self._read_limits(model, model.target, ask)
        except CallFailed as failure:
            # A copy has no traceback, whose frames hold the request's credentials.
            model.failure = CallFailed(str(failure), failure.status, failure.timed_out)
            model.failed_for = identity(ask.credentials)
            model.schedule.failed(time.monotonic())
        else:
            model.failure = None
            if ask.surveying:
                model.schedule.resume()  # a survey asks less than a request needs
            else:
                model.schedule.answered(woken)
        finally:
            model.look_up = None
        self.observer.looked_up(model)
        self.announce(model)

    async def _find(self, model: Model, ask: Caller, listing: Listing, woken: bool) -> Target:
        """Find the model in the server's list, and take the figures that the list has for it."""
        await self._identify(listing, ask, model)
        old, target = (
            model.target,
            await self.backend.find_with(model.options, model.name, listing, ask),
        )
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
        if target.window and (woken or not target.may_be_anothers):
            model.own_window = target.window
        is_own = target.window == model.own_window
        if target.window and (is_own or not (model.own_window or model.options)):
            model.limits.saw_window(target.window, Source.MODEL_LIST, time.monotonic())
        if target.window and not is_own:
            model.limits.saw_stopped()
            model.schedule.arm()  # the next request reloads it, which shows its own window
        return target

    async def _read_limits(self, model: Model, target: Target, ask: Caller) -> None:
        """Ask for the model's guard, window, slots and traits at the same time.

        Each figure is applied as it arrives, so that a slow or failing route holds up no other.
        """
        limits, is_armed = model.limits, model.schedule.is_armed
        may_ask = target.running and not (ask.surveying and self.backend.loads_when_asked)

        async def read_guard() -> None:
            limits.saw_fit(await self.backend.read_guard(target, ask), time.monotonic())

        async def read_window(server: Server, ask: Caller) -> None:
            window = await server.backend.read_window(server.target, ask)
            if server.root and not window:
                window = (await self._behind(server, ask)).target.window
            if window or (limits.window and limits.window.source is not Source.REFUSAL):
                limits.saw_window(window, Source.PROPS, time.monotonic())

        async def read_slots(server: Server, ask: Caller) -> None:
            self.pool_of(model).saw_slots(await server.backend.read_slots(server.target, ask))

        async def read_traits(server: Server, ask: Caller) -> None:
            with contextlib.suppress(CallFailed):  # a request can do without them
                model.traits = await server.backend.read_traits(server.target, ask)

        async def ask_server() -> None:
            server = self.server_of(model)
            direct = ask.under(server.root)
            if server.root and (is_armed or not model.behind):
                command = await self.backend.command_line(target, ask)
                found = await self._behind(server, direct)
                server = model.behind = replace(
                    found, target=replace(found.target, command=command)
                )
            questions = [read_window] if not target.window else []
            questions += [read_slots] if is_armed and not ask.surveying else []
            questions += [read_traits] if is_armed and target.id else []
            await _all_of(question(server, direct) for question in questions)

        await _all_of([read_guard(), ask_server()] if may_ask else [read_guard()])

    async def _behind(self, assumed: Server, ask: Caller) -> Server:
        """Identify the server that a front end has started for a model, by its own model list."""
        listing = await Listing.fetch(ask)
        if not listing.entries:
            return replace(assumed, overflow=assumed.backend.overflow)
        kinds = (kind for kind in self._kinds if not kind.loads_on_demand)
        backend = (await _first_to_recognise(kinds, listing, ask))()
        target = await backend.find(listing.entries[0]["id"], listing, ask)
        return Server(backend, target, backend.overflow, assumed.root)

    async def _identify(self, listing: Listing, ask: Caller, asking: Model | None) -> None:
        """Identify the server. If its kind has changed, forget every model but `asking`."""
        kind = await _first_to_recognise(self._kinds, listing, ask)
        if type(self.backend) is not kind:
            self.backend = kind()
            if self.is_identified:
                self.only = None
                self._models.clear()
                if asking:
                    asking.behind = None
                self._models.update({asking.name: asking} if asking else {})
        self.is_identified, self._has_list = True, listing.is_served

    def _all(self) -> list[Model]:
        return [self.only] if self.only else list(self._models.values())


async def _first_to_recognise(
    kinds: Iterable[type[Backend]], listing: Listing, ask: Caller
) -> type[Backend]:
    for kind in kinds:
        if await kind.recognises(listing, ask):
            break
    return kind


async def _all_of(questions: Iterable[Awaitable[None]]) -> None:
    """Run all the questions to their end, and then raise the first failure, if any."""
    for failure in await asyncio.gather(*questions, return_exceptions=True):
        if failure:
            raise failure
