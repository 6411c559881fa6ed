"""Our public headers, and the rules for which of the others cross the proxy."""

import random
from collections.abc import Mapping

from aiohttp import hdrs
from multidict import CIMultiDict, CIMultiDictProxy, istr

from skein_proxy.backends import CEILING_HEADER
from skein_proxy.window.limits import Ceiling

CEILING = istr(CEILING_HEADER)
VERIFIED = istr("X-Skein-Ctx-Verified")
TRIMMED = istr("X-Skein-Trimmed")
TRIM = istr("X-Skein-Trim")
REQUEST_ID = istr("X-Request-Id")

_HOP_BY_HOP = frozenset(
    {"connection", "keep-alive", "te", "trailer", "transfer-encoding", "upgrade"}
    | {"proxy-authenticate", "proxy-authorization", "proxy-connection"}
)
_NOT_TO_BACKEND = _HOP_BY_HOP | {"host", "content-length", "expect", TRIM.lower()}
_LONGEST_CLIENT = 40
_DECODED = ("gzip", "deflate", "br", "zstd")  # aiohttp undoes these as it reads


def for_backend(headers: CIMultiDictProxy[str]) -> CIMultiDict[str]:
    return without_coding(_end_to_end(headers, _NOT_TO_BACKEND))


def for_client(headers: CIMultiDictProxy[str]) -> CIMultiDict[str]:
    return _end_to_end(headers, _HOP_BY_HOP)


def without_coding(headers: CIMultiDict[str]) -> CIMultiDict[str]:
    """Remove `Content-Encoding` from the headers of a body that aiohttp has decompressed."""
    if headers.get(hdrs.CONTENT_ENCODING, "").lower() in _DECODED:
        del headers[hdrs.CONTENT_ENCODING]
    return headers


def add_ceiling(headers: CIMultiDict[str], ceiling: Ceiling | None) -> None:
    if ceiling:
        headers[CEILING] = str(ceiling.value)
        headers[VERIFIED] = "true" if ceiling.verified else "false"


def client_name(headers: Mapping[str, str]) -> str:
    """The start of the User-Agent, which names the program."""
    name = headers.get(hdrs.USER_AGENT, "")[:_LONGEST_CLIENT].partition(" (")[0]
    return name if name.isprintable() else ascii(name)


def request_id(headers: Mapping[str, str]) -> str:
    given = headers.get(REQUEST_ID, "")
    usable = 0 < len(given) <= 200 and given.isascii() and given.isprintable()
    return given if usable else random.randbytes(8).hex()


def _end_to_end(headers: CIMultiDictProxy[str], unwanted: frozenset[str]) -> CIMultiDict[str]:
    kept = headers.copy()
    if hdrs.CONNECTION in kept:
        unwanted |= {
            name.strip() for name in ",".join(kept.getall(hdrs.CONNECTION)).lower().split(",")
        }
    for name in unwanted.intersection(map(str.lower, headers)):
        del kept[name]
    if "".join(kept.values()).isascii():
        return kept
    # aiohttp writes headers as UTF-8, and raises on the stray bytes that it accepted when reading.
    return CIMultiDict(
        (name, value.encode(errors="replace").decode()) for name, value in kept.items()
    )
