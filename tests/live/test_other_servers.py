"""vLLM, LM Studio, ik_llama.cpp, KoboldCpp and unknown servers, through their doubles.

SKEIN_TEST_VLLM names a real vLLM to take its double's place. It must serve a model with SmolLM2's
tokenizer as `tiny`, with tools and a window of 2048.
"""

import asyncio
import json
import os

import pytest

from tests.support import wire
from tests.support.client import PATHS, Client, run_command
from tests.support.conversations import (
    DENSITIES,
    SHAPES,
    TASK,
    assistant,
    opening,
    prose,
    request,
    tool_loop,
    user,
)
from tests.support.doubles import Front, Swap, answering, once
from tests.support.other_servers import (
    WINDOW,
    Generic,
    IkLlama,
    KoboldCpp,
    Lemonade,
    LmStudio,
    Refusing,
    SgLang,
    TabbyApi,
    Vllm,
    listing,
)
from tests.support.servers import start_tiny

CEILING = WINDOW * 7 // 8
PROPS = {"default_generation_settings": {"n_ctx": WINDOW}}
SILENT = {
    "LM Studio": LmStudio,
    "LM Studio, cold": lambda url: LmStudio(url, loaded=False),
    "LM Studio 0.3, cold": lambda url: LmStudio(url, loaded=False, api="v0"),
    "ik_llama.cpp": IkLlama,
    "KoboldCpp": KoboldCpp,
    "window in the list": lambda url: Generic(url, {"/v1/models": listing(max_model_len=WINDOW)}),
    "window in /props": lambda url: Generic(url, {"/v1/models": listing(), "/props": PROPS}),
}


@pytest.fixture
async def vllm(serve, server):
    real = os.environ.get("SKEIN_TEST_VLLM")
    return await serve(Front(real) if real else Vllm(server.url))


async def every_form(proxy, messages):
    for api in PATHS:
        for stream in (False, True):
            yield (await proxy.post(api, request(api, messages, stream=stream))).assert_answered(
                api
            )


@pytest.mark.parametrize("kind", SILENT)
async def test_a_server_that_would_cut_is_never_sent_too_much(serve, server, start_proxy, kind):
    double = await serve(SILENT[kind](server.url))
    async for reply in every_form(start_proxy(double), tool_loop()):
        assert (reply.ceiling, reply.verified) == (CEILING, "true")
        assert "by_server" not in reply.trimmed
        assert reply.trimmed["after"] <= CEILING < reply.trimmed["before"]
        assert TASK.encode() in double.sends[-1].body
    assert double.overflows == 0


async def test_the_estimate_is_safe_for_dense_text_and_still_uses_the_window(
    serve, server, start_proxy
):
    double = await serve(LmStudio(server.url))
    proxy = start_proxy(double, usage="backend")
    kinds = [DENSITIES[name] for name in ("prose", "chinese", "digits", "base64")]
    texts = ["\n".join(make(60, n) for n in range(100)) for make in kinds]
    texts += ["7 " * 4000, "\U0001f9ea" * 2000]
    for text in texts:
        reply = (await proxy.chat(text)).assert_answered()
        assert WINDOW * 0.4 < reply.json["usage"]["prompt_tokens"] <= CEILING, text[:20]
    assert double.overflows == 0


@pytest.mark.parametrize("make", [LmStudio, IkLlama, KoboldCpp, Vllm, SILENT["window in /props"]])
async def test_an_ordinary_turn_adds_no_call(serve, server, start_proxy, make):
    double = await serve(make(server.url))
    proxy, messages = start_proxy(double), [user(prose(100))]
    for turn in range(8):
        if turn == 2:
            double.calls.clear()
        body = json.dumps(request("chat", messages)).encode()
        assert not (await proxy.post("chat", body)).assert_answered().trimmed
        assert double.sends[-1].body == body
        messages += [assistant("Yes."), user(prose(60, turn))]
    assert double.calls == double.sends
    assert len(double.sends) == 6


async def test_lm_studio_loads_nothing_for_a_list_and_shows_no_trained_length(
    serve, server, start_proxy
):
    double = await serve(LmStudio(server.url, loaded=False))
    proxy = start_proxy(double)
    assert "context_length" not in (await proxy.get("/v1/models")).json["data"][0]
    assert not double.loaded
    double.loaded = True
    assert (await proxy.get("/v1/models")).json["data"][0]["context_length"] == CEILING
    assert not double.sends


