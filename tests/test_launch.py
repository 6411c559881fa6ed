import platform
import sys

import psutil
import pytest

from skein_proxy import __version__
from tests.support.client import run_command

pytestmark = pytest.mark.skipif(
    platform.libc_ver()[0] != "glibc", reason="the allocator is chosen on glibc alone"
)

# Only Python's own allocator counts its blocks.
SCRIPT = """#!/another/python
import atexit, sys
from skein_proxy.launch import main
atexit.register(lambda: print("pymalloc" if sys.getallocatedblocks() else "malloc", sys.flags.optimize))
main()
"""


@pytest.mark.parametrize(
    ("given", "flags", "used"),
    [("", "-O", "malloc"), ("pymalloc", "-O", "pymalloc"), ("", "-OE", "pymalloc")],
)
async def test_the_same_interpreter_runs_on_malloc_unless_told_otherwise(
    tmp_path, given, flags, used
):
    (script := tmp_path / "script").write_text(SCRIPT)
    script.chmod(0o755)
    code, output, _ = await run_command(
        "-B", flags, script, "--version", program=sys.executable, PYTHONMALLOC=given
    )
    assert (code, output.splitlines()) == (0, [f"skein-proxy {__version__}", f"{used} 1"])


async def test_the_command_keeps_its_process_and_its_name(start_proxy, monkeypatch):
    monkeypatch.delenv("PYTHONMALLOC", raising=False)
    process = psutil.Process(
        start_proxy("http://127.0.0.1:1").process.process.pid
    )  # the backend is never called
    assert (process.environ()["PYTHONMALLOC"], process.name(), process.children()) == (
        "malloc",
        "skein-proxy",
        [],
    )
