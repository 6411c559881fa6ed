"""What a web page may read. The backend decides, and we apply its CORS headers to what we add."""

from collections.abc import Mapping

from aiohttp import hdrs
from cachetools import LRUCache
from multidict import CIMultiDict

from skein_proxy.http import headers

_GRANTS = (hdrs.ACCESS_CONTROL_ALLOW_ORIGIN, hdrs.ACCESS_CONTROL_ALLOW_CREDENTIALS)
_OURS = ", ".join([headers.CEILING, headers.VERIFIED, headers.TRIMMED, headers.REQUEST_ID])
_MOST_ORIGINS = 256


class Grants:
    """What the backend last allowed each origin, for responses that we write in its place."""

    def __init__(self) -> None:
        self._by_origin: LRUCache[str, dict[str, str]] = LRUCache(_MOST_ORIGINS)

    def note(self, sent: Mapping[str, str], answered: Mapping[str, str]) -> None:
        if origin := sent.get(hdrs.ORIGIN):
            self._by_origin[origin] = {name: answered[name] for name in _GRANTS if name in answered}

    def of(self, origin: str) -> dict[str, str] | None:
        """Return the CORS headers that the backend gave this origin, or None if not yet asked."""
        return self._by_origin.get(origin)


def expose_ours(response_headers: CIMultiDict[str]) -> None:
    """Let a page that may read the reply read our headers too."""
    if response_headers.get(hdrs.ACCESS_CONTROL_ALLOW_ORIGIN):
        response_headers.add(hdrs.ACCESS_CONTROL_EXPOSE_HEADERS, _OURS)
