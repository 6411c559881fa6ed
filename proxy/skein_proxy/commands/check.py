"""`skein-proxy check`: test a live backend against the contract."""

import asyncio
import time
from collections.abc import Awaitable, Mapping
from dataclasses import dataclass
from typing import TypeVar

import aiohttp
import msgspec

from skein_proxy import app
from skein_proxy.backend import contract
from skein_proxy.backend.client import Backend, Credentials, Unreachable
from skein_proxy.backend.contract import Product, Refusal
from skein_proxy.backend.lookups import LookUpFailed
from skein_proxy.backend.windows import Model, Windows
from skein_proxy.commands import CommandFailed, bearer, shown
from skein_proxy.http import headers
from skein_proxy.logs import make_logger
from skein_proxy.settings import Settings
from skein_proxy.status.activity import Activity
from skein_proxy.window.limits import Figure

T = TypeVar("T")

PROGRESS_SECONDS = 5
PATIENCE_SECONDS = 900


@dataclass(frozen=True)
class Answer:
    status: int
    headers: Mapping[str, str]
    error: Mapping[str, object]

    def __str__(self) -> str:
        found = [
            f"{key} {self.error[key]!a:.200}"
            for key in ("type", "code", "message")
            if key in self.error
        ]
        if isinstance(self.error.get("error"), str):
            found.append(f"{self.error['error']!a:.200}")
        advice = ". Give the backend's key with --api-key" if self.status in (401, 403) else ""
        return ", ".join([f"status {self.status}", *found]) + advice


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
    log, backend = make_logger(settings), Backend(settings.backend)
    windows = Windows(backend, settings, Activity(log))
    try:
        model = await _survey(backend.url, windows, credentials, name)
        async with app.running(settings, log) as port:
            await _Trial(backend, windows, model, credentials).run(f"http://127.0.0.1:{port}")
    except (LookUpFailed, Unreachable) as cause:
        advice = ". Give its key with --api-key" if "answered 40" in str(cause) else ""
        raise CommandFailed(f"no usable answer from {backend.url}: {cause}{advice}") from None
    finally:
        await windows.close()
        await backend.close()
    _say("The backend keeps to the contract.")


async def _survey(url: str, windows: Windows, credentials: Credentials, name: str | None) -> Model:
    listing = await windows.ask(credentials).model_list()
    if not listing.data:
        raise CommandFailed(f"{url} lists no models at {contract.MODELS}. Is it a llama-server?")
    _say(f"{url} is {listing.product}.")
    models = list((await windows.survey(listing, credentials, None)).values())
    for model in models:
        _say(f"  {_describe(model)}")
    if name:
        await windows.refresh(model := windows.model(name), credentials)
        if model.id is None:
            raise CommandFailed(f"the backend has no model {shown(name)}")
        return model
    if running := [model for model in models if model.target and model.target.running]:
        return running[0]
    raise CommandFailed(
        "no model is running, so overflow was not tested. Name one to load with --model."
    )


class _Trial:
    def __init__(
        self, backend: Backend, windows: Windows, model: Model, credentials: Credentials
    ) -> None:
        self._backend = backend
        self._windows = windows
        self._model = model
        self._credentials = credentials

    async def run(self, proxy_url: str) -> None:
        model, limits = self._model, self._model.limits
        _say(f"Testing {shown(model.id)}.")
        answer = await _with_progress(
            "waiting for the model to load and answer", self._post(self._backend, "Hello")
        )
        if answer.status != 200:
            raise CommandFailed(f"a short prompt was not answered: {answer}")
        await self._windows.refresh(model, self._credentials)
        if model.failure:
            raise model.failure
        if limits.ceiling is None or not limits.ceiling.verified:
            raise CommandFailed(
                "drift: the model is running, but no route reports its window or max_safe_ctx"
            )
        _say(f"  ok  {_describe(model)}")
        window, guard = limits.values
        # A digit and a space are at least one token, and in most vocabularies two.
        text = "7 " * max(window or 0, contract.guard_allows(guard or 0) // 2 + 1)
        if guard:
            await self._expect_guard(text)
        if window and not (guard and window * 2 + 64 > contract.guard_allows(guard)):
            await self._expect_window("7 " * window, window)
        proxy = Backend(proxy_url)
        try:
            answer = await _with_progress(
                "waiting for the trimmed prompt to be read", self._post(proxy, text, True)
            )
        finally:
            await proxy.close()
        if answer.status != 200 or headers.TRIMMED not in answer.headers:
            raise CommandFailed(f"the trimmed retry was not answered: {answer}")
        _say(f"  ok  trimmed and answered: {answer.headers[headers.TRIMMED]}")

    async def _expect_guard(self, text: str) -> None:
        answer, refusal = await self._refusal(text)
        if not refusal.by_guard:
            raise CommandFailed(
                f"drift: expected the guard's code {contract.GUARD_CODE!r}, got {answer}"
            )
        if not refusal.max_safe_ctx:
            raise CommandFailed(
                f"drift: the guard's refusal has no usable {contract.MAX_SAFE_CTX_HEADER} header"
            )
        _say(
            f"  ok  the guard refuses: {answer.status} {contract.GUARD_CODE}, header {refusal.max_safe_ctx}"
        )

    async def _expect_window(self, text: str, window: int) -> None:
        answer, refusal = await self._refusal(text)
        if refusal.by_guard and self._windows.product is Product.SKEIN:
            return  # its cached limit is below the fit report's, so the window cannot be reached
        for field, value in (
            (contract.WINDOW_FIELD, refusal.window),
            (contract.PROMPT_TOKENS_FIELD, refusal.prompt_tokens),
        ):
            if not value:
                raise CommandFailed(f"drift: the refusal has no usable {field!r} field")
        if refusal.window != window:
            raise CommandFailed(
                f"drift: the refusal gives a window of {refusal.window}, the look-up {window}"
            )
        _say(
            f"  ok  the server refuses: {answer.status} {contract.OVERFLOW_TYPE}, {refusal.prompt_tokens} > {window}"
        )

    async def _refusal(self, text: str) -> tuple[Answer, Refusal]:
        answer = await _with_progress("waiting for the refusal", self._post(self._backend, text))
        refusal = contract.read_refusal(answer.error, answer.status, answer.headers)
        if refusal is None:
            raise CommandFailed(
                f"drift: an oversized prompt should get type {contract.OVERFLOW_TYPE!r}, but got {answer}"
            )
        return answer, refusal

    async def _post(self, server: Backend, text: str, as_history: bool = False) -> Answer:
        """As history the text is dropped whole, so the model is not kept reading a full window."""
        turns = ["Hello", "Hello", "Count.", text, "Say OK."] if as_history else [text]
        messages = [
            {"role": "assistant" if n % 2 else "user", "content": turn}
            for n, turn in enumerate(turns)
        ]
        body = msgspec.json.encode({"model": self._model.id, "messages": messages, "max_tokens": 1})
        sent = {**self._credentials, "Content-Type": "application/json"}
        async with await server.send("POST", "/v1/chat/completions", sent, body) as reply:
            try:
                return Answer(reply.status, reply.headers, contract.read_error(await reply.read()))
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
    if ceiling:
        facts.append(
            f"ceiling {ceiling.value}"
            + ("" if ceiling.verified else f" (unverified, from {ceiling.source})")
        )
    if model.failure:
        facts.append(f"look-up failed: {model.failure}")
    state = "running" if model.target and model.target.running else "not running"
    return f"{shown(model.id or model.name)}: {', '.join([state, *(facts or ['limits unknown'])])}"


def _say(line: str) -> None:
    print(line, flush=True)
