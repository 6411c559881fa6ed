"""The five forms of overflow, and what is never taken for one."""

import asyncio
import json

import pytest

from tests.support import wire
from tests.support.client import PATHS, Client
from tests.support.conversations import (
    assistant,
    image,
    plain_chat,
    prose,
    request,
    step,
    tool_loop,
    user,
)
from tests.support.doubles import Front, Skein, answering, once, streaming

CHAT = PATHS["chat"]
OVERFLOW = {
    "code": 400,
    "type": "exceed_context_size_error",
    "message": "x",
    "n_prompt_tokens": 7000,
    "n_ctx": 2048,
}


@pytest.fixture
def blind(tap):
    """A real server whose window can be learned only from a refusal."""
    tap.hooks["/v1/models"] = tap.hooks["/props"] = answering(404)
    return tap


async def forms(proxy):
    lines = (await proxy.get("/_proxy/metrics")).body.decode().splitlines()
    return [line.split('"')[1] for line in lines if line.startswith("skein_proxy_overflows_total{")]


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("api", PATHS)
async def test_llama_servers_400(blind, start_proxy, api, stream):
    proxy = start_proxy(blind)
    reply = (await proxy.post(api, request(api, tool_loop(), stream=stream))).assert_answered(api)
    assert (reply.ceiling, bool(reply.trimmed), len(blind.sends), await forms(proxy)) == (
        1792,
        True,
        2,
        ["server"],
    )


@pytest.mark.parametrize("stream", [False, True])
async def test_the_guard_and_then_the_server_behind_it(skein, start_proxy, stream):
    routes = "/api/fit/tiny", "/upstream/tiny/props", "/upstream/tiny/v1/models"
    skein.hooks = dict.fromkeys(routes, answering(404))
    proxy = start_proxy(skein)
    reply = (await proxy.chat("7" * 20000, stream=stream)).assert_answered()
    assert (reply.ceiling, len(skein.sends), await forms(proxy)) == (
        1628,
        3,
        ["guard", "behind_skein"],
    )


@pytest.mark.parametrize("seconds", [0, 1.5])
async def test_an_overflow_after_loading_text_is_retried_in_the_same_stream(
    serve, server, start_proxy, seconds
):
    proxy = start_proxy(await serve(Skein(server.url, 2048, 0, loading_seconds=seconds)))
    reply = (await proxy.chat(tool_loop(), stream=True)).assert_answered()
    assert b"exceed_context_size_error" not in reply.body
    assert await forms(proxy) == ["after_loading"]
    if seconds:
        assert reply.events[0]["choices"][0]["delta"] == {"reasoning_content": "━━━━━"}
        assert b"\n\n: X-Skein-Trimmed: before=" in reply.body
    else:
        assert reply.trimmed


async def test_a_final_error_after_loading_text_is_an_error_event(serve, server, start_proxy):
    proxy = start_proxy(await serve(Skein(server.url, 2048, 0, loading_seconds=1.5)))
    reply = await proxy.chat([{"role": "system", "content": prose(3000)}, user("hi")], stream=True)
    assert reply.events[-1]["error"]["code"] == "fixed_prompt_too_large"


async def test_another_error_on_the_retry_inside_a_stream_is_an_error_event(
    serve, server, start_proxy
):
    async def busy_once_loaded(request, call):
        return (
            await answering(429, {"error": "Too many requests"})(request, call)
            if swap.loaded
            else None
        )

    swap = await serve(Skein(server.url, 2048, 0, loading_seconds=1.5))
    swap.hooks[CHAT] = busy_once_loaded
    reply = await start_proxy(swap).chat(tool_loop(), stream=True)
    assert reply.events[-1]["error"]["message"] == "Too many requests (status 429)"


@pytest.mark.parametrize(
    "event", [f"data: {json.dumps({'error': OVERFLOW})}", f"error: {json.dumps(OVERFLOW)}"]
)
async def test_an_overflow_as_the_first_event(blind, start_proxy, event):
    blind.hooks[CHAT] = once(streaming(b":\n\n", event.encode() + b"\n\n", b"data: [DONE]\n\n"))
    proxy = start_proxy(blind)
    assert (await proxy.chat(tool_loop(), stream=True)).assert_answered().trimmed
    assert await forms(proxy) == ["in_stream"]


async def test_nothing_is_sent_again_after_model_output(blind, start_proxy):
    writes = [
        b'data: {"choices":[{"index":0,"delta":{"content":"a"}}]}\n\n',
        b"data: %b\n\n" % json.dumps({"error": OVERFLOW}).encode(),
    ]
    blind.hooks[CHAT] = streaming(*writes)
    reply = await start_proxy(blind).chat(tool_loop(), stream=True)
    assert (reply.body, len(blind.sends)) == (b"".join(writes), 1)


