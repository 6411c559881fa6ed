"""One model's limits: the evidence for them, and the ceiling that follows."""

from dataclasses import dataclass
from enum import StrEnum

_STEP_DOWN = 2 / 3  # of a prompt that was refused with no figure
_ROOM_TO_WORK = 1.1  # the least that a prompt needs, as a multiple of its system prompt and tools
_SHORTAGE_LASTS = 600  # seconds, after which the next retry may be one step larger


class Source(StrEnum):
    MODEL_LIST = "model list"
    PROPS = "props"
    FIT = "fit"
    REFUSAL = "refusal"
    CONFIGURED = "configured size"
    MAX_WINDOW = "max_window"


@dataclass(frozen=True, slots=True)
class Figure:
    value: int
    source: Source
    seen_at: float


@dataclass(frozen=True, slots=True)
class Ceiling(Figure):
    verified: bool


class Limits:
    """One model's limits. The `saw_*` methods take evidence, and keep the rest up to date.

    `window` is the server's own. Two things can make us use less of it: the `max_window` setting,
    and a shortage, which is a refusal that no figure explains, as for lack of memory. A shortage
    may not last, so it is no part of the ceiling.
    """

    def __init__(
        self, max_reserve: int, reserve_share: float = 1 / 8, max_window: int | None = None
    ) -> None:
        self._reserve_share = reserve_share
        self._max_reserve = max_reserve
        self._max_window = max_window
        self.window: Figure | None = None
        self.max_window: int | None = None  # the setting, while it is below the window
        self.shortage: int | None = None  # the most tokens in a prompt, until the next idle gap
        self.usable: int | None = None  # the window that prompts are fitted to
        self.last_shortage: Figure | None = None
        self._before_shortage: tuple[int | None, Figure | None] = None, None
        self.guard: Figure | None = None  # max_safe_ctx
        self.ceiling: Ceiling | None = None
        self.values: tuple[int | None, int | None] = None, None  # of the window and the guard
        self.reserve = 0
        self._configured: Figure | None = None
        self._stopped = False  # the window dates from an earlier run of the model
        self._fit: int | None = None
        self._fit_answered = False
        self._update()

    @property
    def allowed(self) -> int | None:
        """The window that we advertise."""
        return self.max_window or self.values[0]

    @property
    def in_force(self) -> tuple[int, int] | None:
        """The usable window, and the most of it that a prompt may take."""
        if not self.usable:
            return None
        most = self.usable - self.reserve
        return self.usable, min(self.ceiling.value, most) if self.ceiling else most

    @property
    def is_lowered(self) -> bool:
        """Whether we use less than the server would take, so that it cannot be left to judge."""
        return self.usable != self.values[0]

    def confirmed_since(self, moment: float) -> bool:
        """Whether the backend has vouched for every known figure since `moment`."""
        return all(figure.seen_at >= moment for figure in (self.window, self.guard) if figure)

    def saw_window(self, value: int | None, source: Source, now: float) -> None:
        self.window = Figure(value, source, now) if value else None
        self._stopped = False
        self._update()

    def saw_stopped(self) -> None:
        """Note that the model has stopped.

        Its last window is kept, unverified, since that still shows which prompts are worth
        counting.
        """
        self._stopped = True
        self._update()

    def saw_configured(self, value: int | None, now: float) -> None:
        if self._stopped and self._configured and self._configured.value != value:
            self.window = None
        self._configured = Figure(value, Source.CONFIGURED, now) if value else None
        self._update()

    def saw_fit(self, value: int | None, now: float) -> None:
        """Take the `max_safe_ctx` from the backend's fit report.

        The guard caches its limit, so a figure from its refusal stands until the report changes. A
        report that contradicts that figure does not confirm it: only another refusal does.
        """
        changed = self._fit_answered and value != self._fit
        self._fit, self._fit_answered = value, True
        guard = self.guard
        if changed or not guard or guard.source is not Source.REFUSAL or guard.value == value:
            self.guard = Figure(value, Source.FIT, now) if value else None
        self._update()

    def saw_guard_refuse(self, value: int, now: float) -> None:
        self.guard = Figure(value, Source.REFUSAL, now)
        self._update()

    def saw_guard_accept_more(self, now: float) -> None:
        """Drop the limit that a refusal gave, since the guard has now passed a larger prompt."""
        if self.guard and self.guard.source is Source.REFUSAL:
            self.guard = Figure(self._fit, Source.FIT, now) if self._fit else None
            self._update()

    def saw_shortage(self, refused: int, fixed: int, now: float) -> None:
        """Keep prompts well below one that was refused, of whose tokens `fixed` cannot be cut.

        A history may have grown to many times what the server takes, and there are only three
        sends. So the retry is no larger than in the last shortage, whose cut may still be cached.
        """
        self._before_shortage = self.shortage, self.last_shortage
        self.shortage = max(int(refused * _STEP_DOWN), (refused + fixed) // 2, 1)
        if (last := self.last_shortage) and last.value > fixed * _ROOM_TO_WORK:
            is_old = now - last.seen_at > _SHORTAGE_LASTS
            self.shortage = min(self.shortage, int(last.value / (_STEP_DOWN if is_old else 1)))
        self.last_shortage = Figure(self.shortage, Source.REFUSAL, now)
        self._update()

    def saw_answer(self, tokens: int, now: float) -> None:
        """Note that the server took a prompt of this size, whatever an earlier shortage was."""
        if self.last_shortage and tokens > self.last_shortage.value and not self.shortage:
            self.last_shortage = Figure(tokens, Source.REFUSAL, now)

    def end_shortage(self) -> None:
        self.shortage = None
        self._update()

    def undo_shortage(self) -> None:
        """Take the last one back: no prompt can be that small, so its size was not the cause."""
        self.shortage, self.last_shortage = self._before_shortage
        self._update()

    def _reserve_in(self, window: int) -> int:
        return min(int(window * self._reserve_share), self._max_reserve)

    def _window_around(self, prompt: int) -> int:
        return min(int(prompt / (1 - self._reserve_share)), prompt + self._max_reserve)

    def _update(self) -> None:
        window, guard, configured = self.window, self.guard, self._configured
        self.values = window.value if window else None, guard.value if guard else None
        most = self._max_window
        self.max_window = most if most and not (window and window.value <= most) else None
        short = self.shortage and self._window_around(self.shortage)
        self.usable = min(filter(None, (self.values[0], most, short)), default=None)
        self.reserve = self._reserve_in(self.usable or 0)
        known = []
        if guard:
            known.append(Ceiling(guard.value, guard.source, guard.seen_at, True))
        if size := self.allowed:
            source = window.source if window and not self.max_window else Source.MAX_WINDOW
            seen_at, is_verified = (window.seen_at, not self._stopped) if window else (0, False)
            known.append(Ceiling(size - self._reserve_in(size), source, seen_at, is_verified))
        # Until the fit report answers, a guard well below the window may be in force.
        if configured and not guard and not (window and self._fit_answered):
            known.append(
                Ceiling(configured.value * 3 // 4, configured.source, configured.seen_at, False)
            )
        self.ceiling = min(known, key=lambda ceiling: ceiling.value, default=None)
