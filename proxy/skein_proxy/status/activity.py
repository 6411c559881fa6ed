"""Turns what happens into log lines, metrics and the page's history. It is never given prompt text or keys."""

import asyncio
import contextlib
import time
from collections import deque

import msgspec
from structlog.typing import FilteringBoundLogger

from skein_proxy.backend.contract import CannotLoad, Refusal
from skein_proxy.backend.lookups import LookUpFailed
from skein_proxy.backend.windows import Model
from skein_proxy.status.metrics import Metrics
from skein_proxy.trim.report import Report

RECENT_REQUESTS = 120
# A finished request waits this long to be reported. Its reply thus goes out first, and under load the
# reports are made in batches, at a fraction of the cost.
_REPORT_SECONDS = 0.02
_LONGEST_LOGGED = 200  # characters of a path or a model name


class Record(msgspec.Struct, gc=False):
    """One request, filled in as it goes."""

    id: str
    method: str
    path: str  # without the query, where some clients put their key
    route: str = "other"
    status: int = 0
    model: Model | None = None
    sends: int = 0
    report: Report | None = None
    tokens: int | None = None  # of the prompt that the backend read
    ceiling: int | None = None  # as of its end
    failure: str | None = None
    began: float = 0.0
    added: float = 0.0
    ended: float = 0.0

    def received(self) -> None:
        self.began = time.monotonic()

    def sending(self, report: Report | None) -> None:
        self.sends += 1
        self.report = report
        self.added = time.monotonic() - self.began


class Outcome(msgspec.Struct, frozen=True, gc=False):
    """What the page keeps of a generation request."""

    id: str
    model: str
    failed: bool
    status: int
    report: Report | None
    tokens: int | None
    ceiling: int | None


class Activity:
    def __init__(self, log: FilteringBoundLogger) -> None:
        self._log = log
        self.metrics = Metrics()
        self.recent: deque[Outcome] = deque(maxlen=RECENT_REQUESTS)
        self._unreported: list[Record] = []

    def finished(self, record: Record) -> None:
        record.ended = time.monotonic()
        if record.model and (ceiling := record.model.limits.ceiling):
            record.ceiling = ceiling.value
        if not self._unreported:
            asyncio.get_running_loop().call_later(_REPORT_SECONDS, self.catch_up)
        self._unreported.append(record)

    def catch_up(self) -> None:
        """Bring the log, the metrics and `recent` up to date."""
        records, self._unreported = self._unreported, []
        for record in records:
            self._count(record)
            with contextlib.suppress(
                OSError, UnicodeError
            ):  # a line that cannot be written is lost alone
                self._write(record)

    def _count(self, record: Record) -> None:
        metrics, report = self.metrics, record.report
        metrics.requests(record.route, record.status).inc()
        if record.model:
            metrics.added.observe(record.added)
            failed = bool(record.failure) or record.status >= 400
            self.recent.append(
                Outcome(
                    record.id,
                    record.model.name,
                    failed,
                    record.status,
                    report,
                    record.tokens,
                    record.ceiling,
                )
            )
        if report:
            metrics.trims.inc()
            metrics.tokens_removed.inc(report.removed)
        if record.sends > 1:
            metrics.retries.inc(record.sends - 1)
        if record.failure:
            metrics.failures.labels(record.failure).inc()

    def _write(self, record: Record) -> None:
        line: dict[str, object] = {
            "method": record.method,
            "path": record.path[:_LONGEST_LOGGED],
            "status": record.status,
            "ms": round((record.ended - record.began) * 1000) if record.began else 0,
        }
        if model := record.model:
            line |= {
                "model": _name(model),
                "prompt_tokens": record.tokens,
                "ceiling": record.ceiling,
            }
            if record.report:
                self._log.info(
                    "trimmed",
                    model=_name(model),
                    **msgspec.structs.asdict(record.report),
                    id=record.id,
                )
        if record.sends > 1:
            line["sends"] = record.sends
        if record.failure:
            self._log.warning("request", **line, error=record.failure, id=record.id)
        else:
            self._log.info("request", **line, id=record.id)

    def overflowed(self, refusal: Refusal) -> None:
        self.metrics.overflows.labels(refusal.form).inc()

    def could_not_load(self, record: Record, refusal: CannotLoad, shrunk: bool) -> None:
        if shrunk:
            advice = f"lowered the model's ctx_size to {refusal.max_ctx} in the backend's config"
        else:
            advice = (
                "the model does not load at its configured size: lower its --ctx-size in the backend's config to "
                f"{refusal.max_ctx or 'what fits the host'}, or turn on shrink_backend_ctx"
            )
        self._log.warning(
            advice,
            model=record.model and _name(record.model),
            configured=refusal.requested_ctx,
            id=record.id,
        )

    def looked_up(self, model: Model, failure: LookUpFailed | None) -> None:
        self.metrics.look_ups.labels("failed" if failure else "answered").inc()
        if failure:
            self._log.warning("look-up failed", model=_name(model), cause=str(failure))

    def limits_changed(self, model: Model, before: tuple[int | None, int | None]) -> None:
        ceiling = model.limits.ceiling
        for name, old, new in zip(
            ("window", "max_safe_ctx"), before, model.limits.values, strict=True
        ):
            if old != new:
                change = f"{name} {old or 'unknown'} -> {new or 'unknown'}"
                self._log.info(change, model=_name(model), ceiling=ceiling and ceiling.value)


def _name(model: Model) -> str:
    return (model.id or model.name)[:_LONGEST_LOGGED]