@pytest.mark.parametrize("figures", [{}, {"n_ctx": 2048}, {"n_ctx": 2048, "n_prompt_tokens": 2100}])
async def test_a_backend_that_refuses_for_ever_gets_three_sends(blind, start_proxy, figures):
    error = {"type": "exceed_context_size_error", "message": "the limit is 1234 tokens", **figures}
    blind.hooks[CHAT] = answering(400, {"error": error})
    reply = await start_proxy(blind).chat(plain_chat(60, 50))
    assert (reply.status, reply.json["error"]["code"]) == (400, "context_length_exceeded")
    assert reply.ceiling == (1792 if figures else None)
    sizes = [len(call.body) for call in blind.sends]
    assert len(sizes) == 3
    assert sizes[0] > sizes[1] > sizes[2]


@pytest.mark.parametrize("stream", [False, True])
async def test_a_connection_that_the_front_end_lost_is_tried_once_more(skein, start_proxy, stream):
    case = wire.recorded("skein-backend-crash")
    crash = answering(case["status"], case["body"].encode())
    proxy = start_proxy(skein)
    skein.hooks[CHAT] = once(crash)
    (await proxy.chat(stream=stream)).assert_answered()
    skein.hooks[CHAT] = crash
    assert ((await proxy.chat(stream=stream)).status, len(skein.sends)) == (503, 4)


async def test_no_other_error_is_taken_for_an_overflow(blind, start_proxy):
    pool_full = {
        "code": 500,
        "message": "Context size has been exceeded.",
        "type": "server_error",
        "n_ctx": 64,
    }
    cannot_load = {"type": "context_too_large", "max_ctx": 64, "requested_ctx": 8192}
    cases = [
        (case["status"], case["body"].encode()) for case in map(wire.recorded, wire.OTHER_ERRORS)
    ]
    cases += [
        (500, json.dumps({"error": pool_full}).encode()),
        (413, json.dumps({"error": cannot_load}).encode()),
    ]
    cases += [
        (413, b"<html>Request Entity Too Large</html>"),
        (400, b'{"error":"exceed_context_size_error"}'),
    ]
    proxy = start_proxy(blind)
    for status, body in cases:
        blind.hooks[CHAT] = answering(status, body, headers={"Retry-After": "2"})
        reply = await proxy.chat(tool_loop())
        assert (reply.status, reply.body, reply.headers["Retry-After"], reply.ceiling) == (
            status,
            body,
            "2",
            None,
        )
    event = b"data: %b\n\n" % json.dumps({"error": pool_full}).encode()
    blind.hooks[CHAT] = streaming(event)
    reply = await proxy.chat(tool_loop(), stream=True)
    assert (reply.body, reply.ceiling, len(blind.sends)) == (event, None, len(cases) + 2)


async def test_trim_off_returns_the_backends_answer(http, server, tap, start_proxy):
    direct = await Client(http, server.url).chat(tool_loop())
    reply = await start_proxy(tap).chat(tool_loop(), headers={"X-Skein-Trim": "off"})
    assert (reply.status, reply.body, reply.ceiling, len(tap.sends)) == (400, direct.body, 1792, 1)


