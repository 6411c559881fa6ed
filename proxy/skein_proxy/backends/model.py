"""All that is known under one model name."""

import asyncio
import secrets
from dataclasses import dataclass
from typing import Literal

from cachetools import LRUCache

from skein_proxy.apis.base import Json
from skein_proxy.backends.caller import CallFailed
from skein_proxy.backends.chat_template import KnownShapes
from skein_proxy.backends.protocol import Server, Target, Traits
from skein_proxy.window.limits import Limits
from skein_proxy.window.schedule import Schedule

_MOST_VARIANTS = 8  # some clients ask for another size on every turn


@dataclass(frozen=True)
class Rules:
    """The user's settings that govern limits and look-ups, under the same names."""

    reserve_share: float
    max_reserve: int
    idle_seconds: float
    lookup_seconds: float
    pool: Literal["auto", "shared", "separate"]
    max_window: int | None = None


class Model:
    """What is known of one model: its limits, its server, and the state of its look-ups.

    Where requests choose how a model is loaded, each choice is a variant with its own limits.
    """

    def __init__(self, name: str, rules: Rules) -> None:
        self.name = name
        self.options: Json = {}  # the load options, if this is a variant
        self.limits = Limits(rules.max_reserve, rules.reserve_share, rules.max_window)
        self.schedule = Schedule(rules.idle_seconds)
        self.target: Target | None = None  # None until a look-up has been answered
        self.server: Server | None = None  # the server that is assumed to run it
        self.behind: Server | None = None  # the server behind a front end, once identified
        # The last listed window that was not chosen by another client.
        self.own_window: int | None = None
        self.traits = Traits()
        self.failure: CallFailed | None = None  # of the last look-up
        self.failed_for = 0  # the hash of the credentials that the failed look-up used
        self.look_up: asyncio.Task[None] | None = None  # the look-up under way
        self.hold_until = 0.0  # the time until which requests wait for that look-up
        self.announced = self.limits.values
        self.refused_media: dict[str, set[str]] = {}  # kinds that errors have shown, by API
        self.shapes = KnownShapes()
        self.has_answered = False
        self.has_overthought = False  # some reply was still reasoning at the window's end
        self.counts_cap = False  # a refusal has shown that the whole output cap must fit
        self.variants: LRUCache[str, Model] = LRUCache(_MOST_VARIANTS)
        self.latest = self  # of itself and its variants, the one that a request last asked for
        self._rules = rules
        self._base = self
        self._tokenizer_id = secrets.randbits(64)

    @property
    def id(self) -> str | None:
        return self.target.id if self.target else None

    @property
    def timed_out(self) -> bool:
        return bool(self.failure and self.failure.timed_out)

    @property
    def is_real(self) -> bool:
        """Whether the backend has it, as opposed to a name that a client made up."""
        return bool(self.id or self.has_answered or any(self.limits.values))

    @property
    def is_unprotected(self) -> bool:
        """Whether nothing can start a trim: it runs with no known limit, and may never refuse."""
        server, limits = self.behind or self.server, self.limits
        is_running = self.target and self.target.running and not self.failure
        may_not_refuse = server and server.overflow.is_silent and not limits.last_shortage
        return bool(is_running and may_not_refuse and not limits.ceiling)

    @property
    def tokenizer_id(self) -> int:
        """The key for cached token counts. It changes when the tokenizer may have changed."""
        # A new variant has no earlier look-up that would show other weights.
        weights = self.target.version if self.options and self.target else None
        return hash((self._base._tokenizer_id, weights))

    def loaded_with(self, options: Json) -> "Model":
        if options and (key := repr(options)) not in self.variants:
            self.variants[key] = variant = Model(self.name, self._rules)
            variant.options, variant._base = options, self
        self.latest = self.variants[repr(options)] if options else self
        return self.latest

    def forget_counts(self) -> None:
        self._base._tokenizer_id = secrets.randbits(64)

    def may_have_restarted(self) -> None:
        self.schedule.arm()
        self.refused_media.clear()
        self.shapes.doubt()
