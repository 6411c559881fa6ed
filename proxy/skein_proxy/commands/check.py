"""`skein-proxy check`: test a live backend against the contract."""

import asyncio
import time
from collections.abc import Awaitable
from typing import TypeVar

import aiohttp
import msgspec

from skein_proxy import app
from skein_proxy.backends.caller import CallFailed
from skein_proxy.backends.catalog import Catalog
from skein_proxy.backends.client import BackendClient, Credentials, Unreachable
from skein_proxy.backends.listing import MODELS, Listing
from skein_proxy.backends.model import Model
from skein_proxy.backends.protocol import ErrorReply, Refusal
from skein_proxy.backends.visit import Visit
from skein_proxy.commands import CommandFailed, bearer, discovery, shown, tell
from skein_proxy.fit.advice import UNPROTECTED
from skein_proxy.http import headers
from skein_proxy.http.events import read_error
from skein_proxy.logs import Outbox, make_logger
from skein_proxy.settings import Settings
from skein_proxy.status.activity import Activity
from skein_proxy.window.limits import Figure
from skein_proxy.window.pool import Slots

T = TypeVar("T")

PROGRESS_SECONDS = 5
PATIENCE_SECONDS = 900


def _tell(answer: ErrorReply) -> str:
    error = answer.error
    found = [f"{key} {error[key]!a:.200}" for key in ("type", "code", "message") if key in error]
    if isinstance(error.get("error"), str):
        found.append(f"{error['error']!a:.200}")
    advice = ". Give the backend's key with --api-key" if answer.status in (401, 403) else ""
    return ", ".join([f"status {answer.status}", *found]) + advice


async def run(settings: Settings, name: str | None, api_key: str | None) -> None:
    """Raises `CommandFailed` on drift, or when nothing answers."""
    credentials = bearer(api_key)
    # The check's own proxy must never rewrite the backend's config.
    own = {
        "host": "127.0.0.1",
        "port": 0,
        "log_level": "error",
        "shrink_backend_ctx": False,
        "shutdown_seconds": 0,
    }
    settings = settings.model_copy(update=own)
    log = make_logger(settings, Outbox())
    settings = await discovery.with_backend(settings, log, tell)
    services = app.make_services(settings, Activity(log))
    url = services.client.url
    try:
        visit = await _survey(url, services.catalogs.at(), credentials, name)
        async with app.running(settings, log, Activity(log)) as port:
            await _Trial(services.client, visit).run(f"http://127.0.0.1:{port}")
    except (CallFailed, Unreachable) as cause:
        advice = ". Give its key with --api-key" if "answered 40" in str(cause) else ""
        raise CommandFailed(f"no usable answer from {url}: {cause}{advice}") from None
    finally:
        await services.close()
    _say("The backend keeps to the contract.")


async def _survey(url: str, catalog: Catalog, credentials: Credentials, name: str | None) -> Visit:
    """Describe every model, and choose the one to test."""
    ask = catalog.caller(credentials)
    listing = await Listing.fetch(ask)
    models = list((await catalog.survey(listing, ask, None)).values())
    if not listing.is_served:
        raise CommandFailed(f"what answers at {url} is no model server: it has no {MODELS}.")
    if not models:
        raise CommandFailed(f"{url} lists no models at {MODELS}.")
    backend = catalog.backend
    _say(f"{url} is {backend.name}.")
    _say(f"  Tokens are counted {backend.counting}.")
    _say(f"  Given a prompt that is too long, it {backend.overflow.told}.")
    for model in models:
        _say(f"  {_describe(model)}")
    running = [model.name for model in models if model.target and model.target.running]
    if not (name or running):
        _advise(backend.advice(None))
        raise CommandFailed(
            "no model is running, so overflow was not tested. Name one to load with --model."
        )
    visit = Visit(catalog, name or running[0], credentials)
    await visit.refresh()
    if visit.model.id is None:
        raise CommandFailed(f"the backend has no model {shown(name)}")
    return visit


