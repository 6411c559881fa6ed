"""Prometheus metrics. No label takes a client's text: a model has the id that the backend lists."""

import asyncio
from collections.abc import Iterable
from functools import cache

from prometheus_client import (
    CollectorRegistry,
    Counter,
    Gauge,
    Histogram,
    ProcessCollector,
    generate_latest,
)

from skein_proxy.backends.model import Model

_WAITED_SECONDS = (0.1, 1, 5, 30, 120, 600)
_ADDED_SECONDS = (0.0005, 0.002, 0.01, 0.05, 0.25, 1, 5, 30)


class Metrics:
    def __init__(self) -> None:
        self._registry = registry = CollectorRegistry()
        ProcessCollector(registry=registry)

        def counter(name: str, meaning: str, *labels: str) -> Counter:
            return Counter(f"skein_proxy_{name}", meaning, labels, registry=registry)

        self.requests = cache(counter("requests", "Requests relayed.", "route", "status").labels)
        self.overflows = counter("overflows", "Refusals by the backend.", "form")
        self.trims = counter("trims", "Requests that went out trimmed.")
        self.tokens_removed = counter("tokens_removed", "Tokens that trims removed.")
        self.retries = counter("retries", "Sends after a request's first.")
        self.failures = counter(
            "failures", "Requests that ended in our own error, or in mid-stream.", "code"
        )
        self.look_ups = counter("lookups", "Look-ups of a model's limits.", "outcome")
        self.added = Histogram(
            "skein_proxy_added_seconds",
            "Time from receiving a generation request to its last send.",
            buckets=_ADDED_SECONDS,
            registry=registry,
        )
        self.waited = Histogram(
            "skein_proxy_waited_seconds",
            "Time in the queue for a shared pool, of the requests that had to wait.",
            buckets=_WAITED_SECONDS,
            registry=registry,
        )
        tasks = Gauge(
            "skein_proxy_tasks",
            "Open client connections and look-ups, as asyncio tasks.",
            registry=registry,
        )
        tasks.set_function(lambda: len(asyncio.all_tasks()))
        self.lost_log_lines = Gauge(
            "skein_proxy_lost_log_lines",
            "Log lines dropped since the start, because nothing was reading standard error.",
            registry=registry,
        )
        self._open = Gauge(
            "skein_proxy_generations", "Open generation requests.", ["state"], registry=registry
        )
        self._ceiling = Gauge(
            "skein_proxy_ceiling_tokens",
            "The advertised ceiling.",
            ["model", "verified"],
            registry=registry,
        )

    def render(self, models: Iterable[Model], waiting: int = 0, running: int = 0) -> bytes:
        self._open.labels("waiting").set(waiting)
        self._open.labels("running").set(running)
        self._ceiling.clear()
        for model in models:
            if model.id and (ceiling := model.limits.ceiling):
                self._ceiling.labels(model.id, str(ceiling.verified).lower()).set(ceiling.value)
        return generate_latest(self._registry)
