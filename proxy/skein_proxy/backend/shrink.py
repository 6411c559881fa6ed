"""Lowering the configured size of a model that llama-skein cannot load. Opt-in: it rewrites their config."""

import asyncio

from skein_proxy.backend import contract
from skein_proxy.backend.client import Backend, Credentials, Unreachable
from skein_proxy.backend.contract import CannotLoad
from skein_proxy.backend.lookups import LookUpFailed
from skein_proxy.backend.windows import Model, Windows

RELOAD_SECONDS = 60
_POLL_SECONDS = 0.25


class Shrinker:
    def __init__(self, backend: Backend, windows: Windows) -> None:
        self._backend = backend
        self._windows = windows
        self._lock = (
            asyncio.Lock()
        )  # each PATCH stops every model, so concurrent requests share one

    async def shrink(self, model: Model, refusal: CannotLoad, credentials: Credentials) -> bool:
        """Whether the model is now configured at a size that the backend says will load."""
        size = refusal.max_ctx
        if not (size and model.id and refusal.requested_ctx and size < refusal.requested_ctx):
            return False
        try:
            async with asyncio.timeout(RELOAD_SECONDS), self._lock:
                configured = await self._configured(model.id, credentials)
                if configured is None or configured > size:
                    change = {contract.CTX_SIZE_FIELD: size}
                    status, _ = await self._backend.call(
                        "PATCH", contract.config_path(model.id), credentials, change
                    )
                    if status >= 300:
                        return False
                    await self._reloaded(model.id, size, credentials)
        except (TimeoutError, Unreachable, LookUpFailed):
            return False
        model.schedule.arm()
        await self._windows.refresh(model, credentials)
        return True

    async def _reloaded(self, model: str, size: int, credentials: Credentials) -> None:
        while True:
            await asyncio.sleep(_POLL_SECONDS)
            try:
                if await self._configured(model, credentials) == size:
                    return
            except LookUpFailed:
                continue  # it is between two configs

    async def _configured(self, model: str, credentials: Credentials) -> int | None:
        listed = (await self._windows.ask(credentials).model_list()).find(model)
        return listed.context_length if listed else None
