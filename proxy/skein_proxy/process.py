"""Process-wide limits and tuning for serving. Each was found by the benchmarks."""

import contextlib
import ctypes
import gc
import platform
import resource
import sys

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD, _M_ARENA_MAX = -1, -3, -8  # from glibc's malloc.h


def prepare() -> None:
    # Each stream takes two sockets, and the usual soft limit is 1024.
    with contextlib.suppress(ValueError):
        soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, min(hard, 65536)), hard))
    sys.setswitchinterval(0.001)  # a large trim runs in a thread, and streams must get their turn
    gc.freeze()  # the modules are here to stay, so collections need not walk them
    if platform.libc_ver()[0] == "glibc":
        # Left to adapt, glibc hands back the pages of each ordinary body and faults them in again
        # for the next, which doubles a request's cost, and keeps those of a huge body for good.
        glibc = ctypes.CDLL(None)
        glibc.mallopt(_M_MMAP_THRESHOLD, 1 << 20)
        glibc.mallopt(_M_TRIM_THRESHOLD, 4 << 20)
        glibc.mallopt(_M_ARENA_MAX, 1)