@pytest.mark.parametrize("stream", [False, True])
async def test_a_cut_below_the_reported_window_is_reported(serve, server, start_proxy, stream):
    double = await serve(LmStudio(server.url))
    double.window = 4 * WINDOW
    proxy = start_proxy(double)
    for api in PATHS:
        usage = {"stream_options": {"include_usage": True}} if stream and api == "chat" else {}
        body = request(api, [user(prose(3000))], stream=stream, **usage)
        reply = (await proxy.post(api, body)).assert_answered(api)
        report = (
            reply.body.decode().splitlines()[-2] if stream else reply.headers["X-Skein-Trimmed"]
        )
        assert int(report.partition("by_server=")[2]) > 2500
    assert proxy.process.log_text().count("the server cut the prompt") == double.overflows == 3


async def test_a_prompt_that_a_template_shrinks_is_not_taken_for_a_cut(serve, server, start_proxy):
    """Usage shows that this text is far cheaper than its estimate. Then old reasoning is hidden."""
    double = await serve(LmStudio(server.url))
    proxy, messages = start_proxy(double), [user("\u4e2d" * 200)]
    for read in (200, 350, 500, 650, 400):
        used = {"prompt_tokens": read, "completion_tokens": 2}
        double.hooks[PATHS["chat"]] = answering(body={"choices": [], "usage": used})
        body = json.dumps(request("chat", messages), ensure_ascii=False).encode()
        assert not (await proxy.post("chat", body)).assert_answered().trimmed
        messages += [assistant("Yes."), user("\u4e2d" * 200)]


@pytest.mark.parametrize(("make", "path"), [(IkLlama, "/props"), (LmStudio, "/api/v1/models")])
async def test_a_window_that_cannot_be_read_stops_a_long_prompt(
    serve, server, start_proxy, make, path
):
    double = await serve(make(server.url))
    double.hooks[path] = answering(503)
    proxy = start_proxy(double)
    reply = await proxy.chat(prose(3000))
    assert (reply.status, reply.json["error"]["code"], double.sends) == (503, "window_unknown", [])
    (await proxy.chat("Hello")).assert_answered()
    double.hooks.clear()
    assert (await proxy.chat(prose(3000))).assert_answered().trimmed


async def test_koboldcpp_gets_room_for_the_whole_cap(serve, server, start_proxy):
    double = await serve(KoboldCpp(server.url))
    reply = await start_proxy(double, usage="backend").chat(prose(1300), max_tokens=1000)
    assert 400 < reply.assert_answered().json["usage"]["prompt_tokens"] <= WINDOW - 1000
    assert double.sends[-1].json["max_tokens"] == 1000


@pytest.mark.parametrize(
    ("make", "status", "error"),
    [
        (LmStudio, 400, "Trying to keep the first 9000 tokens when context the overflows."),
        (IkLlama, 500, {"message": "the request exceeds the available context size"}),
        (SILENT["window in /props"], 400, {"message": "No.", "code": "context_length_exceeded"}),
    ],
)
async def test_a_refusal_in_a_servers_own_words_leads_to_a_trim(
    serve, server, start_proxy, make, status, error
):
    double = await serve(make(server.url))
    double.hooks[PATHS["chat"]] = once(answering(status, {"error": error}))
    assert (await start_proxy(double).chat(prose(1200))).assert_answered().trimmed


async def test_with_no_window_there_is_no_header_and_a_refusal_still_trims(
    serve, server, start_proxy
):
    double = await serve(Refusing(server.url, {"/v1/models": listing(context_length=131072)}))
    reply = (await start_proxy(double).chat(prose(2400))).assert_answered()
    assert (reply.ceiling, bool(reply.trimmed), double.overflows > 0) == (None, True, True)


async def test_vllm_counts_for_us(vllm, start_proxy):
    proxy = start_proxy(vllm, usage="backend")
    async for reply in every_form(proxy, tool_loop()):
        assert (reply.ceiling, reply.verified, bool(reply.trimmed)) == (CEILING, "true", True)
    for shape in ("changing density in one text", "giant chinese", "giant digits", "reasoning"):
        reply = (await proxy.post("chat", request("chat", SHAPES[shape]))).assert_answered()
        read = reply.json["usage"]["prompt_tokens"]
        assert WINDOW * 0.4 < read <= CEILING
        assert reply.trimmed["after"] == pytest.approx(read, rel=0.03)
    assert len(vllm.sends) == 10


async def test_vllms_refusal_leads_to_a_trim_when_it_does_not_count(vllm, start_proxy):
    vllm.hooks["/tokenize"] = answering(404)
    async for reply in every_form(start_proxy(vllm), tool_loop()):
        assert reply.trimmed


async def test_an_older_vllm_gets_room_for_the_whole_cap(serve, server, start_proxy):
    double = await serve(Vllm(server.url))
    double.counts_cap = True
    proxy = start_proxy(double)
    for sends in (2, 3):
        reply = await proxy.post("chat", request("chat", tool_loop(6), cap=1000))
        assert reply.assert_answered().trimmed["after"] <= WINDOW - 1000
        assert len(double.sends) == sends


