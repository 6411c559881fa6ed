"""HTTP as a library's defaults would break it. Everything goes through the installed command."""

import asyncio
import gzip
import json
import signal
import zlib

import aiohttp
import brotli
import psutil
import pytest
from aiohttp import web
from yarl import URL

from skein_proxy.backends.client import BackendClient
from tests.support import wire
from tests.support.client import PATHS, until
from tests.support.conversations import request, user
from tests.support.doubles import Recorder, answering, streaming

CHAT = PATHS["chat"]
EVENT = 'data: {"id":"1","choices":[{"index":0,"delta":{"content":"é世"}}]}\n\n'.encode()
DONE = b"data: [DONE]\n\n"


@pytest.fixture
async def backend(serve):
    """Set `backend.answer`. It has no window to learn."""

    async def handle(request, call):
        return await (answering(404) if call.path in ("/v1/models", "/props") else double.answer)(
            request, call
        )

    double = await serve(Recorder(handle))
    double.answer = answering()
    return double


@pytest.fixture
def proxy(backend, start_proxy):
    return start_proxy(backend)


async def connect(proxy, head):
    url = URL(proxy.url)
    reader, writer = await asyncio.open_connection(url.host, url.port)
    writer.write(head if isinstance(head, bytes) else head.encode())
    return reader, writer


async def raw(proxy, line, *headers):
    reader, writer = await connect(
        proxy, b"\r\n".join([line, b"Host: localhost", b"Connection: close", *headers, b"", b""])
    )
    answer = await reader.read()
    writer.close()
    return answer


async def test_a_request_that_fits_and_its_reply_pass_byte_for_byte(backend, proxy):
    body = b'{ "messages" : [{"role":"user","content":"\\u00e9%b"}],\n"x": 1.10e0 }' % (
        b"a" * 3_000_000
    )
    backend.answer = answering(body=(answer := b'{ "usage": {"prompt_tokens" : 1}, "x": 1.10 }'))
    for path in (CHAT, "/anything"):
        assert (
            (await proxy.post(path, body)).body,
            backend.calls[-1].body if path != CHAT else backend.sends[0].body,
        ) == (answer, body)


@pytest.mark.parametrize("path", [CHAT, "/other"])
async def test_headers(backend, proxy, path):
    async def answer(request, call):
        pairs = [
            ("Set-Cookie", "a=1"),
            ("Set-Cookie", "b=2"),
            ("Connection", "X-Hop"),
            ("X-Hop", "1"),
        ]
        return web.Response(
            status=307, headers=[*pairs, ("Location", "/elsewhere"), ("Keep-Alive", "timeout=5")]
        )

    backend.answer = answer
    sent = [
        ("X-Many", "1"),
        ("X-Many", "2"),
        ("Connection", "X-Private"),
        ("X-Private", "1"),
        ("TE", "trailers"),
    ]
    for _ in range(2):
        reply = await proxy.request(
            "POST", path, headers=[*sent, ("X-Request-Id", "mine")], allow_redirects=False
        )
    assert (reply.status, reply.headers.getall("Set-Cookie")) == (307, ["a=1", "b=2"])
    assert (reply.headers["X-Request-Id"], reply.headers["Location"]) == ("mine", "/elsewhere")
    assert not {"X-Hop", "Keep-Alive"} & set(reply.headers)
    got = [call for call in backend.calls if call.method == "POST"][-1].headers
    assert (got.getall("X-Many"), got["Host"]) == (["1", "2"], backend.url.removeprefix("http://"))
    assert not {"Cookie", "X-Private", "TE"} & set(got)
    assert "/elsewhere" not in backend.extras


@pytest.mark.parametrize(
    "sent", [[], ["accept"], ["accept", "accept-encoding", "content-type", "user-agent"]]
)
async def test_no_header_is_made_up(backend, proxy, sent):
    await raw(proxy, b"POST /other HTTP/1.1", *(f"{name}: mine".encode() for name in sent))
    got = {name.lower(): value for name, value in backend.calls[-1].headers.items()}
    assert got == {"host": got["host"], "content-length": "0", **dict.fromkeys(sent, "mine")}


