"""What agents really send, against a real llama-server whose template raises on a bad cut."""

import json

import anthropic
import openai
import pytest

from tests.support.client import PATHS, Client, run_command, until
from tests.support.conversations import (
    SHAPES,
    SYSTEM,
    TASK,
    TOOLS,
    assistant,
    code,
    prose,
    request,
    step,
    system,
    tool_loop,
    user,
)
from tests.support.doubles import guard_tokens
from tests.support.servers import ProxyProcess, start_tiny
from tests.support.templates import template

CEILING = 2048 - 256


@pytest.fixture(scope="module")
def process(server):
    started = ProxyProcess(server.url)
    yield started
    started.stop()


@pytest.fixture
def proxy(http, process):
    return Client(http, process.url, process)


async def true_size(http, server, api, body):
    return (await Client(http, server.url).post(api, body)).json["error"]["n_prompt_tokens"]


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("api", PATHS)
@pytest.mark.parametrize("shape", SHAPES)
async def test_every_shape_is_answered(proxy, http, server, shape, api, stream):
    body = request(api, SHAPES[shape], stream=stream)
    reply = (await proxy.post(api, body)).assert_answered(api)
    assert (reply.ceiling, reply.verified) == (CEILING, "true")
    assert reply.trimmed["before"] == pytest.approx(
        await true_size(http, server, api, body), rel=0.1
    )
    id_ = reply.headers["X-Request-Id"]
    (line,) = await until(
        lambda: [e for e in proxy.process.events() if e.get("id") == id_ and "status" in e]
    )
    assert reply.trimmed["after"] <= CEILING
    assert line["prompt_tokens"] <= CEILING
    assert "sends" not in line


@pytest.mark.parametrize("api", PATHS)
async def test_every_shape_passes_both_meters_behind_llama_skein(skein, start_proxy, api):
    proxy = start_proxy(skein, usage="backend")
    for shape, messages in SHAPES.items():
        reply = (await proxy.post(api, request(api, messages))).assert_answered(api)
        usage = reply.json["usage"]
        read = usage.get("prompt_tokens") or usage["input_tokens"] + usage.get(
            "cache_read_input_tokens", 0
        )
        assert reply.trimmed, shape
        assert read <= CEILING, shape
        assert guard_tokens(skein.sends[-1].body) <= 1628, shape


async def test_an_output_cap_larger_than_the_window_is_left_alone(tap, start_proxy):
    reply = await start_proxy(tap).chat(tool_loop(), max_tokens=32000)
    assert reply.assert_answered().trimmed
    assert tap.sends[-1].json["max_tokens"] == 32000


async def test_a_trim_keeps_the_task_the_newest_step_and_every_other_field(tap, start_proxy):
    messages = SHAPES["second task"]
    body = request("chat", messages, custom={"seed": 10**30})
    (await start_proxy(tap).post("chat", body)).assert_answered()
    sent = tap.sends[-1].json
    assert {**sent, "messages": messages} == body
    assert sent["messages"][0]["content"] == SYSTEM
    assert sent["messages"][1]["content"].startswith(TASK)
    assert user("Now add a test.") in sent["messages"]
    assert sent["messages"][-2:] == messages[-2:]


async def test_a_string_input_keeps_its_head_and_its_closing_instruction(tap, start_proxy):
    body = {"input": "Here is a log. " + prose(9000) + " Summarise it.", "max_output_tokens": 2}
    (await start_proxy(tap).post("responses", body)).assert_answered("responses")
    sent = tap.sends[-1].json["input"]
    assert sent.startswith("Here is a log. ")
    assert sent.endswith(" Summarise it.")


