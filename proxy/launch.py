"""The installed command. It chooses Python's allocator, which can only be done before the interpreter starts."""

import contextlib
import os
import platform
import sys


def main() -> int:
    # Python's own allocator keeps a whole megabyte for as long as one object in it lives, so a burst's
    # memory never goes back. glibc gives it back page by page. Free-threaded builds ("t") refuse the choice.
    if not os.environ.get("PYTHONMALLOC") and platform.libc_ver()[0] == "glibc" and "t" not in sys.abiflags:
        with contextlib.suppress(OSError):  # the script may have been handed to an interpreter, and not be executable
            os.execve(sys.argv[0], sys.argv, os.environ | {"PYTHONMALLOC": "malloc"})
    from proxy import cli  # only now, so that the imports are paid for once

    return cli.main()
