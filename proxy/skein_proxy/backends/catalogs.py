"""One catalog for each path prefix under which clients reach the backend.

A server may keep all its routes under a prefix that only the client's URL names, and a gateway may
have another server behind each prefix. So a look-up goes to the prefix of its request.
"""

from collections.abc import Iterator

from cachetools import LRUCache

from skein_proxy.backends.catalog import Catalog, Observer
from skein_proxy.backends.client import BackendClient
from skein_proxy.backends.model import Model, Rules

_MOST_PREFIXES = 16  # a limit is needed because prefixes come from clients


class Catalogs:
    def __init__(self, client: BackendClient, rules: Rules, observer: Observer) -> None:
        self._parts = client, rules, observer
        self._root = Catalog(*self._parts)
        self._prefixed: LRUCache[str, Catalog] = LRUCache(_MOST_PREFIXES)

    def __iter__(self) -> Iterator[Catalog]:
        return iter([self._root, *self._prefixed.values()])

    def at(self, prefix: str = "") -> Catalog:
        if prefix and prefix not in self._prefixed:
            self._prefixed[prefix] = Catalog(*self._parts, prefix=prefix)
        return self._prefixed[prefix] if prefix else self._root

    @property
    def main(self) -> Catalog:
        """The first catalog that has found models. It serves routes that name no prefix."""
        return next((catalog for catalog in self if catalog.known()), self._root)

    def queued(self) -> tuple[int, int]:
        """How many requests are waiting for a pool, and how many are running."""
        pools = [pool for catalog in self for pool in catalog.pools.values()]
        return sum(len(pool.waiting) for pool in pools), sum(len(pool.running) for pool in pools)

    def known(self) -> list[Model]:
        return [model for catalog in self for model in catalog.known()]
