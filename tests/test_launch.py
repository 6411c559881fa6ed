import platform

import psutil
import pytest

pytestmark = pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="the allocator is chosen on glibc alone")

NOWHERE = "http://127.0.0.1:1"  # never called


@pytest.mark.parametrize(("given", "used"), [("", "malloc"), ("pymalloc", "pymalloc")])
async def test_the_command_runs_on_malloc_unless_told_otherwise(start_proxy, monkeypatch, given, used):
    monkeypatch.setenv("PYTHONMALLOC", given)
    proxy = start_proxy(NOWHERE)
    process = psutil.Process(proxy.process.process.pid)
    assert (await proxy.get("/_proxy/health")).status == 200
    assert process.environ()["PYTHONMALLOC"] == used
    assert process.children() == []
    assert process.name() == "skein-proxy"
