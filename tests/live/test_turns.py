"""Conversations that go on: a stable cut, room for the reply, and what each turn costs."""

import asyncio
import json

import pytest
from aiohttp import web

from tests.support.client import PATHS, Client
from tests.support.conversations import (
    SHAPES,
    assistant,
    opening,
    plain_chat,
    prose,
    request,
    steps,
    tool_loop,
    user,
)
from tests.support.doubles import Front, Skein, answering
from tests.support.servers import start_tiny


async def sized(client, api, messages, tokens):
    """`messages`, padded until the real server counts exactly `tokens`."""

    def padded(digits):
        return [*messages[:-1], {**messages[-1], "content": "7" * digits}]

    refusal = await client.post(api, request(api, padded(9000)))
    return padded(9000 - refusal.json["error"]["n_prompt_tokens"] + tokens)


@pytest.mark.parametrize(
    "history", [[user("")], tool_loop(4), plain_chat(30, 10)], ids=["one", "tools", "chat"]
)
@pytest.mark.parametrize("api", PATHS)
async def test_a_prompt_that_only_just_fits_leaves_room_for_the_reply(
    http, server, tap, start_proxy, api, history
):
    messages = await sized(Client(http, server.url), api, history, 2048 - 16)
    proxy = start_proxy(tap)
    small = request(api, messages, cap=4)
    assert not (await proxy.post(api, small)).assert_answered(api).trimmed
    assert tap.sends[-1].body == json.dumps(small).encode()
    assert not (await proxy.post(api, request(api, messages, cap=16))).trimmed
    assert (await proxy.post(api, request(api, messages, cap=17))).trimmed


async def test_the_reply_then_gets_all_its_tokens(http, own_server, start_proxy):
    direct = Client(http, start_tiny(4096, server=own_server).url)
    messages = await sized(direct, "chat", [user("")], 4096 - 16)
    body = request("chat", messages, cap=300, ignore_eos=True)
    assert (await direct.post("chat", body)).json["usage"]["completion_tokens"] == 16
    assert (await start_proxy(own_server).post("chat", body)).json["usage"][
        "completion_tokens"
    ] == 300


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("api", PATHS)
async def test_a_growing_conversation_is_never_refused_and_counts_only_new_text(
    tap, start_proxy, api, stream
):
    proxy, costs, cuts = start_proxy(tap), [], []
    for turn in range(1, 61):
        tap.calls.clear()
        reply = (
            await proxy.post(api, request(api, tool_loop(turn, 80), stream=stream))
        ).assert_answered(api)
        assert len(tap.sends) == 1
        tokenized = sum(len(call.body) for call in tap.calls if call.path == "/tokenize")
        costs.append((len(tap.extras), tokenized))
        cuts.append((reply.trimmed.get("masked"), reply.trimmed.get("dropped")))
    assert [calls for calls, _ in costs[2:5]] == [0] * 3
    assert max(calls for calls, _ in costs[20:]) <= 4
    assert sorted(tokenized for _, tokenized in costs[20:])[20] < 3000
    assert len(set(cuts[20:])) <= 12


async def test_a_steady_turn_behind_llama_skein_adds_at_most_five_calls(skein, start_proxy):
    proxy = start_proxy(skein)
    for turn in range(20, 40):
        skein.calls.clear()
        assert (await proxy.chat(tool_loop(turn, 100))).assert_answered().trimmed
        assert len(skein.sends) == 1
        assert turn == 20 or len(skein.extras) <= 5


@pytest.mark.parametrize("api", PATHS)
async def test_the_same_request_is_the_same_bytes_whatever_came_before(tap, start_proxy, api):
    worn, sent = start_proxy(tap), {}
    for turn in range(10, 40):
        await worn.post(api, request(api, tool_loop(turn, 120)))
        sent[turn] = tap.sends[-1].body
        await worn.post(api, request(api, plain_chat(turn, 50)))  # another conversation
        await worn.post(api, request(api, [user("Give this a title: " + prose(50 * turn))]))
    compacted = [*opening(), assistant("Summary."), user("Go on."), *steps(range(38, 40), 120)]
    assert not (await worn.post(api, request(api, compacted))).assert_answered(api).trimmed
    restarted = start_proxy(tap)
    for turn in reversed(sent):
        await restarted.post(api, request(api, tool_loop(turn, 120)))
        assert tap.sends[-1].body == sent[turn]


