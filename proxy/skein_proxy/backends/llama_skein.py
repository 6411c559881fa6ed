"""llama-skein: a llama-swap with a guard, which refuses by bytes before it loads a model."""

import asyncio
import contextlib
import re
from dataclasses import replace
from urllib.parse import quote

from pydantic import OnErrorOmit

from skein_proxy.apis.base import Json, positive_int
from skein_proxy.backends.caller import Answer, Caller, CallFailed, Limit
from skein_proxy.backends.listing import Listed, Listing
from skein_proxy.backends.llama_swap import LlamaSwap, fits_in_path
from skein_proxy.backends.protocol import CannotLoad, ErrorReply, Refusal, Setback, Target
from skein_proxy.window.guard import Guard

CEILING_HEADER = "X-Skein-Max-Safe-Ctx"  # the proxy advertises its own ceiling under this name
GUARD = Guard("llama-skein", ("chat", "messages"), bytes_per_token=3, bytes_per_message=8)
GUARD_CODE = "prompt_over_max_safe_ctx"
CANNOT_LOAD_TYPE = "context_too_large"

_RELOAD_SECONDS = 60
_POLL_SECONDS = 0.25


class Entry(Listed):
    context_length: Limit = None  # only an echo of the command line
    state: object = None
    default: object = None


class Fit(Answer):
    model: str = ""
    max_safe_ctx: Limit = None


class FitList(Answer):
    models: list[OnErrorOmit[Fit]]


class LlamaSkein(LlamaSwap):
    name = "llama-skein"
    guard = GUARD

    def __init__(self) -> None:
        self._shrinking = asyncio.Lock()  # it stops every model, so concurrent requests share one

    async def find(self, name: str, listing: Listing, ask: Caller) -> Target:
        entries = {entry.id: entry for entry in listing.entries(Entry) if fits_in_path(entry.id)}
        if not name:
            name = next((entry.id for entry in entries.values() if entry.default is True), "")
        elif name not in entries and fits_in_path(name):
            # Aliases are not listed, but the fit report gives the real id.
            fit = await ask.get(_fit_path(name), Fit)
            name = fit.model if fit else name
        if name not in entries:
            return Target()
        entry = entries[name]
        return Target(entry.id, entry.state == "ready", configured=entry.context_length)

    async def read_guard(self, target: Target, ask: Caller) -> int | None:
        if not target.id:
            return None
        report = await ask.get("/api/fit", FitList) if ask.surveying else None
        fits = [fit for fit in report.models if fit.model == target.id] if report else []
        fit = fits[0] if fits else await ask.get(_fit_path(target.id), Fit)
        return fit.max_safe_ctx if fit else None

    def read_setback(self, reply: ErrorReply) -> Setback | None:
        error = reply.error
        if error.get("type") == CANNOT_LOAD_TYPE:
            sizes = error.get("max_ctx"), error.get("requested_ctx")
            return CannotLoad(*map(positive_int, sizes))
        refusal = super().read_setback(reply)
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
        """This rewrites the user's config file, stops every model, and reloads the file."""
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