async def test_urls_are_not_requoted_and_never_name_another_host(backend, proxy, serve):
    other = await serve(Recorder(answering()))
    host = other.url.removeprefix("http://")
    for target in [
        "/a%2Fb/%7e/../c//d?x=%2f+%20&y=a|b&z",
        f"//{host}/x",
        f"/@{host}/x",
        f"/\\{host}",
    ]:
        assert b" 200 " in await raw(
            proxy, f"GET {target} HTTP/1.1".encode(), f"X-Forwarded-Host: {host}".encode()
        )
        assert backend.calls[-1].path == target
    await raw(proxy, f"GET {other.url}/x?y HTTP/1.1".encode())
    assert backend.calls[-1].path == "/x?y"
    for line in (f"CONNECT {host} HTTP/1.1", f"GET @{host}/ HTTP/1.1", "OPTIONS * HTTP/1.1"):
        assert b" 400 " in await raw(proxy, line.encode())
    assert other.calls == []


async def test_stray_bytes_in_a_header_or_path_are_no_failure_of_ours(proxy):
    assert b" 200 " in await raw(
        proxy, b"GET /x HTTP/1.1", b"X-Name: caf\xe9", b"X-Request-Id: \xff"
    )
    assert b" 400 " in await raw(proxy, b"GET /caf\xe9 HTTP/1.1")
    assert b" 200 " in await raw(
        proxy, b"POST /v1/messages HTTP/1.1", b"Authorization: \xff", b"Content-Length: 0"
    )


@pytest.mark.parametrize("method", ["HEAD", "OPTIONS", "PUT", "DELETE", "PATCH"])
async def test_every_method(backend, proxy, method):
    backend.answer = answering(body=b"12345")
    for path in (CHAT, "/v1/models/x"):
        reply = await proxy.request(method, path)
        assert (backend.calls[-1].method, reply.headers["Content-Length"]) == (method, "5")
        assert (reply.body, len(reply.headers["X-Request-Id"])) == (
            b"" if method == "HEAD" else b"12345",
            16,
        )


async def test_expect_100_continue(backend, proxy):
    reader, writer = await connect(
        proxy,
        f"POST {CHAT} HTTP/1.1\r\nHost: localhost\r\nExpect: 100-continue\r\n"
        "Content-Length: 2\r\n\r\n",
    )
    assert await reader.readuntil(b"\r\n\r\n") == b"HTTP/1.1 100 Continue\r\n\r\n"
    writer.write(b"{}")
    assert await reader.readline() == b"HTTP/1.1 200 OK\r\n"
    writer.close()
    assert (backend.sends[0].body, "Expect" in backend.sends[0].headers) == (b"{}", False)


@pytest.mark.parametrize(
    ("coding", "pack"),
    [("gzip", gzip.compress), ("deflate", zlib.compress), ("br", brotli.compress)],
)
async def test_compression_in_both_directions(backend, proxy, coding, pack):
    body = json.dumps(request("chat", [user("hi " * 1000)])).encode()
    backend.answer = answering(body=pack(b'{"ok":1}'), headers={"Content-Encoding": coding})
    for path in (CHAT, "/other"):
        assert (await proxy.post(path, pack(body), {"Content-Encoding": coding})).json == {"ok": 1}
    assert [call.body for call in backend.calls if call.method == "POST"] == [body, body]
    assert (await proxy.post(CHAT, b"not packed", {"Content-Encoding": coding})).status == 400


