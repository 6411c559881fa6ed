"""Giving a burst's memory back to the system once no request is open. The allocator would keep it.

Memory goes back a page at a time, and the few thousand small objects that outlive a burst lie scattered
across it, each holding a page. So they are dropped, or made anew, which packs them together.
"""

import asyncio
import contextlib
import gc
import sys
from collections.abc import Callable

from aiohttp.http import RawRequestMessage

from skein_proxy import process

_QUIET_SECONDS = 3
_SETTLE_SECONDS = 0.1  # for the loop to let go of its handles
_WORTH_TIDYING = 4 << 20  # bytes that requests have taken
_BESIDE_THE_BODY = 32 << 10  # bytes of one request's own objects
_LONGEST_FREE_LIST = 255


class Tidier:
    """`repack` makes our own long-lived objects anew."""

    def __init__(self, repack: Callable[[], None]) -> None:
        self._repack = repack
        self._open = 0
        self._bytes = 0
        self._due = False

    def request_began(self) -> None:
        self._open += 1

    def request_ended(self, body_bytes: int) -> None:
        self._open -= 1
        self._bytes += body_bytes + _BESIDE_THE_BODY
        if not (self._open or self._due) and self._bytes > _WORTH_TIDYING:
            self._due = True
            asyncio.get_running_loop().call_later(_QUIET_SECONDS, self._tidy)

    def _tidy(self) -> None:
        self._due = False
        if self._open:
            return
        self._bytes = 0
        # The interpreter's attribute cache keeps names that were made for a single look-up.
        if sys.version_info >= (3, 13):
            sys._clear_internal_caches()
        else:
            sys._clear_type_cache()
        gc.collect()
        self._repack()
        _renew_free_lists()
        asyncio.get_running_loop().call_later(_SETTLE_SECONDS, process.release_free_pages)


def _renew_free_lists() -> None:
    """asyncio, uvloop and aiohttp keep spent objects of these kinds for reuse.

    Making twice as many uses up the kept ones. A list is freed from its end, so the new ones take their place.
    """
    loop, times = asyncio.get_running_loop(), range(2 * _LONGEST_FREE_LIST)
    future = loop.create_future()
    made: list[object] = [iter(future) for _ in times]
    with contextlib.suppress(
        TypeError
    ):  # without aiohttp's C parser it is a plain tuple, and none is kept
        made += [RawRequestMessage.__new__(RawRequestMessage) for _ in times]  # type: ignore[call-arg]
    made += [loop.call_soon(int) for _ in times]
    made += [loop.call_later(_SETTLE_SECONDS / 4, int) for _ in times]
    loop.call_later(_SETTLE_SECONDS / 2, made.clear)
