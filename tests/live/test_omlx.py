"""oMLX, through its double."""

import asyncio
import re

import pytest

from tests.support.client import PATHS, run_command
from tests.support.conversations import TASK, prose, request, steps, system, tool_loop, user
from tests.support.other_servers import WINDOW, Omlx
from tests.support.pages import newest_view, number


@pytest.fixture
async def omlx(serve, server):
    return await serve(Omlx(server.url))


async def test_it_counts_for_us_so_that_nothing_is_refused(omlx, start_proxy):
    proxy = start_proxy(omlx, usage="backend")
    for api in PATHS:
        reply = (await proxy.post(api, request(api, tool_loop()))).assert_answered(api)
        assert (reply.ceiling, reply.verified) == (WINDOW * 7 // 8, "true")
        assert reply.trimmed["after"] > WINDOW * 0.4
    assert omlx.overflows == 0


@pytest.mark.parametrize("api", PATHS)
@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("cause", ["memory", "memory, in mid-prefill", "an unlisted window"])
async def test_a_refusal_with_no_figure_is_retried_and_later_turns_are_not_refused(
    omlx, start_proxy, api, stream, cause
):
    omlx.lists_window, omlx.is_late = "memory" in cause, "prefill" in cause
    omlx.memory = 1300 if omlx.lists_window else WINDOW
    proxy = start_proxy(omlx)
    for count in range(1, 24):
        reply = await proxy.post(api, request(api, tool_loop(count), stream=stream))
        reply.assert_answered(api)
        assert TASK.encode() in omlx.sends[-1].body
        assert b"keepalive" not in reply.body and reply.body.count(b"event: message_start") <= 1
    assert (omlx.overflows, bool(reply.trimmed)) == (1, True)
    assert "Prompts are held to" in (await proxy.get("/_proxy/")).body.decode()
    assert "set max_window" in proxy.process.log_text()


async def test_after_a_pause_the_whole_window_is_tried_again(omlx, start_proxy):
    omlx.memory = 1200
    proxy = start_proxy(omlx, idle_seconds=0.5)
    assert (await proxy.chat(tool_loop(6))).assert_answered().trimmed
    omlx.memory = WINDOW
    await asyncio.sleep(0.6)
    assert not (await proxy.chat(tool_loop(6))).assert_answered().trimmed


async def test_after_a_pause_a_long_history_goes_back_to_the_cut_that_worked(omlx, start_proxy):
    omlx.lists_window = False
    proxy, messages = start_proxy(omlx, idle_seconds=0.5), tool_loop(10)
    (await proxy.chat(messages)).assert_answered()
    messages += steps(range(10, 60))
    (await proxy.chat(messages)).assert_answered()
    before = omlx.sends[-1].body
    await asyncio.sleep(0.6)
    (await proxy.chat(messages)).assert_answered()
    assert omlx.sends[-1].body == before


async def test_an_opening_of_over_two_thirds_of_the_memory_strands_no_run(omlx, start_proxy):
    omlx.memory = 1700
    proxy, start = start_proxy(omlx), [system(prose(1150)), user(TASK)]
    for count in range(1, 20):
        reply = (await proxy.chat([*start, *steps(range(count), 40)])).assert_answered()
    assert (omlx.overflows, bool(reply.trimmed)) == (1, True)

    await proxy.post("/_proxy/explain", request("chat", [system(prose(1600)), user(TASK)]))
    (await proxy.chat([*start, *steps(range(20), 40)])).assert_answered()
    page = (await proxy.get("/_proxy/")).body.decode()
    assert omlx.overflows == 1
    assert sum(map(number, re.findall(r'"tokens">([\d,]+)', page))) < WINDOW * 0.95


async def test_an_error_in_a_200_is_not_shown_as_an_answer(omlx, start_proxy):
    omlx.memory, omlx.is_late = 1, True
    proxy = start_proxy(omlx)
    assert (await proxy.chat("Hello")).json["error"]["code"] == "prefill_memory_exceeded"
    assert "The model saw none of it" in await newest_view(proxy)


async def test_with_no_window_listed_max_window_lets_the_cap_be_lowered(omlx, start_proxy):
    omlx.counts_cap, omlx.lists_window = True, False
    reply = await start_proxy(omlx, max_window=1900).chat("Hello", max_tokens=32000)
    assert 1800 < reply.assert_answered().trimmed["cap"] < 1900


async def test_if_no_trim_helps_its_own_error_comes_back_and_nothing_is_held_down(
    omlx, start_proxy
):
    omlx.memory = 10
    proxy = start_proxy(omlx)
    reply = await proxy.chat([{"role": "system", "content": prose(600)}, user("Hello")])
    assert (reply.status, reply.json["error"]["code"]) == (400, "prefill_memory_exceeded")
    omlx.memory = WINDOW
    assert not (await proxy.chat(prose(1200))).assert_answered().trimmed


@pytest.mark.parametrize("history", [1, 30])
async def test_opencodes_cap_is_lowered(omlx, start_proxy, history):
    omlx.counts_cap = True
    proxy = start_proxy(omlx)
    for _ in range(2):
        reply = (await proxy.chat(tool_loop(history), max_tokens=32000)).assert_answered()
        assert WINDOW * 0.49 < reply.trimmed["cap"] == omlx.sends[-1].json["max_tokens"] < WINDOW
    assert omlx.overflows == 1


async def test_check_knows_it(omlx):
    code, out, err = await run_command("check", "--backend", omlx.url)
    assert (code, err) == (0, "")
    assert "is oMLX." in out and "trimmed and answered" in out