class _Trial:
    """Sends one model a short prompt, then oversized ones: directly, and through a proxy."""

    def __init__(self, client: BackendClient, visit: Visit) -> None:
        self._client = client
        self._visit = visit

    async def run(self, proxy_url: str) -> None:
        window, max_safe_ctx = await self._wake()
        guard = self._visit.backend.guard
        guard_bytes = guard.allows(max_safe_ctx) if guard and max_safe_ctx else 0
        # A digit and a space are at least one token, and in most vocabularies two.
        text = "7 " * max(self._visit.limits.usable or 0, guard_bytes // 2 + 1)
        if guard_bytes:
            await self._expect_guard(text)
        refuses = not self._visit.server.overflow.is_silent
        if refuses and window and not (guard_bytes and window * 2 + 64 > guard_bytes):
            await self._expect_window("7 " * window, window)
        proxy = BackendClient(proxy_url)
        try:
            asking = self._post(proxy, ["Hello", "Hello", "Count.", text, "Say OK."])
            answer = await _with_progress("waiting for the trimmed prompt to be read", asking)
        finally:
            await proxy.close()
        if answer.status != 200 or headers.TRIMMED not in answer.headers:
            raise CommandFailed(f"the trimmed retry was not answered: {_tell(answer)}")
        report = answer.headers[headers.TRIMMED]
        if "by_server" in report:
            raise CommandFailed(f"drift: the server cut a prompt that fits its window: {report}")
        _say(f"  ok  trimmed and answered: {report}")
        _advise(self._visit.backend.advice(window))

    async def _wake(self) -> tuple[int | None, int | None]:
        """Returns the window and `max_safe_ctx` of the running model."""
        model, limits = self._visit.model, self._visit.limits
        _say(f"Testing {shown(model.id)}.")
        asking = self._post(self._client, ["Hello"])
        answer = await _with_progress("waiting for the model to load and answer", asking)
        if answer.status != 200:
            raise CommandFailed(f"a short prompt was not answered: {_tell(answer)}")
        await self._visit.refresh(woken=True)
        if model.failure:
            raise model.failure
        if model.is_unprotected:
            raise CommandFailed(f"{UNPROTECTED}.")
        if not (limits.max_window or (limits.ceiling and limits.ceiling.verified)):
            raise CommandFailed(
                "drift: the model is running, but no route reports its window or max_safe_ctx"
            )
        _say(f"  ok  {_describe(model)}")
        if slots := self._visit.pool.slots:
            _say(f"  ok  {_describe_pool(slots, self._visit.pool.is_shared)}")
        return limits.values

    async def _expect_guard(self, text: str) -> None:
        answer, refusal = await self._refusal(text)
        if not refusal.by_guard:
            raise CommandFailed(f"drift: expected the guard's refusal, got {_tell(answer)}")
        if not refusal.max_safe_ctx:
            raise CommandFailed(
                f"drift: the guard's refusal has no usable {headers.CEILING} header"
            )
        code = shown(answer.error.get("code"))
        _say(f"  ok  the guard refuses: {answer.status} {code}, header {refusal.max_safe_ctx}")

    async def _expect_window(self, text: str, window: int) -> None:
        answer, refusal = await self._refusal(text)
        if refusal.by_guard:
            return  # its cached limit is below the reported one, so the window cannot be reached
        backend = self._visit.server.backend
        if not backend.refusal_has_figures:
            _say(f"  ok  the server refuses: {answer.status} {backend.refusal_type}".rstrip())
            return
        if not (refusal.window and refusal.prompt_tokens):
            raise CommandFailed("drift: the refusal lacks the window or the size of the prompt")
        if refusal.window != window:
            raise CommandFailed(
                f"drift: the refusal gives a window of {refusal.window}, the look-up {window}"
            )
        kind = f"{answer.status} {backend.refusal_type}"
        _say(f"  ok  the server refuses: {kind}, {refusal.prompt_tokens} > {window}")

    async def _refusal(self, text: str) -> tuple[ErrorReply, Refusal]:
        backend = self._visit.backend
        answer = await _with_progress("waiting for the refusal", self._post(self._client, [text]))
        refusal = self._visit.read_setback(answer)
        if not isinstance(refusal, Refusal):
            raise CommandFailed(
                f"drift: an oversized prompt should get type {backend.refusal_type!r}, "
                f"but got {_tell(answer)}"
            )
        return answer, refusal

    async def _post(self, server: BackendClient, turns: list[str]) -> ErrorReply:
        """The turns are the user's and the model's, in turn."""
        messages = [
            {"role": "assistant" if number % 2 else "user", "content": turn}
            for number, turn in enumerate(turns)
        ]
        body = {"model": self._visit.model.id, "messages": messages, "max_tokens": 1}
        sent = {**self._visit.credentials, "Content-Type": "application/json"}
        path = "/v1/chat/completions"
        async with await server.send("POST", path, sent, msgspec.json.encode(body)) as reply:
            try:
                return ErrorReply(read_error(await reply.read()), reply.status, reply.headers)
            except aiohttp.ClientError:
                raise Unreachable("its reply broke off") from None


async def _with_progress(what: str, work: Awaitable[T]) -> T:
    task, began = asyncio.ensure_future(work), time.monotonic()
    while not (await asyncio.wait([task], timeout=PROGRESS_SECONDS))[0]:
        if (waited := time.monotonic() - began) > PATIENCE_SECONDS:
            task.cancel()
            raise CommandFailed(f"gave up {what} after {PATIENCE_SECONDS} s")
        _say(f"  ... {what} ({waited:.0f} s)")
    return task.result()


def _describe(model: Model) -> str:
    def figure(name: str, known: Figure | None) -> list[str]:
        return [f"{name} {known.value} (from {known.source})"] if known else []

    limits, ceiling = model.limits, model.limits.ceiling
    facts = [*figure("window", limits.window), *figure("max_safe_ctx", limits.guard)]
    if limits.max_window:
        facts.append(f"held to {limits.max_window} by max_window")
    if ceiling:
        facts.append(
            f"ceiling {ceiling.value}"
            + ("" if ceiling.verified else f" (unverified, from {ceiling.source})")
        )
    if model.failure:
        facts.append(f"look-up failed: {model.failure}")
    state = "running" if model.target and model.target.running else "not running"
    return f"{shown(model.id or model.name)}: {', '.join([state, *(facts or ['limits unknown'])])}"


def _describe_pool(slots: Slots, is_shared: bool) -> str:
    if slots.count == 1:
        return "one slot, so no pool is shared"
    if is_shared:
        return (
            f"{slots.count} slots, taken to share one pool: a request waits until it fits beside "
            'the others. If each slot has its own memory, set pool = "separate"'
        )
    return (
        f"{slots.count} slots, taken to be separate: no request waits. If they share one pool, "
        'set pool = "shared"'
    )


def _advise(advice: str | None) -> None:
    if advice:
        _say(f"  note  {advice}")


def _say(line: str) -> None:
    print(line, flush=True)
