import json

import pytest
import structlog

from skein_proxy import tidier
from skein_proxy.app import Proxy
from skein_proxy.fit.memory import Memory
from skein_proxy.settings import Settings
from tests.support.client import Client, until
from tests.support.conversations import request, tool_loop
from tests.support.doubles import answering


@pytest.mark.parametrize("can_count", [True, False])
async def test_tidying_forgets_nothing(http, tap, aiohttp_raw_server, monkeypatch, can_count):
    """The turn after it takes the same calls and sends the same bytes as on a proxy that was left alone."""
    monkeypatch.setattr(tidier, "_QUIET_SECONDS", 0)
    if not can_count:
        tap.hooks["/tokenize"] = tap.hooks["/apply-template"] = answering(404)
    seen = []
    for tidied in (False, True):
        monkeypatch.setattr(tidier, "_WORTH_TIDYING", 0 if tidied else 1 << 40)
        proxy = Proxy(Settings(backend=tap.url), structlog.wrap_logger(structlog.ReturnLogger()))
        services, first = proxy.services, proxy.services.skimmer
        client = Client(
            http, str((await aiohttp_raw_server(proxy.handle)).make_url("")).rstrip("/")
        )
        try:
            await client.post(
                "chat", request("chat", tool_loop(40, 120)), {"X-Request-Id": "before-tidying"}
            )
            await until(lambda: (services.skimmer is not first) == tidied)  # noqa: B023
            body = json.dumps(request("chat", tool_loop(41, 120))).encode()
            assert services.skimmer.peek(body).skipped.hashes
            tap.calls.clear()
            assert (await client.post("chat", body)).assert_answered().trimmed
            seen.append([(call.path, call.body) for call in tap.calls])
            assert b"before-tidying" in (await client.get("/_proxy/")).body
        finally:
            await services.close()
    assert seen[0] == seen[1]


async def test_what_a_lost_backend_taught_is_not_kept(http, tap, aiohttp_raw_server):
    proxy = Proxy(Settings(backend=tap.url), structlog.wrap_logger(structlog.ReturnLogger()))
    client = Client(http, str((await aiohttp_raw_server(proxy.handle)).make_url("")).rstrip("/"))
    knowledge = proxy.services.fitter.knowledge
    try:
        await client.chat(tool_loop(40, 120))
        assert knowledge.templates
        assert knowledge.memory != Memory()
        proxy.services.windows.lost_backend()
        assert (knowledge.templates, knowledge.memory) == ({}, Memory())
        assert (await client.chat(tool_loop(41, 120))).assert_answered().trimmed
    finally:
        await proxy.services.close()
