"""Learning the window from a real llama-server, alone and behind the front ends."""

import asyncio

import pytest

from scripts import llama
from tests.support.client import Client, until
from tests.support.conversations import plain_chat, prose, tool_loop
from tests.support.doubles import Front, Skein, Swap, answering, once
from tests.support.servers import start_tiny

KEY = {"Authorization": "Bearer sesame"}


async def listed(client, **options):
    data = (await client.get("/v1/models", **options)).json["data"]
    return {
        model["id"]: (model.get("context_length"), model.get("context_verified")) for model in data
    }


async def shows(proxy, ceiling, **fields):
    reply = (await proxy.chat(**fields)).assert_answered()
    return (reply.ceiling, reply.verified) == (ceiling, "true")


async def test_a_single_model_under_any_name_is_looked_up_twice_in_all(tap, start_proxy):
    proxy = start_proxy(tap)
    assert all(await asyncio.gather(*(shows(proxy, 1792) for _ in range(8))))
    for name in ("gpt-4", "", None, "tiny"):
        assert await shows(proxy, 1792, model=name)
    assert tap.extras == ["/v1/models", "/props"] * 2


async def test_the_model_list_gains_the_ceiling_and_keeps_the_rest(http, server, start_proxy):
    direct = (await Client(http, server.url).get("/v1/models")).json
    for path in ("/v1/models", "/models"):
        ours = (await start_proxy(server).get(path)).json
        entry = direct["data"][0] | {"created": ours["data"][0]["created"]}
        assert ours == direct | {
            "data": [entry | {"context_length": 1792, "context_verified": True}]
        }


async def test_an_older_build_is_asked_for_props_and_its_training_length_is_ignored(
    tap, start_proxy
):
    old = {
        "data": [
            {
                "id": "tiny",
                "owned_by": "llamacpp",
                "context_length": 99999,
                "meta": {"n_ctx_train": 99999},
            }
        ]
    }
    tap.hooks["/v1/models"] = answering(body=old)
    assert await shows(start_proxy(tap), 1792)
    tap.hooks["/props"] = answering(body={"default_generation_settings": {"n_ctx": 0}})
    proxy = start_proxy(tap)
    assert await listed(proxy) == {"tiny": (None, None)}
    assert (await proxy.chat()).assert_answered().ceiling is None
    tap.calls.clear()
    await proxy.chat()
    assert tap.extras == [], "an answer without a figure is remembered"
    assert (await proxy.chat(tool_loop())).assert_answered().ceiling == 1792


async def test_a_sleeping_server_is_not_woken(http, own_server, start_proxy):
    direct = Client(http, start_tiny(2048, "--sleep-idle-seconds", 1, server=own_server).url)

    async def asleep():
        return (await direct.get("/props")).json["is_sleeping"]

    await until(asleep)
    proxy = start_proxy(own_server)
    assert await listed(proxy) == {"tiny": (1792, True)}
    await proxy.post("/_proxy/refresh", b"")
    explained = (await proxy.post("/_proxy/explain", {"messages": tool_loop()})).json
    assert (explained["outcome"], explained["tokens"]["estimated"]) == ("trimmed", True)
    assert await asleep()
    assert (await proxy.chat(tool_loop())).assert_answered().trimmed


async def test_counting_uses_the_requests_own_key(own_server, serve, start_proxy):
    tap = await serve(Front(start_tiny(2048, "--api-key", "sesame", server=own_server).url))
    proxy = start_proxy(tap)
    for headers in (KEY, {"X-Api-Key": "sesame"}):
        assert (await proxy.chat(tool_loop(), headers=headers)).assert_answered().trimmed
    assert len(tap.sends) == 2
    tap.calls.clear()
    assert (await proxy.chat(tool_loop(31))).status == 401
    assert not any("sesame" in str(call.headers) for call in tap.calls)


