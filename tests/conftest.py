import os

import aiohttp
import pytest
from hypothesis import HealthCheck, settings

from scripts import llama
from tests.support.client import Client
from tests.support.doubles import Front, Skein
from tests.support.servers import ProxyProcess, start_tiny

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=150,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


def pytest_addoption(parser):
    parser.addoption(
        "--agents", action="store_true", help="also run the real agents (installs them)"
    )


@pytest.fixture(scope="session")
def has_llama():
    try:
        llama.find_server()
        llama.model("tiny")
    except llama.Unavailable as error:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(str(error))


@pytest.fixture(scope="session")
def server(has_llama):
    """A real llama-server with the strict template and a window of 2048, shared by all tests."""
    started = start_tiny(2048)
    yield started
    started.stop()


@pytest.fixture
def own_server(has_llama):
    """A llama-server, not yet started, that a test may relaunch."""
    mine = llama.LlamaServer()
    yield mine
    mine.stop()


@pytest.fixture
async def http():
    connector = aiohttp.TCPConnector(limit=0)
    timeout = aiohttp.ClientTimeout(total=90)
    async with aiohttp.ClientSession(
        connector=connector, timeout=timeout, cookie_jar=aiohttp.DummyCookieJar()
    ) as made:
        yield made


@pytest.fixture
async def start_proxy(http):
    """Starts the installed command in front of a backend. Keywords become settings."""
    started = []

    def start(backend, **settings):
        started.append(process := ProxyProcess(getattr(backend, "url", backend), **settings))
        return Client(http, process.url, process, getattr(backend, "calls", []))

    yield start
    for process in started:
        process.stop()
    for process in started:
        assert "internal error" not in process.log_text(), process.log_text()


@pytest.fixture
async def serve(aiohttp_server):
    """Runs one of the doubles on a free port."""

    async def start(double):
        double.url = str((await aiohttp_server(double.app())).make_url("")).rstrip("/")
        return double

    return start


@pytest.fixture
async def tap(serve, server):
    """The shared llama-server, behind a relay that records every call."""
    return await serve(Front(server.url))


@pytest.fixture
async def skein(serve, server):
    return await serve(Skein(server.url, ctx=2048, max_safe_ctx=1628))
