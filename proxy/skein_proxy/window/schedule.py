"""When to look a model up: before its first request and after it, and never on an ordinary turn."""

FIRST_RETRY = 1.0  # seconds
LAST_RETRY = 30.0


class Schedule:
    def __init__(self, idle_seconds: float) -> None:
        self._idle_seconds = idle_seconds
        self._before = self._after = True  # which of the two look-ups are still owed
        self._open_requests = 0
        self._quiet_since: float | None = None
        self._pause = 0.0
        self._retry_at = 0.0

    def arm(self) -> None:
        self._before = self._after = True

    @property
    def is_armed(self) -> bool:
        return self._before or self._after

    def request_began(self, now: float) -> bool:
        """Return True if this request ends an idle gap, in which the backend may have restarted."""
        since = self._quiet_since
        idle = not self._open_requests and since is not None and now - since >= self._idle_seconds
        self._open_requests += 1
        return idle

    def request_ended(self, now: float) -> None:
        self._open_requests -= 1
        self._quiet_since = now

    def backing_off(self, now: float) -> bool:
        return now < self._retry_at

    def due(self, now: float, woken: bool) -> bool:
        return (self._after if woken else self._before) and not self.backing_off(now)

    def answered(self, woken: bool) -> None:
        """Mark the look-up as done, even if its answer held no figure."""
        self._before = False
        self._after = self._after and not woken
        self.resume()

    def failed(self, now: float) -> None:
        self._pause = min(max(self._pause * 2, FIRST_RETRY), LAST_RETRY)
        self._retry_at = now + self._pause

    def resume(self) -> None:
        self._pause = self._retry_at = 0.0
