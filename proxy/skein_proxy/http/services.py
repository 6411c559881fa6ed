"""The long-lived parts that all requests share."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from aiohttp import ClientResponse

from skein_proxy.backends.catalog import Catalog
from skein_proxy.backends.client import BackendClient, Unreachable
from skein_proxy.fit.counter import Counts
from skein_proxy.fit.thread import Threads
from skein_proxy.http import errors


@dataclass(frozen=True)
class Services:
    client: BackendClient
    catalog: Catalog
    restates_usage: bool  # a trimmed reply's usage is that of the untrimmed prompt
    may_shrink: bool  # a model that does not load is configured smaller
    slims_tools: bool  # descriptions may be shortened
    threads: Threads = field(default_factory=Threads)
    counts: Counts = field(default_factory=Counts)

    async def send(
        self, method: str, target: str, headers: Mapping[str, str], body: bytes, decompress: bool
    ) -> ClientResponse:
        """Pass a client's request on. The caller releases the response."""
        try:
            return await self.client.send(method, target, headers, body, decompress)
        except Unreachable as cause:
            self.catalog.lost_backend()
            raise errors.unreachable(self.client.url, cause) from None

    async def close(self) -> None:
        await self.catalog.close()
        await self.client.close()
