"""The installed command. It chooses Python's allocator, which can only be done before the interpreter starts."""

import contextlib
import os
import platform
import sys


def main() -> int:
    if platform.libc_ver()[0] == "glibc":
        # Python's own allocator keeps a whole megabyte for as long as one object in it lives, so a burst's
        # memory never goes back. glibc gives it back page by page. Free-threaded builds ("t") refuse the choice.
        if not (
            os.environ.get("PYTHONMALLOC") or sys.flags.ignore_environment or "t" in sys.abiflags
        ):
            os.execve(
                sys.executable,
                [sys.executable, *sys.orig_argv[1:]],
                os.environ | {"PYTHONMALLOC": "malloc"},
            )
        with contextlib.suppress(OSError), open("/proc/self/comm", "w") as name:
            name.write("skein-proxy")  # or else `top` and `pkill` would know it as python
    from skein_proxy import cli  # only now, so that the imports are paid for once

    return cli.main()