async def test_a_body_over_the_limit_does_not_sound_like_an_overflow(backend, start_proxy):
    proxy = start_proxy(backend, max_body_mib=1)
    assert (await proxy.post(CHAT, b" " * (1 << 20))).status == 200
    for body, headers in [
        (b" " * (1 + (1 << 20)), {}),
        (gzip.compress(bytes(200 << 20), 1), {"Content-Encoding": "gzip"}),
    ]:
        reply = await proxy.post(CHAT, body, headers)
        assert (reply.status, reply.json["error"]["code"]) == (400, "body_over_limit")
        assert not any(
            word in reply.body.decode() for word in ("context", "token", "too l", "exceed")
        )
    assert len(backend.sends) == 1


async def test_no_deadline_is_set_on_a_reply():
    backend = BackendClient("http://127.0.0.1:1")
    assert [(s.timeout.total, s.timeout.sock_read) for s in (backend._pooled, backend._fresh)] == [
        (None, None)
    ] * 2
    await backend.close()


async def test_events_of_any_size_cut_anywhere(backend, proxy):
    huge = b'data: {"id":"1","x":"%b"}\r\n\r\n' % (b"a" * 1_100_000)
    writes = [*(bytes([byte]) for byte in EVENT), huge[:9], huge[9:-1], huge[-1:], DONE[:-1]]
    backend.answer = streaming(*writes, pause=0.002)
    assert (await proxy.chat(stream=True)).body == b"".join(writes)


async def test_more_than_100_streams_stay_open_and_events_come_as_they_are_written(
    backend, proxy, http
):
    gate = asyncio.Event()

    async def answer(request, call):
        stream = await streaming(b":\n\n" if call.json["n"] % 2 else EVENT)(request, call)
        await gate.wait()
        await stream.write(DONE)
        return stream

    backend.answer = answer
    replies = await asyncio.gather(
        *(http.post(proxy.url + CHAT, json={"n": n}) for n in range(150))
    )
    assert {await reply.content.readuntil(b"\n\n") for reply in replies} == {b":\n\n", EVENT}
    gate.set()
    assert {await reply.read() for reply in replies} == {DONE}


@pytest.mark.parametrize("api", PATHS)
async def test_a_stream_that_ends_early_ends_in_an_error_event(backend, proxy, api):
    crash = wire.recorded("skein-backend-crash-mid-stream")["body"].encode()
    for writes in ([], [crash], [crash, b'data: {"cho']):
        backend.answer = streaming(*writes)
        reply = await proxy.post(api, request(api, [user("hi")], stream=True))
        assert reply.body.startswith(b"".join(writes[:1]))
        assert reply.events[-1]["error"]["code"] == "backend_reply_broken"


async def test_a_finished_reply_is_whole_without_the_last_event(backend, proxy):
    stop = b'data: {"choices":[{"delta":{},"finish_reason":"stop"}]}\n\n'
    backend.answer = streaming(EVENT, stop)
    assert (await proxy.chat(stream=True)).body == EVENT + stop
    assert await until(
        lambda: [event["status"] for event in proxy.process.events() if "status" in event]
    ) == [200]


async def test_a_load_failure_after_loading_text_passes_and_is_also_an_error_event(backend, proxy):
    backend.answer = streaming(body := wire.recorded("skein-loading-then-failure")["body"].encode())
    reply = await proxy.chat(stream=True)
    assert reply.body.startswith(body)
    assert "exited prematurely" in reply.events[-1]["error"]["message"]
    assert (await proxy.chat(stream=True, headers={"X-Skein-Trim": "off"})).body == body


async def test_leaving_at_the_last_event_is_not_a_hang_up(backend, proxy, http):
    backend.answer = streaming(EVENT + DONE, pause=30)
    async with http.post(proxy.url + CHAT, json={}) as reply:
        await reply.content.readuntil(DONE)
    assert await until(
        lambda: [event["status"] for event in proxy.process.events() if "status" in event]
    ) == [200]


