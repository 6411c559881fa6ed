"""Ollama's own API, and the cuts that Ollama could still make, on a real Ollama."""

import base64
import hashlib
import json
import random

import ollama as official
import pytest

from scripts import llama
from skein_proxy.apis.mending.media import NOTE
from tests.live.test_ollama import (  # noqa: F401
    CEILING,
    WINDOW,
    ollama,
    own,
    own_ollama,
    servers,
)
from tests.support.client import ALL_PATHS, until
from tests.support.conversations import (
    TASK,
    assistant,
    awkward,
    opening,
    prose,
    request,
    step,
    tool_loop,
    user,
)
from tests.support.doubles import answering, late, streaming

ROW = "<tr><td>1</td><td><b>&amp;</b></td></tr>"


@pytest.mark.parametrize("stream", [False, True])
async def test_the_official_client_runs_to_three_times_the_window(ollama, start_proxy, stream):
    proxy = start_proxy(ollama)
    tools = request("ollama", tool_loop(1))["tools"]
    picture = base64.b64encode(b"not looked at").decode()
    messages = [{"role": "user", "content": TASK, "images": [picture]}]
    read = 0
    async with official.AsyncClient(proxy.url, trust_env=False) as client:
        while read < 3 * WINDOW:
            asked = {"tools": tools, "think": True, "options": {"num_predict": 2}, "stream": stream}
            answer = await client.chat("tiny", messages, **asked)
            last = [each async for each in answer][-1] if stream else answer
            assert last.prompt_eval_count > read
            read, number = last.prompt_eval_count, len(messages)
            assert await ollama.uncut_size() <= CEILING
            assert TASK.encode() in ollama.sends[-1].body
            calls = [
                {"function": {"name": "read", "arguments": {"path": f"{n}_{number}.py"}}}
                for n in "ab"
            ]
            messages += [
                {"role": "assistant", "thinking": prose(40, number), "tool_calls": calls},
                {"role": "tool", "tool_name": "read", "content": prose(500, number)},
                {
                    "role": "tool",
                    "tool_name": "read",
                    "content": '{"error": "no such file"}',
                    "images": [picture],
                },
            ]
    sent = ollama.sends[-1].body.decode()
    assert NOTE.format(media="image") in sent
    assert r'read a_4.py\nread b_4.py\n  {\"error\": \"no such file\"}' in sent


async def test_the_window_is_the_one_that_each_request_gets(ollama, start_proxy):
    proxy = start_proxy(ollama)
    for asked, window in ((2048, 2048), (None, WINDOW), (1024, 1024), (2048, 2048)):
        body = request("ollama", tool_loop())
        body["options"] |= {"num_ctx": asked} if asked else {}
        await ollama.assert_trimmed(await proxy.post("ollama", body), "ollama", window)
    assert (await proxy.get("/v1/models")).json["data"][0]["context_verified"] is False


async def test_it_is_less_than_was_asked_if_the_model_was_trained_for_less(ollama, start_proxy):
    body = request("ollama", [user("hi")]) | {"options": {"num_ctx": 1_000_000, "num_predict": 1}}
    assert (await start_proxy(ollama).post("ollama", body)).ceiling == 262_144 - 8192


@pytest.mark.parametrize("looks", [False, True])
@pytest.mark.parametrize("api", ALL_PATHS)
async def test_another_client_loads_it_larger_between_two_turns(ollama, start_proxy, api, looks):
    proxy = start_proxy(ollama)
    for turn in (20, 21):
        await ollama.assert_trimmed(await proxy.post(api, request(api, tool_loop(turn))), api)
        await ollama.direct.post("/api/generate", {"model": "tiny", "options": {"num_ctx": 16384}})
        if looks:
            await proxy.get("/v1/models")


@pytest.mark.parametrize("api", ALL_PATHS)
async def test_a_call_is_counted_as_ollama_writes_it(ollama, start_proxy, api):
    write = step(1, "ok", tool="write", arguments={"path": "a.html", "text": ROW * 70})
    body = json.dumps(request(api, opening() + write)).encode()
    assert len(body) < CEILING
    await ollama.assert_trimmed(await start_proxy(ollama).post(api, body), api)
    assert TASK.encode() in ollama.sends[-1].body


