"""The long-lived parts that all requests share."""

import asyncio
import contextlib
from collections.abc import Mapping
from dataclasses import dataclass, field

from aiohttp import ClientResponse

from skein_proxy.apis.mending.patient import Memo
from skein_proxy.apis.opening import Openings
from skein_proxy.backends.catalogs import Catalogs
from skein_proxy.backends.client import BackendClient, Unreachable
from skein_proxy.fit.counter import Counts
from skein_proxy.fit.request import Slimming
from skein_proxy.fit.thread import Threads
from skein_proxy.http import errors
from skein_proxy.http.cors import Grants

_PREFLIGHT_SECONDS = 0.5


@dataclass(frozen=True)
class Services:
    client: BackendClient
    catalogs: Catalogs
    restates_usage: bool  # a trimmed reply's usage is that of the untrimmed prompt
    may_shrink: bool  # a model that does not load is configured smaller
    slim_tools: Slimming
    mends_roles: bool  # messages may be moved or joined, for the chat template
    inspects: bool  # the page may show the text of prompts
    keep_alive_seconds: float  # of silence, after which a stream gets empty events
    threads: Threads = field(default_factory=Threads)
    counts: Counts = field(default_factory=Counts)
    memo: Memo = field(default_factory=Memo)
    openings: Openings = field(default_factory=Openings)
    grants: Grants = field(default_factory=Grants)

    async def send(
        self, method: str, target: str, headers: Mapping[str, str], body: bytes, decompress: bool
    ) -> ClientResponse:
        """Pass a client's request on. The caller releases the response."""
        try:
            response = await self.client.send(method, target, headers, body, decompress)
        except Unreachable as cause:
            for catalog in self.catalogs:
                catalog.lost_backend()
            raise errors.unreachable(self.client.url, cause) from None
        self.grants.note(headers, response.headers)
        return response

    async def granted_to(self, origin: str, target: str) -> Mapping[str, str]:
        """The CORS headers that the backend sends to this origin, asking as a browser would."""
        if self.grants.of(origin) is None:
            preflight = {"Origin": origin, "Access-Control-Request-Method": "POST"}
            with contextlib.suppress(errors.Failure, TimeoutError):
                async with asyncio.timeout(_PREFLIGHT_SECONDS):
                    (await self.send("OPTIONS", target, preflight, b"", False)).release()
        return self.grants.of(origin) or {}

    async def close(self) -> None:
        for catalog in self.catalogs:
            await catalog.close()
        await self.client.close()
