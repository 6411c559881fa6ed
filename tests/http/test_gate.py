"""The proxy opens nothing that the backend keeps shut."""

import gzip
import json
from unittest import mock

import pytest
from aiohttp.test_utils import make_mocked_request

from skein_proxy.apis.limits import MOST_VALUES, has_too_many_values
from skein_proxy.http.errors import Failure
from skein_proxy.http.gate import Gate
from tests.support.client import PATHS
from tests.support.conversations import prose, request, step, tool_loop, user
from tests.support.doubles import Front, answering
from tests.support.servers import start_tiny

PAGE = {"Origin": "http://page.test"}
KEY = {"Authorization": "Bearer sesame"}
HOPELESS = [{"role": "system", "content": prose(3000)}, user("hi")]


def is_refused(check, path="/", host="localhost", peer="127.0.0.1"):
    transport = mock.Mock(**{"get_extra_info.side_effect": {"peername": (peer, 1)}.get})
    try:
        check(make_mocked_request("POST", path, {"Host": host}, transport=transport))
    except Failure as failure:
        return failure.status == 403
    return False


@pytest.mark.parametrize(
    ("listens_on", "allowed", "host", "refused"),
    [
        *(("127.0.0.1", [], host, False) for host in ("LocalHost:1", "[::1]:8", "127.0.0.2")),
        *(("127.0.0.1", [], host, False) for host in ("a.localhost", "host.docker.internal:1")),
        *(("::1", [], host, True) for host in ("a.test", "localhost.a.test", "127.0.0.1.a.test")),
        ("localhost", [], "notlocalhost", True),
        ("127.0.0.1", ["a.test"], "A.test.:8090", False),
        ("127.0.0.1", ["*"], "a.test", False),
        ("0.0.0.0", [], "a.test", False),
        ("0.0.0.0", ["a.test"], "b.test", True),
    ],
)
def test_which_hosts_are_refused(listens_on, allowed, host, refused):
    assert is_refused(Gate(listens_on, allowed).check_host, host=host) == refused


@pytest.mark.parametrize(
    "path",
    [
        "/tools",
        "/tools/?a",
        "/%74ools",
        "/llama/tools",
        "/upstream/m/%2574ools",
        "/cors-proxy?url=x",
    ],
)
def test_the_servers_own_tools_are_for_this_machine(path):
    check = Gate("0.0.0.0", []).check_path
    peers = ("192.0.2.7", "127.0.0.1", "::ffff:127.0.0.1")
    assert [is_refused(check, path, peer=peer) for peer in peers] == [True, False, False]
    assert not is_refused(check, "/v1/models/tools-7b", peer="192.0.2.7")


async def test_a_foreign_host_reaches_neither_the_backend_nor_the_page(tap, start_proxy):
    proxy, foreign = start_proxy(tap, allowed_hosts="mine.test"), {"Host": "page.test:8090", **PAGE}
    replies = [await proxy.get(path, headers=foreign) for path in ("/props", "/_proxy/")]
    for reply in [*replies, await proxy.chat(headers=foreign)]:
        assert (reply.status, reply.json["error"]["code"]) == (403, "host_not_allowed")
        assert "Access-Control-Allow-Origin" not in reply.headers
    assert tap.calls == []
    (await proxy.chat(headers={"Host": "mine.test"})).assert_answered()


async def test_a_client_with_no_key_gets_the_refusal_and_no_counts(own_server, start_proxy):
    proxy = start_proxy(start_tiny(2048, "--api-key", "sesame", server=own_server))
    for api in PATHS:
        body = request(api, tool_loop())
        assert (await proxy.post(api, body, KEY)).trimmed
        for headers in ({}, {"Authorization": "Bearer guess"}):
            reply = await proxy.post(api, body, headers)
            assert (reply.status, reply.trimmed) == (401, {})
            explained = await proxy.post("/_proxy/explain", body, headers)
            assert (explained.status, list(explained.json)) == (401, ["error"])


async def test_nor_does_a_guard_give_it_counts(skein, start_proxy):
    skein.key = "sesame"
    proxy = start_proxy(skein)
    assert (await proxy.chat(tool_loop(), headers=KEY)).trimmed
    for messages in (tool_loop(), HOPELESS):
        reply = await proxy.chat(messages)
        assert (reply.status, reply.trimmed) == (401, {})