async def test_router_mode(own_server, serve, start_proxy, http, tmp_path):
    model = llama.model("tiny")
    (preset := tmp_path / "models.ini").write_text(
        f"[small]\nmodel = {model}\nctx-size = 2048\nalias = nick\n"
        f"[org/big:q4]\nmodel = {model}\nctx-size = 4096\n"
    )
    tap = await serve(
        Front(own_server.start("--models-preset", preset, "--parallel", 1, "--threads", 1).url)
    )
    proxy = start_proxy(tap)

    async def loaded():
        data = (await Client(http, own_server.url).get("/v1/models")).json["data"]
        return [model["id"] for model in data if model["status"]["value"] != "unloaded"]

    assert (await listed(proxy)).items() >= {
        "small": (None, None),
        "org/big:q4": (None, None),
    }.items()
    await proxy.post("/_proxy/refresh", b"")
    await proxy.post("/_proxy/explain", {"model": "small", "messages": tool_loop()})
    assert await loaded() == []
    assert await shows(proxy, 3584, model="org/big:q4", stream=True)
    tap.calls.clear()
    for turn in range(30):
        assert await shows(proxy, 3584, model="org/big:q4", messages=plain_chat(turn, 3))
    assert (tap.extras, await loaded()) == ([], ["org/big:q4"])
    reply = await proxy.chat(tool_loop(), model="nick")
    assert (reply.assert_answered().ceiling, bool(reply.trimmed)) == (1792, True)


async def test_a_relaunch_heals_in_both_directions(own_server, start_proxy):
    proxy = start_proxy(start_tiny(2048, server=own_server))
    assert (await proxy.chat(tool_loop(20))).trimmed
    start_tiny(16384, server=own_server)
    reply = (await proxy.chat(tool_loop(21))).assert_answered()
    assert (reply.trimmed, reply.ceiling) == ({}, 14336)
    start_tiny(1024, server=own_server)
    reply = (await proxy.chat(tool_loop(22))).assert_answered()
    assert (bool(reply.trimmed), reply.ceiling) == (True, 896)
    changes = [event["event"] for event in proxy.process.events() if "->" in event["event"]]
    assert changes == ["window unknown -> 2048", "window 2048 -> 16384", "window 16384 -> 1024"]