async def test_a_system_prompt_in_the_modelfile_is_counted(own_ollama, own, start_proxy):
    own_ollama.create("primed", llama.model("tiny"), system="7" * 1200)
    messages = [user(TASK), assistant("8" * 500), user("9" * 500)]
    reply = await start_proxy(own).post("chat", request("chat", messages, model="primed"))
    assert reply.trimmed["after"] <= reply.ceiling < reply.trimmed["before"]
    assert TASK.encode() in own.sends[-1].body


@pytest.mark.parametrize("api", ALL_PATHS)
async def test_no_text_in_any_field_leads_to_a_cut_that_we_did_not_make(ollama, start_proxy, api):
    proxy, trims = start_proxy(ollama), 0
    for seed in range(12):
        messages, tools = awkward(random.Random(f"{api}{seed}"), api, WINDOW)
        body = json.dumps(request(api, messages, tools=tools), ensure_ascii=seed % 2).encode()
        told = (await proxy.post(f"/_proxy/explain?api={api}", body)).json
        reply = (await proxy.post(api, body)).assert_answered(api)
        assert "by_server" not in reply.trimmed
        assert await ollama.uncut_size() <= CEILING * 1.02
        assert seed == 0 or told["sha256"] == hashlib.sha256(ollama.sends[-1].body).hexdigest()
        trims += bool(reply.trimmed)
    assert 3 <= trims <= 11


async def test_what_fits_and_what_is_switched_off_go_byte_for_byte(ollama, start_proxy):
    proxy = start_proxy(ollama)
    for messages, headers in ((tool_loop(3), {}), (tool_loop(), {"X-Skein-Trim": "off"})):
        body = json.dumps(request("ollama", messages, stream=True), indent=1).encode()
        reply = (await proxy.post("ollama", body, headers)).assert_answered("ollama")
        assert (reply.ceiling, reply.trimmed, ollama.sends[-1].body) == (CEILING, {}, body)


async def test_our_errors_reach_the_official_client(ollama, start_proxy):
    messages = [{"role": "system", "content": prose(5000)}, user("hi")]
    async with official.AsyncClient(start_proxy(ollama).url, trust_env=False) as client:
        with pytest.raises(official.ResponseError, match=r"^The system prompt and tool"):
            await client.chat("tiny", messages)
        line = b'{"message":{"role":"assistant","content":"a"},"done":false}\n'
        ollama.hooks["/api/chat"] = streaming(line, line[:9], kind="application/x-ndjson")
        with pytest.raises(official.ResponseError, match="broke off"):
            [each async for each in await client.chat("tiny", [user("hi")], stream=True)]


async def test_a_late_trim_is_reported_in_the_last_object(ollama, start_proxy):
    ollama.hooks["/api/generate"] = late()
    proxy = start_proxy(ollama, keep_alive_seconds=0.1)
    body = request("ollama", tool_loop())
    del body["stream"]
    reply = (await proxy.post("ollama", body)).assert_answered("ollama")
    assert (reply.trimmed, reply.events[0]["message"]["content"]) == ({}, "")
    assert reply.events[-1]["x_skein_trimmed"].startswith("before=")


async def test_so_is_a_cut_by_ollama(ollama, start_proxy):
    last = {"done": True, "done_reason": "stop", "prompt_eval_count": 3000, "eval_count": 1500}

    async def past_the_end(request, call):
        if call.generates:
            return await answering(
                body=json.dumps(last).encode() + b"\n", content_type="application/x-ndjson"
            )(request, call)
        return None

    ollama.hooks["/api/chat"] = past_the_end
    proxy = start_proxy(ollama)
    reply = await proxy.post(
        "ollama", request("ollama", [user(prose(1000))], cap=1500, stream=True)
    )
    assert reply.events[-1]["x_skein_trimmed"].endswith(f"by_server={4500 - WINDOW}")


async def test_a_route_that_is_not_trimmed_is_on_the_page(ollama, start_proxy):
    proxy = start_proxy(ollama)
    body = {"model": "tiny", "prompt": "hi", "options": {"num_predict": 1}}
    await proxy.post("/api/show", body)
    await proxy.post("/api/generate", body)
    await until(lambda: "/api/generate" in proxy.process.log_text())
    page = (await proxy.get("/_proxy/")).body
    assert (b"/api/generate is not trimmed" in page, b"/api/show" in page) == (True, False)