@pytest.mark.parametrize("make", [KoboldCpp, SgLang, Vllm])
async def test_a_large_cap_is_lowered_and_leaves_half_of_the_window(
    serve, server, start_proxy, make
):
    double = await serve(make(server.url))
    double.counts_cap = True
    proxy = start_proxy(double, usage="backend")
    for messages, is_cut in (([user(prose(400))], False), (tool_loop(), True)) * 2:
        reply = (await proxy.chat(messages, max_tokens=2000, stop=[" "])).assert_answered()
        read, sent = reply.json["usage"]["prompt_tokens"], double.sends[-1].json
        assert WINDOW * 0.49 < reply.trimmed["cap"] == sent["max_tokens"] < WINDOW - read
        assert (sent["messages"] != messages, read > WINDOW / 5) == (is_cut, True)
    assert not (await proxy.chat("hi", max_tokens=1900, stop=[" "])).assert_answered().trimmed


@pytest.mark.parametrize("make", [Lemonade, SgLang, TabbyApi])
async def test_the_general_backend_trims_after_a_refusal_and_not_before(
    serve, server, start_proxy, make
):
    double = await serve(make(server.url))
    proxy = start_proxy(double)
    assert not (await proxy.chat(prose(1500))).assert_answered().trimmed
    for stream in (False, True):
        reply = (await proxy.chat(tool_loop(), stream=stream)).assert_answered()
        assert (reply.ceiling, reply.trimmed["dropped"] > 0) == (CEILING, True)
    assert "found an OpenAI-compatible server" in proxy.process.log_text()


@pytest.mark.parametrize("make", [IkLlama, KoboldCpp, TabbyApi])
@pytest.mark.parametrize("loaded", [None, "tiny", "other"])
async def test_behind_llama_swap_each_is_as_it_is_alone(serve, server, start_proxy, make, loaded):
    async def sent(through_swap):
        double = await serve(make(server.url))
        swap = await serve(Swap(double.url))
        swap.loaded = loaded
        async for reply in every_form(start_proxy(swap if through_swap else double), tool_loop()):
            assert (reply.ceiling, bool(reply.trimmed)) == (CEILING, True)
        return [call.body for call in double.sends], double.overflows

    assert await sent(through_swap=True) == await sent(through_swap=False)


async def test_two_agents_on_lm_studios_shared_pool_take_turns(serve, own_server, start_proxy):
    double = await serve(LmStudio(start_tiny(WINDOW, server=own_server, slots=None).url))
    proxy = start_proxy(double)
    long = {"max_tokens": 200, "ignore_eos": True}
    for reply in await asyncio.gather(*(proxy.chat(prose(1000, n), **long) for n in range(2))):
        reply.assert_answered()
    assert (await proxy.metric("waited_seconds_count"), len(double.sends)) == (1, 2)


async def test_vllm_behind_a_front_end(serve, vllm, start_proxy):
    proxy = start_proxy(await serve(Swap(vllm.url)))
    async for reply in every_form(proxy, tool_loop()):
        assert (reply.ceiling, bool(reply.trimmed)) == (CEILING, True)


@pytest.mark.parametrize("name", ["tokenize-messages", "tokenize-text", "detokenize"])
async def test_the_vllm_double_counts_as_recorded(http, vllm, name):
    case = wire.recorded(f"vllm/{name}")
    reply = await Client(http, vllm.url).post(case["request"]["path"], case["request"]["body"])
    assert reply.json.items() <= json.loads(case["body"]).items()


async def test_a_system_prompt_that_cannot_fit_gets_our_error(serve, server, start_proxy):
    double = await serve(LmStudio(server.url))
    messages = [{"role": "system", "content": prose(3000)}, *opening()[1:]]
    error = (await start_proxy(double).chat(messages)).json["error"]
    assert (error["code"], double.sends) == ("fixed_prompt_too_large", [])
    assert "LM Studio" in error["message"]


@pytest.mark.parametrize(
    ("make", "said"),
    [
        (LmStudio, ["is LM Studio.", "cautious estimate", "cuts it silently"]),
        (IkLlama, ["is ik_llama.cpp.", "own tokenizer", "cuts it silently"]),
        (KoboldCpp, ["is KoboldCpp.", "cautious estimate", "cuts it silently"]),
        (SILENT["window in the list"], ["is an OpenAI-compatible", "may cut it silently"]),
        (None, ["is vLLM.", "own tokenizer", "refuses: 400 BadRequestError", "--max-model-len"]),
    ],
)
async def test_check_describes_each_server(serve, server, vllm, make, said):
    double = await serve(make(server.url)) if make else vllm
    code, out, err = await run_command("check", "--backend", double.url)
    assert code == 0, err
    for words in [*said, f"window {WINDOW}", "trimmed and answered"]:
        assert words in out