async def test_the_proxy_starts_first_and_a_failed_connection_arms_the_look_ups(
    own_server, start_proxy
):
    proxy = start_proxy(own_server)
    for window in (2048, 4096):
        reply = await proxy.chat()
        assert (reply.status, own_server.url in reply.json["error"]["message"]) == (502, True)
        assert (await proxy.get("/_proxy/health")).status == 200
        start_tiny(window, server=own_server)
        assert await shows(proxy, window - window // 8)
        own_server.stop()


async def test_an_idle_gap_arms_the_look_ups(own_server, start_proxy):
    proxy = start_proxy(start_tiny(2048, server=own_server), idle_seconds=0.2)
    assert await shows(proxy, 1792)
    start_tiny(4096, server=own_server)
    await asyncio.sleep(0.2)
    assert await shows(proxy, 3584)


@pytest.mark.parametrize("stream", [False, True])
async def test_a_reply_cut_off_almost_empty_arms_the_look_ups(own_server, start_proxy, stream):
    proxy = start_proxy(start_tiny(4096, server=own_server))
    assert await shows(proxy, 3584)
    start_tiny(2048, server=own_server)
    await proxy.chat("7" * 2030, max_tokens=100, ignore_eos=True, stream=stream)
    reply = await proxy.chat("7" * 2030, max_tokens=100, ignore_eos=True)
    assert (reply.ceiling, reply.json["usage"]["completion_tokens"]) == (1792, 100)


async def test_a_hanging_fit_report_never_lets_the_configured_size_through(
    own_server, serve, start_proxy
):
    skein = await serve(
        Skein(start_tiny(90112, server=own_server).url, ctx=90112, max_safe_ctx=74711)
    )
    skein.fit_open.clear()
    proxy = start_proxy(skein, lookup_seconds=0.5)
    seen = []

    async def healed():
        reply = (await proxy.chat()).assert_answered()
        seen.extend([(reply.ceiling, reply.verified == "true"), (await listed(proxy))["tiny"]])
        return seen[-2:] == [(74711, True)] * 2

    for _ in range(3):
        assert not await healed()
    skein.fit_open.set()
    await until(healed, 60)
    assert set(seen) == {(67584, False), (74711, True)}
    assert "PATCH" not in {call.method for call in skein.calls}


async def test_nothing_is_cut_on_an_unverified_figure(serve, server, start_proxy):
    skein = await serve(Skein(server.url, ctx=1000, max_safe_ctx=0))
    proxy = start_proxy(skein)
    assert (await listed(proxy))["tiny"] == (750, False)
    reply = (await proxy.chat(prose(1200))).assert_answered()
    assert (reply.trimmed, reply.ceiling, reply.verified) == ({}, 1792, "true")


async def test_a_max_safe_ctx_above_the_real_window_gives_way(serve, server, start_proxy):
    proxy = start_proxy(await serve(Skein(server.url, ctx=262144, max_safe_ctx=237076)))
    assert await shows(proxy, 1792)


@pytest.mark.parametrize(
    "front", [lambda url: Swap(url), lambda url: Skein(url, 2048, 1900)], ids=["swap", "skein"]
)
@pytest.mark.parametrize(("name", "real"), [("tiny-alias", "tiny"), ("org/tiny:q4", "org/tiny:q4")])
async def test_a_front_end_loads_only_what_was_asked_for(
    serve, server, start_proxy, front, name, real
):
    double = await serve(front(server.url))
    proxy = start_proxy(double)
    await listed(proxy)
    assert double.loads == []
    assert await shows(proxy, 1792, model=name)
    assert (await proxy.chat(tool_loop(), model=name)).assert_answered().trimmed
    await proxy.chat(model="other")
    await listed(proxy)
    await proxy.post("/_proxy/refresh", b"")
    await proxy.post("/_proxy/explain", {"model": name, "messages": tool_loop(40)})
    assert double.loads == [real, "other"]
    assert not any(call.path.startswith("/upstream") for call in double.sends)


async def test_with_no_model_named_the_default_is_looked_up(skein, start_proxy):
    assert await shows(start_proxy(skein), 1628, model=None)


async def test_the_guards_header_beats_the_fit_report_until_the_guard_relents(skein, start_proxy):
    skein.guard = 800
    proxy = start_proxy(skein)
    assert (await proxy.chat(prose(700))).assert_answered().ceiling == 800
    assert (await listed(proxy))["tiny"] == (800, True)
    skein.guard = 1628
    reply = (await proxy.chat(prose(720))).assert_answered()
    assert (reply.trimmed, reply.ceiling) == ({}, 1628)


async def test_a_guard_refusal_without_its_header_is_followed_by_the_fit_report(skein, start_proxy):
    proxy = start_proxy(skein)
    await proxy.chat()
    skein.header, skein.guard, skein.max_safe_ctx = "X-Other", 700, 700
    assert (await proxy.chat(prose(700))).assert_answered().ceiling == 700


async def test_a_refused_look_up_spends_nothing(skein, start_proxy):
    skein.key = "sesame"
    proxy = start_proxy(skein)
    reply = await proxy.chat()
    assert (reply.status, reply.ceiling) == (401, None)
    assert await shows(proxy, 1628, headers=KEY)


async def test_a_failed_look_up_is_retried_on_later_requests(skein, start_proxy):
    skein.hooks["/api/fit/tiny"] = once(answering(500))
    proxy = start_proxy(skein)
    assert (await proxy.chat()).verified == "false"
    await until(lambda: shows(proxy, 1628))