async def test_a_template_that_inflates_results_still_leaves_the_reserve(
    own_server, start_proxy, tmp_path
):
    (template := tmp_path / "escaping.jinja").write_text(
        "{% for m in messages %}<|im_start|>{{ m.role }}\n"
        "{{ m.content | tojson }}<|im_end|>\n{% endfor %}"
    )
    proxy = start_proxy(start_tiny(2048, server=own_server, template=template), usage="backend")
    for turn in range(5, 25):
        turns = [
            message
            for n in range(turn)
            for message in (assistant('"\n' * 60 + str(n)), user("Go on."))
        ]
        reply = await proxy.chat([user("Quote."), *turns], max_tokens=300)
        assert reply.assert_answered().json["usage"]["prompt_tokens"] <= 2048 - 256


async def hang(request, call):
    await asyncio.sleep(60)


@pytest.mark.parametrize("hook", [answering(429), answering(500), answering(200, b"junk"), hang])
async def test_when_counting_fails_the_backend_decides(tap, start_proxy, hook):
    tap.hooks["/tokenize"] = hook
    reply = await start_proxy(tap).chat(tool_loop(5))
    assert not reply.assert_answered().trimmed
    assert "/tokenize" in tap.extras


async def test_a_busy_tokenizer_does_not_move_the_cut(skein, start_proxy):
    steady, disturbed = start_proxy(skein), start_proxy(skein)
    for turn in range(30, 38):
        skein.hooks.clear()
        await steady.chat(plain_chat(turn, 30))
        expected = skein.sends[-1].body
        if turn % 2:
            skein.hooks["/upstream/tiny/tokenize"] = answering(429)
        await disturbed.chat(plain_chat(turn, 30))
        assert skein.sends[-1].body == expected


async def test_a_request_that_fits_is_not_taken_for_an_earlier_one_that_did_not(tap, start_proxy):
    proxy = start_proxy(tap)
    for words in (600, 1500):
        assert (await proxy.chat([opening()[0], user("7" * 2500)])).trimmed
        body = request("chat", [opening()[0], user(prose(words))], cap=4)
        (await proxy.post("chat", body)).assert_answered()
        assert tap.sends[-1].body == json.dumps(body).encode()


async def test_without_a_tokenizer_estimates_are_corrected_from_refusals(tap, start_proxy):
    tap.hooks["/tokenize"] = tap.hooks["/apply-template"] = answering(404)
    proxy = start_proxy(tap)
    for shape, messages in SHAPES.items():
        tap.calls.clear()
        assert (await proxy.post("chat", request("chat", messages))).assert_answered().trimmed, (
            shape
        )
        assert len(tap.sends) <= 3
    reply = await proxy.chat(
        [{"role": "system", "content": " ".join("abcdefgh" * 400)}, user("hi")]
    )
    assert reply.json["error"]["code"] == "fixed_prompt_too_large"
    await proxy.chat(plain_chat(40, 50))
    tap.calls.clear()
    assert (await proxy.chat(plain_chat(41, 50))).assert_answered().trimmed
    assert len(tap.sends) == 1


async def test_a_front_end_that_adds_its_own_prompt_is_learned_once(serve, server, start_proxy):
    async def inject(request, call):
        body = call.json
        body["messages"][0]["content"] += prose(700)
        return await front.forward(request, call.path, json.dumps(body))

    front = await serve(Front(server.url))
    front.hooks[PATHS["chat"]] = inject
    proxy = start_proxy(front)
    for turn in range(10, 40):
        (await proxy.chat(plain_chat(turn, 50))).assert_answered()
    assert len(front.sends) <= 30 + 4


async def test_a_model_with_no_llama_cpp_routes_is_trimmed_to_the_guard(serve, server, start_proxy):
    async def missing(request, call):
        return web.Response(status=404)

    mlx = await serve(Skein(server.url, ctx=2048, max_safe_ctx=1000))
    mlx.hooks = {
        f"/upstream/tiny/{route}": missing for route in ("props", "tokenize", "apply-template")
    }
    reply = (await start_proxy(mlx).chat(plain_chat(40, 50))).assert_answered()
    assert (reply.ceiling, bool(reply.trimmed), len(mlx.sends)) == (1000, True, 1)