async def test_no_client_uses_what_was_counted_for_another(tap, start_proxy):
    proxy, calls = start_proxy(tap), []
    for key in ("warm", "one", "two"):
        tap.calls.clear()
        await proxy.chat(tool_loop(), headers={"X-Api-Key": key})
        calls.append(sum(len(call.body) for call in tap.calls if call.path == "/tokenize"))
    assert calls[1] == calls[2] > 30_000


async def test_a_page_that_the_backend_admits_reads_our_errors_and_headers(own_server, start_proxy):
    proxy = start_proxy(start_tiny(2048, server=own_server), max_body_mib=1)
    replies = [await proxy.post("chat", b" " * (2 << 20), PAGE)]
    for messages, stream in ((tool_loop(), False), (tool_loop(), True), (HOPELESS, False)):
        replies.append(await proxy.chat(messages, headers=PAGE, stream=stream))
    own_server.stop()
    replies.append(await proxy.chat(headers=PAGE))
    assert [reply.status for reply in replies] == [400, 200, 200, 400, 502]
    for reply in replies:
        assert reply.headers["Access-Control-Allow-Origin"] == PAGE["Origin"]
        exposed = reply.headers["Access-Control-Expose-Headers"].split(", ")
        assert {name for name in reply.headers if name.startswith("X-Skein")} <= set(exposed)
    assert "Access-Control-Allow-Origin" not in (await proxy.get("/_proxy/x", headers=PAGE)).headers


async def test_a_page_that_the_backend_does_not_admit_reads_nothing(serve, server, start_proxy):
    proxy = start_proxy(await serve(Front(server.url)))  # which passes no CORS header
    for messages in (tool_loop(), HOPELESS):
        reply = await proxy.chat(messages, headers=PAGE)
        assert not [name for name in reply.headers if name.startswith("Access-Control")]


@pytest.mark.parametrize("kind", ["text/plain", "text/plain; json"])
async def test_a_form_from_a_page_is_not_made_into_json(skein, start_proxy, kind):
    body = request("chat", tool_loop(), model="other")
    reply = await start_proxy(skein).post("chat", body, {**PAGE, "Content-Type": kind})
    assert (reply.status, skein.loads) == (404, [])


@pytest.mark.parametrize(
    ("inside", "said"),
    [(b"{}," * 10_000_000 + b"{}", "1,000,000 values"), (b"[" * 99999 + b"]" * 99999, "nesting")],
    ids=["values", "nesting"],
)
async def test_json_past_a_limit_is_refused(tap, start_proxy, inside, said):
    proxy = start_proxy(tap)
    packed = gzip.compress(b'{"messages":[%b]}' % inside, 1)
    for path in (*PATHS, "/v1/completions", "/_proxy/explain"):
        reply = await proxy.post(path, packed, {"Content-Encoding": "gzip"})
        assert (reply.status, reply.json["error"]["code"]) == (400, "body_over_limit")
        assert said in reply.json["error"]["message"]
    assert tap.sends == []


async def test_values_inside_a_calls_arguments_count_too(tap, start_proxy):
    body = request("chat", [user("Go."), *step(1, "ok", arguments=[0] * MOST_VALUES)])
    proxy = start_proxy(tap)
    assert (await proxy.post("chat", body)).json["error"]["code"] == "body_over_limit"
    assert ((await proxy.post("/_proxy/explain", body)).status, tap.sends) == (400, [])


async def test_tools_are_not_relayed_through_a_local_reverse_proxy(tap, start_proxy):
    proxy = start_proxy(tap)
    reply = await proxy.post("/tools", {}, {"X-Forwarded-For": "192.0.2.7"})
    assert (reply.json["error"]["code"], tap.calls) == ("local_only", [])
    await proxy.post("/tools", {})
    assert tap.extras == ["/tools"]


def test_only_real_values_count_towards_the_limit():
    def too_many(value):
        return has_too_many_values(json.dumps(value).encode())

    assert [too_many([0] * count) for count in (MOST_VALUES - 1, MOST_VALUES)] == [False, True]
    assert not too_many(["\\", '",{[' * MOST_VALUES])
    assert too_many(["\\", '"', *[0] * MOST_VALUES])


async def test_a_route_that_we_do_not_parse_has_no_limit_on_values(tap, start_proxy):
    tap.hooks["/v1/embeddings"] = answering()
    assert (
        await start_proxy(tap).post("/v1/embeddings", {"input": [0] * MOST_VALUES})
    ).status == 200