@pytest.mark.parametrize("path", [CHAT, "/other"])
async def test_a_connection_that_breaks_reaches_the_client_broken(backend, proxy, path):
    backend.answer = streaming(EVENT, pause=0.05, cut=True)
    with pytest.raises(aiohttp.ClientPayloadError):
        await proxy.post(path, {})


async def test_a_slow_reader_holds_the_backend_up(backend, proxy):
    written = []

    async def flood(request, call):
        stream = await streaming(EVENT)(request, call)
        for _ in range(2000):
            await stream.write(EVENT * 2000)
            written.append(1)
        return stream

    backend.answer = flood
    _, writer = await connect(
        proxy, f"POST {CHAT} HTTP/1.1\r\nHost: localhost\r\nContent-Length: 2\r\n\r\n{{}}"
    )

    async def stalled():
        before = len(written)
        await asyncio.sleep(0.5)
        return 0 < before == len(written)

    await until(stalled)
    writer.close()
    assert len(written) < 500


async def closing_backend(second_request):
    """Answers the first POST on a connection, and meets the next with `second_request`."""
    posts = []

    async def serve(reader, writer):
        try:
            used = False
            while True:
                head = await reader.readuntil(b"\r\n\r\n")
                if head.startswith(b"POST"):
                    await reader.readexactly(2)
                    if used:
                        return await second_request(posts)
                    used = True
                    posts.append(head)
                writer.write(b"HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\n{}")
        except (asyncio.IncompleteReadError, ConnectionError):
            pass
        finally:
            writer.close()

    server = await asyncio.start_server(serve, "127.0.0.1", 0)
    return server, f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}", posts


async def test_an_idle_connection_closed_as_we_reuse_it_fails_nothing(start_proxy):
    server, url, posts = await closing_backend(lambda posts: asyncio.sleep(0))
    proxy = start_proxy(url)
    assert [(await proxy.post(path, b"{}")).status for path in [CHAT, "/other"] * 5] == [200] * 10
    assert len(posts) == 10
    server.close()


async def test_a_generation_that_dies_without_an_answer_is_not_run_again(start_proxy):
    async def run_then_die(posts):
        posts.append("ran")
        await asyncio.sleep(0.8)

    server, url, posts = await closing_backend(run_then_die)
    proxy = start_proxy(url)
    assert [(await proxy.post(CHAT, b"{}")).status for _ in range(2)] == [200, 502]
    assert len(posts) == 2
    server.close()


async def test_sigterm_lets_streams_finish_within_a_bound(backend, start_proxy, http):
    async def answer(request, call):
        return await streaming(*[EVENT] * call.json["events"], DONE, pause=0.1)(request, call)

    backend.answer = answer
    proxy = start_proxy(backend, shutdown_seconds=4)
    short, endless = [
        await http.post(proxy.url + CHAT, json={"events": events}) for events in (25, 10000)
    ]
    proxy.process.process.send_signal(signal.SIGTERM)
    assert await short.read() == EVENT * 25 + DONE
    with pytest.raises(aiohttp.ClientPayloadError):
        await endless.read()
    await until(lambda: proxy.process.process.poll() is not None)
    assert proxy.process.process.returncode == 0
    assert [event["status"] for event in proxy.process.events() if event["event"] == "request"] == [
        200,
        499,
    ]


async def test_a_finished_request_leaves_no_socket(backend, proxy):
    process = psutil.Process(proxy.process.process.pid)
    idle = process.num_fds()
    backend.answer = streaming(*[EVENT] * 1000, pause=0.1)
    for _ in range(20):
        reader, writer = await connect(
            proxy, f"POST {CHAT} HTTP/1.1\r\nHost: localhost\r\nContent-Length: 2\r\n\r\n{{}}"
        )
        await reader.readuntil(b"data:")
        writer.close()
    await until(lambda: process.num_fds() <= idle + 1)
    await until(lambda: proxy.process.log_text().count('"request"') == 20)
    assert [event["status"] for event in proxy.process.events() if "status" in event] == [499] * 20
