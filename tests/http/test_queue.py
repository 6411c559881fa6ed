"""The pool's queue, through the installed command, before a backend that does as it is told."""

import asyncio
import random

import aiohttp
import pytest

from tests.support import wire
from tests.support.client import PATHS, until
from tests.support.conversations import prose, user
from tests.support.doubles import Front, answering, once, streaming

CHAT = PATHS["chat"]
EVENT = b'data: {"id":"1","choices":[{"index":0,"delta":{"content":"a"}}]}\n\n'
DONE = b"data: [DONE]\n\n"
FULL = wire.recorded("llama-pool-full-stream")["body"]
FULL_EVENT = wire.recorded("llama-b11549-pool-full-stream")["body"].encode()
MOST_OF_THE_POOL = prose(1100)


@pytest.fixture
async def held(tap):
    """Streams whose `user` is "hold" stay open until `held.release` is set."""

    async def hold(request, call):
        if call.json.get("user") != "hold":
            return None
        stream = await streaming(*[EVENT] * call.json.get("events", 1))(request, call)
        await tap.release.wait()
        await stream.write(DONE)
        return stream

    tap.release, tap.hooks[CHAT] = asyncio.Event(), hold
    yield tap
    tap.release.set()


async def start_holding(proxy, text, **fields):
    await proxy.started()
    body = {"messages": [user(text)], "user": "hold", "stream": True, **fields}
    reply = await proxy.http.post(proxy.url + CHAT, json=body)
    await reply.content.readuntil(b"\n\n")
    return reply


async def places(proxy):
    return [await proxy.metric(f'generations{{state="{n}"}}') for n in ("waiting", "running")]


async def becomes(proxy, expected):
    async def holds():
        return await places(proxy) == expected

    await until(holds)


async def test_a_stream_that_waits_gets_keep_alives_and_the_wait_is_reported(held, start_proxy):
    proxy = start_proxy(held, pool="shared", keep_alive_seconds=1)
    holding = await start_holding(proxy, MOST_OF_THE_POOL)
    body = {"messages": [user(prose(3000))], "stream": True, "max_tokens": 2}
    async with proxy.http.post(proxy.url + CHAT, json=body) as waiting:
        assert b'"delta":{"role":"assistant"}' in await waiting.content.readline()
        assert (len(held.sends), "X-Skein-Trimmed" in waiting.headers) == (1, True)
        held.release.set()
        assert (await waiting.read()).endswith(DONE)
    await holding.read()
    (line,) = await until(lambda: [e for e in proxy.process.events() if "waited_ms" in e])
    assert line["waited_ms"] >= 100
    assert await proxy.metric("waited_seconds_count") == 1


async def test_what_fits_beside_it_and_our_own_errors_do_not_wait(held, start_proxy):
    proxy = start_proxy(held, pool="shared")
    async with await start_holding(proxy, prose(250)):
        (await proxy.chat(prose(260, 1))).assert_answered()
        reply = await proxy.chat([{"role": "system", "content": prose(3000)}, user("hi")])
        assert (reply.status, reply.json["error"]["code"]) == (400, "fixed_prompt_too_large")


async def test_a_stream_that_outgrows_its_room_counts_at_its_real_size(held, start_proxy):
    proxy = start_proxy(held, pool="shared")
    async with await start_holding(proxy, "hi", events=1000) as holding:
        await holding.content.readexactly(len(EVENT) * 999)
        asking = asyncio.create_task(proxy.chat(MOST_OF_THE_POOL))
        await becomes(proxy, [1, 1])
    (await asking).assert_answered()


async def test_a_client_that_stops_reading_a_finished_stream_holds_no_place(tap, start_proxy):
    tap.hooks[CHAT] = once(streaming(*[EVENT * 1000] * 300, DONE))
    proxy = start_proxy(tap, pool="shared")
    async with await start_holding(proxy, MOST_OF_THE_POOL) as unread:
        (await proxy.chat(MOST_OF_THE_POOL)).assert_answered()
        assert len(await unread.read()) == len(EVENT) * 299_999 + len(DONE)


async def test_separate_slots_are_never_queued(held, start_proxy):
    proxy = start_proxy(held, pool="separate")
    async with await start_holding(proxy, MOST_OF_THE_POOL):
        (await proxy.chat(MOST_OF_THE_POOL)).assert_answered()


