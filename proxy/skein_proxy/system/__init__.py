"""Everything that differs between Windows and the other systems. Both give the same names."""

import sys

if sys.platform == "win32":
    from skein_proxy.system import powershell as shell
    from skein_proxy.system import windows as process
    from skein_proxy.system import windows_programs as programs
else:
    from skein_proxy.system import posix as process
    from skein_proxy.system import posix_programs as programs
    from skein_proxy.system import sh as shell

__all__ = ["process", "programs", "shell"]
