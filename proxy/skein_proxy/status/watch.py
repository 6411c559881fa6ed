"""Looking at the backend for an open page. No model is loaded or kept loaded by that."""

import asyncio
import time
from dataclasses import replace

from skein_proxy.backends.caller import CallFailed
from skein_proxy.backends.catalog import Catalog
from skein_proxy.backends.catalogs import Catalogs
from skein_proxy.backends.client import Credentials
from skein_proxy.backends.listing import Listing

_FRESH_SECONDS = 1.5  # so that any number of open pages cost the backend as much as one
# The longest that a page waits: when it is opened, and when it refreshes and can use the last look.
_HOLD_SECONDS, _REFRESH_HOLD_SECONDS = 1.0, 0.2
_OPEN_SECONDS = 5.0  # since the last look, within which a page counts as open


async def survey(catalogs: Catalogs, credentials: Credentials) -> None:
    """Look up every model that is listed or known. Raises `CallFailed`."""
    for catalog in [catalog for catalog in catalogs if catalog.known()] or [catalogs.at()]:
        await _survey(catalog, credentials)


async def _survey(catalog: Catalog, credentials: Credentials) -> None:
    ask = replace(catalog.caller(credentials), surveying=True)
    listed = (await catalog.survey(await Listing.fetch(ask), ask, None)).values()
    for model in catalog.known():
        if model not in listed:
            await asyncio.wait([catalog.look_up(model, ask)])


class Watch:
    """Looks up the models for an open page.

    It has no API key, so of a backend that wants one it learns only that it answers.
    """

    def __init__(self, catalogs: Catalogs) -> None:
        self._catalogs = catalogs
        self._looking: asyncio.Task[None] | None = None
        self._looked_at = -_OPEN_SECONDS
        self.failure: CallFailed | None = None  # of the last look

    async def look(self) -> None:
        is_open = time.monotonic() - self._looked_at < _OPEN_SECONDS
        is_idle = self._looking is None or self._looking.done()
        if is_idle and time.monotonic() - self._looked_at >= _FRESH_SECONDS:
            self._looking = asyncio.create_task(self._look())
        if self._looking:
            await asyncio.wait(
                [self._looking], timeout=_REFRESH_HOLD_SECONDS if is_open else _HOLD_SECONDS
            )

    def close(self) -> None:
        if self._looking:
            self._looking.cancel()

    async def _look(self) -> None:
        self._looked_at = time.monotonic()
        try:
            await survey(self._catalogs, {})
        except CallFailed as failure:
            self.failure = failure
            for catalog in self._catalogs if not (failure.status or failure.timed_out) else ():
                catalog.lost_backend()
        else:
            self.failure = None
