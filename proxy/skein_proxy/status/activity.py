"""Turns what happens into log lines, metrics and the page's history."""

import contextlib
import time

import msgspec
from cachetools import LRUCache
from structlog.typing import FilteringBoundLogger

from skein_proxy.backends.catalog import MOST_MODELS
from skein_proxy.backends.model import Model
from skein_proxy.backends.protocol import CannotLoad, Refusal
from skein_proxy.fit.advice import SHORTAGE, UNPROTECTED
from skein_proxy.http.record import Record
from skein_proxy.status.history import History
from skein_proxy.status.metrics import Metrics
from skein_proxy.status.tally import Tally
from skein_proxy.trim.report import Report

_MOST_WARNINGS = 16
_LONGEST_LOGGED = 200  # characters of a path or a model name


class Activity:
    def __init__(self, log: FilteringBoundLogger, keeps_text: bool = False) -> None:
        self._log = log
        self.metrics = Metrics()
        self.history = History(keeps_text)
        self.tally = Tally()
        self._look_up_failures: LRUCache[str, str] = LRUCache(MOST_MODELS)
        self._told: LRUCache[str, object] = LRUCache(MOST_MODELS)
        self.warnings: LRUCache[str, list[str]] = LRUCache(_MOST_WARNINGS)  # by model

    def finished(self, record: Record) -> None:
        record.seconds = time.monotonic() - record.began if record.began else 0
        if record.model:
            record.ceiling, record.in_force = _ceiling(record.model), record.model.limits.in_force
            self.tally.count(_trim_of(record))
        if record.model or record.is_untrimmable:
            self.history.add(record)
        self._count(record)
        with contextlib.suppress(OSError, UnicodeError):  # a broken log fails no request
            self._write(record)

    def looked_up(self, model: Model) -> None:
        self.metrics.look_ups.labels("failed" if model.failure else "answered").inc()
        # An open page asks every few seconds, so a failure that lasts is logged once.
        cause, before = str(model.failure or ""), self._look_up_failures.get(_name(model))
        self._look_up_failures[_name(model)] = cause
        if cause and cause != before:
            self._warn("look-up failed", model=_name(model), cause=cause)
        # Until a model has answered, its window may yet show.
        if model.has_answered and not model.schedule.is_armed:
            self._tell_of_limit(model)

    def _tell_of_limit(self, model: Model) -> None:
        """Say once that `max_window` holds, or that nothing does."""
        state = model.is_unprotected, model.limits.max_window
        if self._told.get(_name(model)) != state and model.is_unprotected:
            self._warn(UNPROTECTED, model=_name(model))
        elif self._told.get(_name(model)) != state and model.limits.max_window:
            figures = {"max_window": model.limits.max_window, "window": model.limits.values[0]}
            self._log.info("max_window limits prompts", model=_name(model), **figures)
        self._told[_name(model)] = state

    def ran_short(self, model: Model) -> None:
        self._warn(SHORTAGE, model=_name(model), most_tokens=model.limits.shortage)

    def limits_changed(self, model: Model, before: tuple[int | None, int | None]) -> None:
        self.warnings.pop(_name(model), None)
        figures = zip(("window", "max_safe_ctx"), before, model.limits.values, strict=True)
        for name, old, new in figures:
            if old != new:
                change = f"{name} {old or 'unknown'} -> {new or 'unknown'}"
                self._log.info(change, model=_name(model), ceiling=_ceiling(model))

    def _warn(self, warning: str, **fields: object) -> None:
        self.tally.warn(warning)
        self._log.warning(warning, **fields)

    def _count(self, record: Record) -> None:
        metrics, report, model = self.metrics, _trim_of(record), record.model
        metrics.requests(record.route, record.status).inc()
        if model:
            metrics.added.observe(record.added)
        if record.waited:
            metrics.waited.observe(record.waited)
        for setback in record.setbacks:
            if isinstance(setback, Refusal):
                metrics.overflows.labels(setback.form).inc()
        if report and report.is_trim:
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
            "ms": round(record.seconds * 1000),
        }
        if record.model:
            name = _name(record.model)
            line |= {"model": name, "prompt_tokens": record.tokens, "ceiling": record.ceiling}
            for setback in record.setbacks:
                if isinstance(setback, CannotLoad):
                    advice = _load_advice(setback, record.shrunk)
                    self._warn(advice, model=name, configured=setback.requested_ctx, id=record.id)
            if record.report and record.report.by_server:
                self._warn("the server cut the prompt", model=name, id=record.id)
            for advice in record.advice:
                if advice not in self.warnings.setdefault(name, []):
                    self.warnings[name].append(advice)
                    self._warn(advice, model=name, id=record.id)
            if report := _trim_of(record):
                counts = msgspec.structs.asdict(report)
                self._log.info(
                    "trimmed" if report.is_trim else "mended", model=name, **counts, id=record.id
                )
        if record.sends > 1:
            line["sends"] = record.sends
        if record.cut_off:
            line["reply_cut_off"] = True
        if record.waited:
            line["waited_ms"] = round(record.waited * 1000)
        if record.failure:
            self.tally.warn(f"a request failed: {record.failure}")
            self._log.warning("request", **line, error=record.failure, id=record.id)
        else:
            self._log.info("request", **line, id=record.id)


def _trim_of(record: Record) -> Report | None:
    """Return the request's report, or None if it ended in our own error, even after a trim."""
    return None if record.cause else record.report


def _load_advice(setback: CannotLoad, shrunk: bool) -> str:
    if shrunk:
        return f"lowered the model's ctx_size to {setback.max_ctx} in the backend's config"
    return (
        "the model does not load at its configured size: lower its --ctx-size in the backend's "
        f"config to {setback.max_ctx or 'what fits the host'}, or turn on shrink_backend_ctx"
    )


def _name(model: Model) -> str:
    return (model.id or model.name)[:_LONGEST_LOGGED]


def _ceiling(model: Model) -> int | None:
    return model.limits.ceiling.value if model.limits.ceiling else None