@pytest.mark.parametrize("failure", [answering(500, FULL), streaming(FULL_EVENT)])
async def test_after_a_pool_failure_a_request_is_sent_again_alone(held, start_proxy, failure):
    proxy = start_proxy(held)
    async with await start_holding(proxy, "hi"):
        held.hooks[CHAT] = once(failure)
        asking = asyncio.create_task(proxy.chat(stream=True))
        await becomes(proxy, [1, 1])
    assert ((await asking).assert_answered().ceiling, len(held.sends)) == (1792, 3)


@pytest.mark.parametrize(
    ("writes", "status", "code"),
    [
        ([EVENT, FULL_EVENT], 500, "pool_full"),
        ([EVENT, b'data: {"error":{"message":"x"}}\n\n', DONE], 500, "backend_error"),
        ([EVENT], 502, "backend_reply_broken"),
    ],
)
async def test_a_failure_in_mid_stream_is_logged_as_one(tap, start_proxy, writes, status, code):
    tap.hooks[CHAT] = streaming(*writes, pause=0.01)
    proxy = start_proxy(tap)
    assert (await proxy.chat(stream=True)).body.startswith(b"".join(writes))
    (line,) = await until(lambda: [e for e in proxy.process.events() if "status" in e])
    assert (line["status"], line["error"], len(tap.sends)) == (status, code, 1)
    assert await proxy.metric(f'failures_total{{code="{code}"}}') == 1
    assert code.encode() in (await proxy.get("/_proxy/")).body


@pytest.mark.parametrize(
    ("last", "code"),
    [
        (b'event: response.failed\ndata: {"type":"response.failed"}\n\n', "backend_error"),
        (b'data: {"type":"response.completed","response":{"outp', "backend_reply_broken"),
    ],
)
async def test_so_is_a_response_that_fails_or_breaks_in_its_last_event(
    tap, start_proxy, last, code
):
    tap.hooks[PATHS["responses"]] = streaming(EVENT, last, pause=0.01)
    proxy = start_proxy(tap)
    reply = await proxy.post("responses", {"input": "hi", "stream": True})
    assert reply.events[-1]["type"] in ("error", "response.failed")
    assert await proxy.metric(f'failures_total{{code="{code}"}}') == 1


async def test_a_hang_up_in_mid_stream_is_never_taken_for_a_lost_backend(tap, start_proxy):
    tap.hooks[CHAT] = streaming(*[EVENT * 50] * 2000)
    proxy = start_proxy(tap)
    for _ in range(40):
        (await start_holding(proxy, "hi")).close()
    await becomes(proxy, [0, 0])
    assert await proxy.metric('failures_total{code="backend_reply_broken"}') == 0


@pytest.mark.parametrize("seed", range(3))
async def test_no_hang_up_error_or_lost_backend_leaks_a_place(serve, server, start_proxy, seed):
    chance = random.Random(seed)

    async def vanish(request, call):
        request.transport.close()
        return await answering()(request, call)

    fates = [
        streaming(EVENT, DONE, pause=0.01),
        streaming(EVENT, pause=0.01, cut=True),
        streaming(EVENT, FULL_EVENT),
        answering(500, FULL),
        answering(503),
        answering(400, {"error": {"type": "exceed_context_size_error"}}),
        vanish,
    ]
    front = await serve(Front(server.url))
    front.hooks[CHAT] = lambda request, call: fates[call.json["seed"]](request, call)
    proxy = start_proxy(front, pool="shared")

    async def ask(delay, patience, words, fate):
        await asyncio.sleep(delay)
        try:
            await asyncio.wait_for(proxy.chat(prose(words), stream=True, seed=fate), patience)
        except aiohttp.ClientPayloadError:
            pass
        except TimeoutError:
            assert patience < 1, "it starved"

    sizes, patiences = [1, 500, 1100, 3000], [0.01, 0.05, 0.3, 60, 60]
    await asyncio.gather(
        *(
            ask(chance.random(), chance.choice(patiences), chance.choice(sizes), n % len(fates))
            for n in range(50)
        )
    )
    await becomes(proxy, [0, 0])
