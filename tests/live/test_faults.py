"""Hang-ups, crashes and bad input, against a real llama-server."""

import asyncio
import json

import pytest

from tests.support.client import PATHS, Client, until
from tests.support.conversations import prose, request, step, tool_loop, user
from tests.support.doubles import answering, once
from tests.support.servers import start_tiny

CHAT = PATHS["chat"]


def slot_state(http, server, busy):
    async def check():
        # llama-server notices a hang-up only after a second with no other call, and this is one.
        await asyncio.sleep(0 if busy else 1.5)
        return (await Client(http, server.url).get("/slots")).json[0]["is_processing"] == busy

    return check


@pytest.mark.parametrize("stream", [False, True])
async def test_a_hang_up_during_prompt_reading_frees_the_slot(
    http, own_server, start_proxy, stream
):
    # Reading all of this would take the tiny model many minutes.
    start_tiny(262144, "--batch-size", 256, server=own_server)
    asking = asyncio.create_task(start_proxy(own_server).chat("7" * 250000, stream=stream))
    await until(slot_state(http, own_server, busy=True))
    asking.cancel()
    await until(slot_state(http, own_server, busy=False))


@pytest.mark.parametrize("when", ["counting", "between retries", "the retry"])
async def test_a_hang_up_stops_whatever_was_under_way(http, server, tap, start_proxy, when):
    reached, closed = asyncio.Event(), asyncio.Event()

    async def stall(request, call):
        reached.set()
        try:
            await asyncio.sleep(60)
        finally:
            closed.set()

    if when != "counting":
        tap.hooks["/v1/models"] = tap.hooks["/props"] = answering(404)
    if when != "the retry":
        tap.hooks["/tokenize"] = stall
    proxy = start_proxy(tap)
    asking = asyncio.create_task(proxy.chat(tool_loop(), max_tokens=-1, ignore_eos=True))
    await (until(lambda: len(tap.sends) == 2) if when == "the retry" else reached.wait())
    asking.cancel()
    await until(lambda: closed.is_set() or when == "the retry")
    await until(lambda: any(event.get("status") == 499 for event in proxy.process.events()))
    await until(slot_state(http, server, busy=False))
    assert len(tap.sends) == ["counting", "between retries", "the retry"].index(when)


async def test_a_crash_in_mid_stream_is_an_error(http, own_server, start_proxy):
    proxy = start_proxy(start_tiny(65536, server=own_server))
    body = request("chat", [user("hi")], cap=60000, ignore_eos=True, stream=True)
    async with http.post(proxy.url + CHAT, json=body) as reply:
        await reply.content.readline()
        own_server.stop(crash=True)
        with pytest.raises(Exception, match="payload is not completed"):
            await reply.read()


async def test_a_backend_that_is_still_loading(tap, start_proxy):
    loading = answering(
        503, {"error": {"code": 503, "message": "Loading model", "type": "unavailable_error"}}
    )
    proxy = await start_proxy(tap).started()
    tap.hooks = {CHAT: once(loading), "/v1/models": once(loading)}
    reply = await proxy.chat()
    assert (reply.status, reply.json["error"]["message"], reply.ceiling) == (
        503,
        "Loading model",
        None,
    )
    assert (await proxy.chat()).assert_answered().ceiling == 1792


async def test_llama_servers_own_closing_of_connections_fails_nothing(server, start_proxy):
    proxy = start_proxy(server)
    for number in range(250):
        (await proxy.chat(stream=number > 120 and number % 2 == 0)).assert_answered()


BIG = json.dumps(prose(3000))
BAD_BODIES = [
    b"",
    b"{",
    b"[]",
    b"null",
    b"\xff\xfe" + BIG.encode(),
    b'{"messages":[],"input":[]}',
    b'{"messages":[{"role":"user","content":"\xff"}]}',
    b'{"messages":[],"input":[],"pad":%b}' % BIG.encode(),
    b'{"messages":5,"input":5,"model":[]}',
    b'{"messages":[5,%b],"input":[5,%b]}' % (BIG.encode(), BIG.encode()),
    *(
        b'{"max_tokens":1,"messages":[%b],"input":[%b]}' % (message.encode(), message.encode())
        for message in [
            f'{{"role":"tool","content":{BIG}}}',
            f'{{"role":5,"content":{BIG}}}',
            f'{{"role":"user","content":[{BIG}]}}',
            f'{{"role":"user","content":{BIG[:-1]}\\ud800"}}',
            f'{{"role":"user","content":{BIG},"n":{"9" * 5000}}}',
            f'{{"role":"user","content":{BIG},"n":1e999}}',
            *(
                f'{{"role":"user","content":{BIG},"x":{"[" * depth}{"]" * depth}}}'
                for depth in (500, *range(955, 990), 5000)
            ),
        ]
    ),
]


@pytest.mark.parametrize("api", PATHS)
async def test_bad_input_is_answered_or_forwarded_as_it_is(tap, start_proxy, api):
    proxy = start_proxy(tap)
    for body in BAD_BODIES:
        reply = await proxy.post(api, body)
        too_deep = b"[" * 900 in body and b"body_over_limit" in reply.body
        assert reply.trimmed or too_deep or tap.sends[-1].body == body, body[:60]
        assert (await proxy.post("/_proxy/explain", body)).status in (200, 400)


async def test_odd_caps_and_deep_arguments_are_trimmed_like_any_other(server, start_proxy):
    proxy = start_proxy(server)
    for cap in (10**30, -1, 0, None, 2.5):
        assert (await proxy.chat(tool_loop(), max_tokens=cap)).assert_answered().trimmed
    deep = json.loads('{"a":' * 200 + BIG + "}" * 200)
    assert (
        (await proxy.chat(tool_loop(1) + step(3, "ok", arguments=deep))).assert_answered().trimmed
    )


async def test_no_model_name_turns_a_look_up_into_another_call(skein, start_proxy):
    proxy = start_proxy(skein)
    names = [
        "..",
        "../../unload",
        "tiny/../../unload",
        "%2e%2e/unload",
        "tiny?x#y",
        "a\r\nX: 1",
        "//x",
        "x" * 99999,
    ]
    for name in names:
        assert (await proxy.chat(tool_loop(), model=name)).status == 404
    looked_up = {path for path in skein.extras if path != "/v1/models"}
    assert looked_up == {"/api/fit/%252e%252e%2Funload", "/api/fit/tiny%3Fx%23y"}
    assert skein.loads == []


async def test_invented_model_names_are_forgotten_and_label_nothing(skein, start_proxy):
    proxy = start_proxy(skein)
    for batch in range(10):
        await asyncio.gather(*(proxy.chat(model=f"invented-{batch}-{n}") for n in range(30)))
    assert (await proxy.chat()).assert_answered().ceiling == 1628
    for path in ("/_proxy/metrics", "/_proxy/windows"):
        assert b"invented" not in (await proxy.get(path)).body
