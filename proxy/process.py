"""Process-wide limits and tuning for serving. Each was found by the benchmarks."""

import asyncio
import contextlib
import ctypes
import gc
import platform
import resource
import sys

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD, _M_ARENA_MAX = -1, -3, -8  # from glibc's malloc.h
_GLIBC = ctypes.CDLL(None) if platform.libc_ver()[0] == "glibc" else None

_QUIET_SECONDS = 3
_WORTH_TIDYING = 4 << 20  # bytes of requests


def prepare() -> None:
    # Each stream takes two sockets, and the usual soft limit is 1024.
    with contextlib.suppress(ValueError):
        soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, min(hard, 65536)), hard))
    sys.setswitchinterval(0.001)  # a large trim runs in a thread, and streams must get their turn
    gc.freeze()  # the modules are here to stay, so collections need not walk them
    if _GLIBC:
        # Left to adapt, glibc hands back the pages of each ordinary body and faults them in again for
        # the next, which doubles a request's cost, while it keeps those of a huge body for good.
        _GLIBC.mallopt(_M_MMAP_THRESHOLD, 1 << 20)
        _GLIBC.mallopt(_M_TRIM_THRESHOLD, 4 << 20)
        _GLIBC.mallopt(_M_ARENA_MAX, 1)


class Tidier:
    """Gives a burst's memory back to the system once no request is open. The allocators would keep it."""

    def __init__(self) -> None:
        self._open = 0
        self._bytes = 0
        self._due = False

    def request_began(self) -> None:
        self._open += 1

    def request_ended(self, body_bytes: int) -> None:
        self._open -= 1
        self._bytes += body_bytes
        if not (self._open or self._due) and self._bytes > _WORTH_TIDYING:
            self._due = True
            asyncio.get_running_loop().call_later(_QUIET_SECONDS, self._tidy)

    def _tidy(self) -> None:
        self._due = False
        if self._open:
            return
        self._bytes = 0
        gc.collect()
        if _GLIBC:
            _GLIBC.malloc_trim(0)