@pytest.mark.parametrize(
    ("path", "body", "ceiling"),
    [
        ("/v1/completions", {"prompt": prose(5000)}, 1792),
        ("/completion", {"prompt": prose(5000)}, 1792),
        ("/infill", {"input_prefix": prose(5000), "input_suffix": ""}, 1792),
        ("/v1/embeddings", {"input": prose(5000)}, None),
        ("/v1/rerank", {"query": "a", "documents": [prose(5000)]}, None),
        ("/v1/messages/count_tokens", request("messages", tool_loop()), None),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
async def test_other_routes_are_never_trimmed(http, server, start_proxy, path, body, ceiling):
    direct, reply = (
        await Client(http, server.url).post(path, body),
        await start_proxy(server).post(path, body),
    )
    assert (reply.status, reply.body, reply.ceiling) == (direct.status, direct.body, ceiling)


async def test_raw_completions_stream_to_their_own_last_event(server, start_proxy):
    proxy = start_proxy(server)
    for path in ("/v1/completions", "/completion"):
        reply = await proxy.post(path, {"prompt": "hi", "n_predict": 3, "stream": True})
        assert (reply.status, reply.ceiling, b'"error"' in reply.body) == (200, 1792, False)


async def test_every_spelling_of_a_generation_path(skein, start_proxy):
    proxy = start_proxy(skein)
    for api, path in [
        ("chat", "/chat/completions"),
        ("chat", "/v/chat/completions"),
        ("messages", "/v1/messages?beta=true"),
        ("messages", "/v/messages"),
        ("responses", "/responses"),
        ("chat", "/upstream/org/tiny:q4/v1/chat/completions"),
    ]:
        assert (await proxy.post(path, request(api, tool_loop()))).assert_answered(api).trimmed, (
            path
        )
        assert skein.sends[-1].path == path
    assert skein.loads == ["tiny", "org/tiny:q4"]


async def test_escapes_alone_are_no_reason_to_cut(serve, server, start_proxy):
    skein = await serve(Skein(server.url, 2048, 700))
    reply = (await start_proxy(skein).chat("é" * 500)).assert_answered()
    assert (reply.trimmed, skein.sends[-1].json["messages"]) == ({}, [user("é" * 500)])


def seeing(front, tokens_each):
    """The test models have no vision, so each image becomes that many tokens of text."""

    def as_text(value):
        if isinstance(value, dict) and value.get("type") in ("image_url", "image", "input_image"):
            return {
                "type": "input_text" if value["type"] == "input_image" else "text",
                "text": "7" * tokens_each,
            }
        if isinstance(value, dict):
            return {key: as_text(item) for key, item in value.items()}
        return [as_text(item) for item in value] if isinstance(value, list) else value

    forward = front.forward

    async def see(request, path, body, stream=None):
        seen = json.dumps(as_text(json.loads(body))) if path in PATHS.values() else body
        return await forward(request, path, seen, stream)

    front.forward = see
    return front


def screenshots(count, length):
    turns = [
        [assistant("I see."), user([{"type": "text", "text": "And now?"}, image(length, n)])]
        for n in range(count)
    ]
    return [user("Watch."), *(message for turn in turns for message in turn)]


@pytest.mark.parametrize("api", PATHS)
async def test_base64_is_not_counted_as_text(tap, start_proxy, api):
    reply = await start_proxy(seeing(tap, 100)).post(api, request(api, screenshots(3, 200_000)))
    assert not reply.assert_answered(api).trimmed
    assert all(len(call.body) < 5000 for call in tap.calls if not call.generates)


@pytest.mark.parametrize("api", PATHS)
async def test_old_images_are_masked_whole_and_their_cost_is_learned(
    serve, server, start_proxy, api
):
    front = seeing(await serve(Front(server.url)), 700)
    proxy = start_proxy(front)
    for count in range(4, 12):
        messages = screenshots(count, 3000)
        assert (await proxy.post(api, request(api, messages))).assert_answered(api).trimmed[
            "dropped"
        ] == 0
        sent = front.sends[-1].body.decode()
        data = [
            message["content"][1]["image_url"]["url"].split(",")[1] for message in messages[2::2]
        ]
        assert data[-1] in sent
        assert all((text in sent) == (text[:20] in sent) for text in data)
    assert len(front.sends) == 8 + 1


@pytest.mark.parametrize("api", ["chat", "messages"])
async def test_images_and_the_guard(skein, start_proxy, api):
    proxy = start_proxy(seeing(skein, 50))
    assert (await proxy.post(api, request(api, screenshots(4, 3000)))).assert_answered(api).trimmed[
        "masked"
    ] == 3
    reply = await proxy.post(api, request(api, tool_loop(2) + step(5, [image(30000)])))
    assert (reply.status, reply.json["error"]["code"]) == (400, "context_length_exceeded")
    assert "The newest image alone is over llama-skein's guard" in reply.json["error"]["message"]


async def test_a_request_that_can_never_pass_the_guard_loads_nothing(skein, start_proxy):
    assert (await start_proxy(skein).chat([user([image(30000)])])).status == 400
    assert skein.loads == []


async def test_a_model_that_cannot_load_passes_through_with_advice(skein, start_proxy):
    skein.loads_up_to = 1500
    proxy = start_proxy(skein)
    reply = await proxy.chat()
    assert (reply.status, reply.json["error"]["type"], len(skein.sends)) == (
        413,
        "context_too_large",
        1,
    )
    assert "lower its --ctx-size in the backend's config to 1500" in proxy.process.log_text()
    assert "PATCH" not in {call.method for call in skein.calls}


async def test_shrink_backend_ctx_patches_down_once_and_never_for_an_overflow(skein, start_proxy):
    proxy = start_proxy(skein, shrink_backend_ctx=True)
    skein.guard = 900
    assert (await proxy.chat(tool_loop())).assert_answered().trimmed
    skein.loads_up_to = 1500
    for reply in await asyncio.gather(*(proxy.chat(model="org/tiny:q4") for _ in range(3))):
        reply.assert_answered()
    patches = [(call.path, call.json) for call in skein.calls if call.method == "PATCH"]
    assert patches == [("/api/models/config/org%2Ftiny%3Aq4", {"ctx_size": 1500})]


@pytest.mark.parametrize(
    ("max_ctx", "patches", "sends"), [(9000, 0, 1), (None, 0, 1), (1000, 1, 2)]
)
async def test_shrinking_never_grows_and_retries_once(skein, start_proxy, max_ctx, patches, sends):
    error = {"type": "context_too_large", "max_ctx": max_ctx, "requested_ctx": 2048}
    skein.hooks[CHAT] = answering(413, {"error": error})
    assert (await start_proxy(skein, shrink_backend_ctx=True).chat()).json == {"error": error}
    assert ([call.method for call in skein.calls].count("PATCH"), len(skein.sends)) == (
        patches,
        sends,
    )