async def test_plain_curl(skein, start_proxy, proxy, tmp_path):
    (file := tmp_path / "body.json").write_text(
        json.dumps(request("chat", tool_loop())), encoding="utf-8-sig"
    )
    code, out, _ = await run_command(
        "-si", proxy.url + PATHS["chat"], "-d", f"@{file}", program="curl"
    )
    assert (code, "X-Skein-Trimmed: before=" in out, '"choices"' in out) == (0, True, True)
    file.write_text(json.dumps(request("chat", tool_loop(), model="other")))
    code, out, _ = await run_command(
        "-si", start_proxy(skein).url + PATHS["chat"], "-d", f"@{file}", program="curl"
    )
    assert (code, "X-Skein-Trimmed: before=" in out, skein.loads) == (0, True, ["other"])


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("api", PATHS)
async def test_the_official_clients_see_the_untrimmed_size(proxy, http, server, api, stream):
    body = request(api, tool_loop(40), cap=8)
    if api == "messages":
        client = anthropic.Anthropic(base_url=proxy.url, api_key="none", max_retries=0)
        if stream:
            with client.messages.stream(**body) as events:
                usage = events.get_final_message().usage
        else:
            usage = client.beta.messages.create(**body).usage  # adds ?beta=true
        reported = usage.input_tokens + usage.cache_read_input_tokens
    else:
        client = openai.OpenAI(base_url=f"{proxy.url}/v1", api_key="none", max_retries=0)
        if api == "chat":
            options = {"stream": True, "stream_options": {"include_usage": True}} if stream else {}
            answer = client.chat.completions.create(**body, **options)
            usage = (list(answer)[-1] if stream else answer).usage
            reported, written = usage.prompt_tokens, usage.completion_tokens
        else:
            answer = client.responses.create(**body, stream=stream)
            usage = (list(answer)[-1].response if stream else answer).usage
            reported, written = usage.input_tokens, usage.output_tokens
        assert usage.total_tokens == reported + written
    assert reported == pytest.approx(await true_size(http, server, api, body), rel=0.03)


async def test_cached_counts_and_timings_stay_the_backends(proxy):
    await proxy.chat(tool_loop())
    reply = (await proxy.chat(tool_loop())).json
    read = reply["timings"]["cache_n"] + reply["timings"]["prompt_n"]
    assert reply["usage"]["prompt_tokens_details"]["cached_tokens"] == reply["timings"]["cache_n"]
    assert read <= CEILING < reply["usage"]["prompt_tokens"]


@pytest.mark.parametrize("api", PATHS)
async def test_a_fixed_prompt_that_cannot_fit_does_not_sound_like_an_overflow(proxy, api):
    reply = await proxy.post(
        api, request(api, [{"role": "system", "content": prose(3000)}, user("hi")], stream=True)
    )
    error = reply.json["error"]
    assert (reply.status, error["code"], reply.ceiling) == (400, "fixed_prompt_too_large", CEILING)
    assert (reply.json.get("type") == "error") == (api == "messages")
    assert f"take {error['fixed_tokens']} tokens" in error["message"]
    assert f"room for {CEILING}" in error["message"]
    assert not any(
        word in reply.body.decode().lower() for word in ("context", "too long", "exceed", "maximum")
    )


async def test_tools_count_as_fixed(proxy):
    reply = await proxy.chat(tools=TOOLS * 60)
    assert reply.json["error"]["code"] == "fixed_prompt_too_large"


async def test_a_fixed_prompt_inside_the_reserve_is_left_to_the_backend(proxy):
    reply = await proxy.chat(
        [{"role": "system", "content": "7" * 1900}, user("hi")], max_tokens=500
    )
    assert not reply.assert_answered().trimmed


async def test_anything_else_that_cannot_fit_gets_the_overflow_that_agents_know(proxy):
    reply = await proxy.chat([{"role": "system", "content": "7" * 1770}, user(prose(3000))])
    error = reply.json["error"]
    assert (reply.status, error["type"], error["code"]) == (
        400,
        "invalid_request_error",
        "context_length_exceeded",
    )
    assert error["message"].startswith(
        f"prompt is too long: {error['n_prompt_tokens']} tokens > {CEILING} maximum."
    )
    assert error["n_ctx"] == 2048


@pytest.mark.parametrize("api", PATHS)
async def test_more_parallel_reads_than_fit_beside_the_system_prompt(own_server, start_proxy, api):
    proxy = start_proxy(start_tiny(8192, server=own_server, template=template("qwen-3.5")))
    messages = [system(prose(4900)), user(TASK), *step(1, *(code(60, n) for n in range(16)))]
    for more in ([], [user("continue")], [assistant("Read."), user("continue")]):
        messages += more
        reply = await proxy.post(
            api, request(api, messages, cap=1000, stop=[" "], stop_sequences=[" "])
        )
        assert 5600 < reply.assert_answered(api).trimmed["after"] <= reply.ceiling
