"""The long-lived parts that all requests share."""

from dataclasses import dataclass, field

from skein_proxy.backends.catalog import Catalog
from skein_proxy.backends.client import BackendClient
from skein_proxy.fit.counter import Counts
from skein_proxy.fit.thread import Threads


@dataclass(frozen=True)
class Services:
    client: BackendClient
    catalog: Catalog
    restates_usage: bool  # a trimmed reply's usage is that of the untrimmed prompt
    may_shrink: bool  # a model that does not load is configured smaller
    threads: Threads = field(default_factory=Threads)
    counts: Counts = field(default_factory=Counts)

    async def close(self) -> None:
        await self.catalog.close()
        await self.client.close()
