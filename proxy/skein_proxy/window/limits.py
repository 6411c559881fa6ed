"""One model's limits: the evidence for them, and the ceiling that follows."""

from dataclasses import dataclass
from enum import StrEnum


class Source(StrEnum):
    MODEL_LIST = "model list"
    PROPS = "props"
    FIT = "fit"
    REFUSAL = "refusal"
    CONFIGURED = "configured size"


@dataclass(frozen=True, slots=True)
class Figure:
    value: int
    source: Source
    seen_at: float


@dataclass(frozen=True, slots=True)
class Ceiling(Figure):
    verified: bool


class Limits:
    """One model's limits. The `saw_*` methods take evidence, and keep `ceiling` up to date."""

    def __init__(self, max_reserve: int, reserve_share: float = 1 / 8) -> None:
        self._reserve_share = reserve_share
        self._max_reserve = max_reserve
        self.window: Figure | None = None
        self.guard: Figure | None = None  # max_safe_ctx
        self.ceiling: Ceiling | None = None
        self.values: tuple[int | None, int | None] = None, None  # of the window and the guard
        self.reserve = 0
        self._configured: Figure | None = None
        self._stopped = False  # the window dates from an earlier run of the model
        self._fit: int | None = None
        self._fit_answered = False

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

    def _update(self) -> None:
        window, guard, configured = self.window, self.guard, self._configured
        self.reserve = (
            min(int(window.value * self._reserve_share), self._max_reserve) if window else 0
        )
        self.values = window.value if window else None, guard.value if guard else None
        known = []
        if guard:
            known.append(Ceiling(guard.value, guard.source, guard.seen_at, True))
        if window:
            known.append(
                Ceiling(
                    window.value - self.reserve, window.source, window.seen_at, not self._stopped
                )
            )
        # Until the fit report answers, a guard well below the window may be in force.
        if configured and not guard and not (window and self._fit_answered):
            known.append(
                Ceiling(configured.value * 3 // 4, configured.source, configured.seen_at, False)
            )
        self.ceiling = min(known, key=lambda ceiling: ceiling.value, default=None)
