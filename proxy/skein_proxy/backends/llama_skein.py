"""llama-skein: a llama-swap with a guard, which refuses by bytes before it loads a model."""

import asyncio
import contextlib
import re
from dataclasses import replace
from urllib.parse import quote

from skein_proxy.apis.base import Json, positive_int
from skein_proxy.backends.caller import Caller, CallFailed
from skein_proxy.backends.listing import Listing
from skein_proxy.backends.llama_swap import FrontEnd, fits_in_path
from skein_proxy.backends.protocol import CannotLoad, Dropped, ErrorReply, Refusal, Setback, Target
from skein_proxy.backends.reports import at, entries_at, limit_at
from skein_proxy.window.guard import Guard

CEILING_HEADER = "X-Skein-Max-Safe-Ctx"  # the proxy advertises its own ceiling under this name
GUARD = Guard("llama-skein", ("chat", "messages"), bytes_per_token=3, bytes_per_message=8)
GUARD_CODE = "prompt_over_max_safe_ctx"
DROPPED_CODE = "backend_exited"
CANNOT_LOAD_TYPE = "context_too_large"

_RELOAD_SECONDS = 60
_POLL_SECONDS = 0.25


class LlamaSkein(FrontEnd):
    name = "llama-skein"
    guard = GUARD

    def __init__(self) -> None:
        # A shrink stops every model, so concurrent requests share one.
        self._shrinking = asyncio.Lock()

    async def find(self, name: str, listing: Listing, ask: Caller) -> Target:
        if not name:
            name = next((each["id"] for each in listing.entries if each.get("default") is True), "")
        elif not listing.find(name) and fits_in_path(name):
            # Aliases are not listed, but the fit report gives the real id.
            name = str(at(await ask.get(_fit_path(name)), "model") or name)
        entry = listing.find(name)
        if not (entry and fits_in_path(name)):
            return Target()
        size = limit_at(entry, "context_length")  # only an echo of the command line
        return Target(name, entry.get("state") == "ready", configured=size)

    async def read_guard(self, target: Target, ask: Caller) -> int | None:
        if not target.id:
            return None
        report = await ask.get("/api/fit") if ask.surveying else None
        fits = [fit for fit in entries_at(report, "models", "model") if fit["model"] == target.id]
        return limit_at(fits[0] if fits else await ask.get(_fit_path(target.id)), "max_safe_ctx")

    @staticmethod
    def read_setback(reply: ErrorReply) -> Setback | None:
        error = reply.error
        if error.get("code") == DROPPED_CODE:
            return Dropped()
        if error.get("type") == CANNOT_LOAD_TYPE:
            sizes = error.get("max_ctx"), error.get("requested_ctx")
            return CannotLoad(*map(positive_int, sizes))
        refusal = FrontEnd.read_setback(reply)
        if not isinstance(refusal, Refusal):
            return refusal
        if error.get("code") == GUARD_CODE:
            header = reply.headers.get(CEILING_HEADER, "")
            limit = positive_int(int(header)) if re.fullmatch("[0-9]{1,12}", header) else None
            return replace(refusal, form="guard", max_safe_ctx=limit)
        return replace(refusal, form="behind_skein") if reply.status == 413 else refusal

    @staticmethod
    def is_loading_text(event: Json) -> bool:
        return event.get("skein_loading") is True

    async def shrink(self, target: Target, setback: CannotLoad, ask: Caller) -> bool:
        """Lower the model's ctx_size, and return True once the backend lists the new size.

        The backend rewrites the user's config file, stops every model, and reloads the file.
        """
        size = setback.max_ctx
        if not (target.id and size and size < (setback.requested_ctx or 0)):
            return False
        try:
            async with asyncio.timeout(_RELOAD_SECONDS), self._shrinking:
                configured = await self._configured(target.id, ask)
                if configured is None or configured > size:
                    path = f"/api/models/config/{quote(target.id, safe='')}"
                    await ask.anew(_RELOAD_SECONDS).call("PATCH", path, {"ctx_size": size})
                    while configured != size:
                        await asyncio.sleep(_POLL_SECONDS)
                        with contextlib.suppress(CallFailed):  # it is between two configs
                            configured = await self._configured(target.id, ask)
        except (TimeoutError, CallFailed):
            return False
        return True

    async def _configured(self, model: str, ask: Caller) -> int | None:
        return (await self.find(model, await Listing.fetch(ask.anew()), ask)).configured


def _fit_path(model: str) -> str:
    return f"/api/fit/{quote(model, safe='')}"
