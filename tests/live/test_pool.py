"""Several agents at once, on a real llama-server whose slots share one pool."""

import asyncio

import pytest

from scripts import llama
from tests.support.client import PATHS, Client, run_command, until
from tests.support.conversations import opening, prose, request, steps, user
from tests.support.doubles import Front
from tests.support.servers import start_tiny


@pytest.fixture(scope="module")
def pooled(has_llama):
    started = start_tiny(2048, slots=None)
    yield started
    started.stop()


def history(agent, turns, words):
    return [user(f"Task {agent}."), *steps(range(100 * agent, 100 * agent + turns), words)]


def tokens_read(usage):
    details = usage.get("prompt_tokens_details") or usage.get("input_tokens_details") or {}
    return (usage.get("prompt_tokens") or usage["input_tokens"]) - details.get("cached_tokens", 0)


@pytest.mark.parametrize("api", PATHS)
async def test_four_agents_run_twenty_steps_at_once(pooled, start_proxy, api):
    proxy, order = start_proxy(pooled), []

    async def work(agent):
        for turn in range(1, 21):
            body = request(api, history(agent, turn, 80), cap=24, stream=bool(agent % 2))
            (await proxy.post(api, body)).assert_answered(api)
            order.append(agent)

    await asyncio.gather(*map(work, range(4)))
    assert min(order[:60].count(agent) for agent in range(4)) >= 10, "none starves"
    assert await proxy.metric("retries_total") == 0
    assert await proxy.metric("waited_seconds_count") > 0


async def test_a_newcomer_does_not_kill_a_running_stream(pooled, start_proxy):
    proxy = start_proxy(pooled)
    body = request("chat", [user(prose(1200))], cap=250, ignore_eos=True, stream=True)
    async with proxy.http.post(proxy.url + PATHS["chat"], json=body) as running:
        await running.content.readline()
        (await proxy.chat(prose(1200, 1))).assert_answered()
        rest = await running.read()
    assert (b'"predicted_n":250' in rest, b"error" in rest) == (True, False)


@pytest.mark.parametrize("api", PATHS)
async def test_conversations_that_take_turns_read_only_what_is_new(pooled, start_proxy, api):
    proxy, system = start_proxy(pooled), opening()[0]
    for turn in range(1, 5):
        for agent in ("one", "two"):
            messages = [system, user(prose(1100, agent + api)), *steps(range(turn), 5)]
            reply = await proxy.post(api, request(api, messages))
            assert turn == 1 or tokens_read(reply.json["usage"]) < 80


async def test_one_conversation_adds_no_call(pooled, serve, start_proxy):
    tap = await serve(Front(pooled.url))
    proxy = start_proxy(tap)
    for turn in range(1, 8):
        (await proxy.post("chat", request("chat", history(20, turn, 40)))).assert_answered()
    assert "/completion" not in tap.extras


async def test_replies_that_outgrow_the_pool_together_are_sent_again(own_server, start_proxy):
    proxy = start_proxy(start_tiny(1024, "--kv-unified", server=own_server, slots=3))
    asked = (proxy.chat(prose(100, n), max_tokens=500, ignore_eos=True) for n in range(3))
    for reply in await asyncio.gather(*asked):
        assert reply.assert_answered().json["usage"]["completion_tokens"] == 500
    assert await proxy.metric("retries_total") > 0


async def test_two_streams_that_outgrew_the_pool_succeed_when_sent_again(own_server, start_proxy):
    proxy = start_proxy(start_tiny(4096, server=own_server, slots=None))

    async def failures():
        long = {"max_tokens": 1200, "ignore_eos": True, "stream": True}
        replies = await asyncio.gather(*(proxy.chat(prose(1120, n), **long) for n in range(2)))
        return [b"Context size has been exceeded" in reply.body for reply in replies]

    assert (await failures(), await failures()) == ([True, True], [False, False])


async def test_two_slots_of_their_own_run_side_by_side(http, own_server, start_proxy):
    proxy = start_proxy(start_tiny(16384, server=own_server, slots=2))
    await proxy.chat()
    long = {"max_tokens": 3000, "ignore_eos": True, "stream": True}
    asking = [asyncio.create_task(proxy.chat(prose(4000, n), **long)) for n in range(2)]

    async def both_busy():
        slots = (await Client(http, own_server.url).get("/slots")).json
        return all(slot["is_processing"] for slot in slots)

    await until(both_busy)
    for task in asking:
        task.cancel()
    assert await proxy.metric("waited_seconds_count") == 0


async def test_a_restart_of_the_server_frees_the_queue(own_server, start_proxy):
    proxy = start_proxy(start_tiny(4096, server=own_server, slots=None))
    long = {"max_tokens": 1000, "ignore_eos": True}
    asking = [asyncio.create_task(proxy.chat(prose(2200, n), **long)) for n in range(3)]
    await until(lambda: proxy.metric('generations{state="waiting"}'))
    own_server.stop(crash=True)
    assert {reply.status for reply in await asyncio.gather(*asking)} == {502}
    start_tiny(4096, server=own_server, slots=None)
    (await proxy.chat(prose(2200))).assert_answered()


async def test_check_reports_the_pool(pooled, server):
    assert (
        "4 slots, taken to share one pool"
        in (await run_command("check", "--backend", pooled.url))[1]
    )
    assert "one slot, so no pool" in (await run_command("check", "--backend", server.url))[1]


async def test_a_router_shows_that_four_slots_are_separate(own_server, tmp_path):
    (preset := tmp_path / "models.ini").write_text(
        f"[m]\nmodel = {llama.model('tiny')}\nctx-size = 4096\nparallel = 4\n"
    )
    url = own_server.start("--models-preset", preset, "--threads", 1).url
    assert (
        "taken to be separate" in (await run_command("check", "--backend", url, "--model", "m"))[1]
    )


async def test_two_agents_on_a_cold_model_are_both_answered(own_server, start_proxy, tmp_path):
    (preset := tmp_path / "models.ini").write_text(
        f"[m]\nmodel = {llama.model('tiny')}\nctx-size = 2048\n"
    )
    proxy = start_proxy(own_server.start("--models-preset", preset, "--threads", 1))
    long = {"model": "m", "max_tokens": 100, "ignore_eos": True}
    for reply in await asyncio.gather(*(proxy.chat(prose(1300, n), **long) for n in range(2))):
        reply.assert_answered()


async def test_a_client_with_no_key_does_not_switch_the_queue_off(own_server, start_proxy):
    proxy = start_proxy(start_tiny(2048, "--api-key", "sesame", server=own_server, slots=None))
    assert (await proxy.chat()).status == 401
    long = {"headers": {"X-Api-Key": "sesame"}, "max_tokens": 100, "ignore_eos": True}
    for reply in await asyncio.gather(*(proxy.chat(prose(1300, n), **long) for n in range(2))):
        reply.assert_answered()
    assert await proxy.metric("retries_total") == 0
