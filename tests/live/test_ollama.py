"""A real Ollama. A second one, whose window nothing here fills, shows what an uncut prompt is."""

import asyncio
import json
import os

import pytest

from scripts import llama
from scripts.ollama import OllamaServer, find_server
from skein_proxy.apis import BY_PATH, usage
from tests.support.client import ALL_PATHS, PATHS, Client, run_command, until
from tests.support.conversations import (
    DENSITIES,
    SHAPES,
    TASK,
    assistant,
    opening,
    plain_chat,
    prose,
    request,
    step,
    steps,
    system,
    tool_loop,
    user,
)
from tests.support.doubles import Front, answering
from tests.support.trimming import ALL_APIS, in_chat_form, read

WINDOW, CEILING = 4096, 3584
SMALL = 2048  # for tests that need no particular window, since the time to read grows as its square
CASES = {
    "long chat": plain_chat(40, 100),
    "tool loop": tool_loop(40),
    "chinese": [*opening(), assistant("Yes."), user(DENSITIES["chinese"](12000, 1))],
    "base64": opening()
    + [each for n in range(12) for each in step(n, DENSITIES["base64"](700, n))],
    "one giant message": SHAPES["one giant message"],
}


def start(window, **variables):
    try:
        find_server()
    except llama.Unavailable as error:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(str(error))
    return OllamaServer().start(window, **variables).create("tiny", llama.model("tiny"))


@pytest.fixture(scope="module")
def servers(has_llama):
    started = [start(WINDOW), start(4 * WINDOW)]
    yield started
    for each in started:
        each.stop()


@pytest.fixture
def own_ollama(has_llama):
    started = start(SMALL)
    yield started
    started.stop()


class Ollama(Front):
    """Records the calls on their way to the real one."""

    def __init__(self, http, real, wide):
        super().__init__(real.url)
        self.direct, self.wide = Client(http, real.url), Client(http, wide.url)

    async def loaded(self):
        return (await self.direct.get("/api/ps")).json["models"]

    async def unload(self):
        for model in await self.loaded():
            await self.direct.post("/api/generate", {"model": model["name"], "keep_alive": 0})

        async def is_cold():
            return not await self.loaded()

        await until(is_cold)

    async def uncut_size(self):
        """The tokens in the last prompt, having checked that Ollama cuts nothing from it."""
        sent = self.sends[-1]
        body = sent.json | {"stream": False}
        wide = {"model": "tiny"} | ({"options": {"num_predict": 1}} if "options" in body else {})
        pair = (self.direct, body), (self.wide, body | wide)
        api = BY_PATH[sent.path.removeprefix("/v1")]

        async def read_by(server, body):
            return usage.read(api, [(await server.post(sent.path, body)).json]).prompt

        size = await read_by(*pair[0])
        if sent.path in (PATHS["chat"], "/api/chat"):
            debug = {"_debug_render_only": True}
            ours, whole = [(await to.post(sent.path, each | debug)).json for to, each in pair]
            assert ours["_debug_info"] == whole["_debug_info"]
        else:  # the others lack the field that shows a rendered prompt
            assert size == await read_by(*pair[1])
        return size

    async def assert_trimmed(self, reply, api="chat", window=WINDOW, least=0.4):
        reply.assert_answered(api)
        assert (reply.ceiling, reply.verified) == (window * 7 // 8, "true")
        assert reply.trimmed["before"] > reply.ceiling >= reply.trimmed["after"]
        assert "by_server" not in reply.trimmed
        assert window * least <= await self.uncut_size() <= reply.ceiling * 1.02


@pytest.fixture
async def ollama(http, serve, servers):
    return await serve(Ollama(http, *servers))


@pytest.fixture
async def own(http, serve, own_ollama, servers):
    return await serve(Ollama(http, own_ollama, servers[1]))


@pytest.mark.parametrize("api", PATHS)
async def test_it_cuts_nothing_cold_or_warm(ollama, start_proxy, api):
    proxy = start_proxy(ollama)
    await ollama.unload()
    for messages in CASES.values():
        for stream in (api != "chat", api == "chat"):
            reply = await proxy.post(api, request(api, messages, stream=stream))
            await ollama.assert_trimmed(reply, api)
            assert TASK.encode() in ollama.sends[-1].body or len(messages) == 1
    assert len(ollama.sends) == 2 * len(CASES)


async def test_our_count_is_ollamas(ollama, start_proxy):
    proxy = start_proxy(ollama)
    thinking = opening() + steps(range(6), reasoning=prose(80), content="Reading.")
    dense = [user(make(400, 1)) for make in DENSITIES.values()]
    body = request("chat", thinking + dense)
    before = (await proxy.post("chat", body)).trimmed["before"]
    whole = (await ollama.wide.post("chat", body)).json["usage"]["prompt_tokens"]
    assert before == pytest.approx(whole, rel=0.005)


async def test_a_tool_that_is_no_function_is_counted(ollama, start_proxy):
    body = request("responses", tool_loop(8))
    body["tools"].append({"type": "custom", "name": "patch", "description": prose(2000)})
    await ollama.assert_trimmed(await start_proxy(ollama).post("responses", body), "responses")


async def test_half_the_window_goes_byte_for_byte(ollama, start_proxy):
    proxy = start_proxy(ollama)
    await ollama.unload()
    texts = prose(1900), DENSITIES["chinese"](2400, 1), DENSITIES["base64"](2000, 1)
    for text in texts:
        for api in PATHS:
            body = json.dumps(request(api, [user(text)]), indent=1).encode()
            reply = (await proxy.post(api, body)).assert_answered(api)
            assert (reply.ceiling, reply.trimmed, ollama.sends[-1].body) == (CEILING, {}, body)
        assert reply.json["usage"]["input_tokens"] > WINDOW * 0.45


async def test_an_ordinary_turn_adds_no_call(ollama, start_proxy):
    proxy = start_proxy(ollama)
    await ollama.unload()
    for api in PATHS:
        for turns in range(1, 12):
            if turns == 2:
                ollama.calls.clear()
            reply = await proxy.post(api, request(api, tool_loop(turns, 100), stream=api != "chat"))
            assert (reply.assert_answered(api).ceiling, reply.trimmed) == (CEILING, {})
        assert (ollama.extras, len(ollama.sends)) == ([], 10)


async def test_looking_loads_nothing_and_keeps_nothing_loaded(ollama, start_proxy):
    async def look():
        for path in ("/_proxy/", "/_proxy/windows"):
            assert (await proxy.get(path)).status == 200
        assert (await proxy.post("/_proxy/refresh", {})).status == 200
        return (await proxy.get("/v1/models")).json["data"][0].get("context_length")

    proxy = start_proxy(ollama)
    await ollama.unload()
    assert await look() is None
    assert (await proxy.post("/_proxy/explain", request("chat", tool_loop()))).status == 200
    assert await ollama.loaded() == []
    await ollama.direct.chat()
    await asyncio.sleep(0.2)
    before = await ollama.loaded()
    assert await look() == CEILING
    assert await ollama.loaded() == before  # which has the time at which it unloads


@pytest.mark.parametrize("path", ["/api/show", "/api/chat"])
async def test_a_failure_to_count_sends_nothing_too_large(ollama, start_proxy, path):
    proxy = start_proxy(ollama)
    ollama.hooks[path] = answering(500)
    await ollama.assert_trimmed(await proxy.post("chat", request("chat", CASES["base64"])))
    ollama.hooks.clear()
    assert not (await proxy.chat(DENSITIES["chinese"](3000, 1))).trimmed


async def test_what_cannot_go_safely_gets_an_error(ollama, start_proxy):
    proxy = start_proxy(ollama)
    await ollama.unload()
    ollama.hooks["/api/ps"] = answering(500)
    assert (await proxy.chat(prose(9000))).json["error"]["code"] == "window_unknown"
    ollama.hooks = {"/api/generate": answering(500, {"error": "out of memory"})}
    reply = await proxy.chat(prose(9000))
    assert (reply.status, "out of memory" in reply.json["error"]["message"]) == (503, True)
    ollama.hooks.clear()
    for api in PATHS:
        body = request(api, [{"role": "system", "content": prose(5000)}, user(TASK)], stream=True)
        error = (await proxy.post(api, body)).json["error"]
        assert error["code"] == "fixed_prompt_too_large"
        assert "OLLAMA_CONTEXT_LENGTH" in error["message"]
    assert ollama.sends == []
    assert (await proxy.chat(prose(9000), model="absent")).status == 404


async def test_half_a_character_does_not_get_a_prompt_past_us(ollama, start_proxy):
    reply = await start_proxy(ollama).chat(prose(9000) + "\ud83d")
    await ollama.assert_trimmed(reply)


async def test_each_name_gets_its_own_window(own_ollama, own, start_proxy):
    """Models with the same weights share a process, which is listed under one of their names."""
    own_ollama.create("twin:q8", llama.model("tiny"))
    own_ollama.create("me/small", llama.model("tiny"), num_ctx=1024)
    proxy = start_proxy(own)
    for name, window in (("TINY", SMALL), ("twin:q8", SMALL), ("me/small", 1024)):
        reply = await proxy.post("chat", request("chat", tool_loop(40), model=name))
        await own.assert_trimmed(reply, window=window)


async def test_a_cut_after_a_relaunch_is_reported_and_not_repeated(own_ollama, own, start_proxy):
    proxy = start_proxy(own)
    assert not (await proxy.post("chat", request("chat", tool_loop(9, 80)))).trimmed
    own_ollama.start(SMALL // 2)
    reply = await proxy.post("chat", request("chat", tool_loop(10, 80)))
    assert reply.trimmed["by_server"] == reply.trimmed["before"] - reply.trimmed["after"] > 200
    reply = await proxy.post("chat", request("chat", tool_loop(11, 80)))
    await own.assert_trimmed(reply, window=SMALL // 2)


async def test_a_reply_that_pushes_the_prompt_out_is_reported(ollama, start_proxy):
    """Ollama goes on past the window's end, by forgetting the start."""
    used = {"prompt_tokens": 3000, "completion_tokens": 1500}
    ollama.hooks[PATHS["chat"]] = answering(body={"choices": [], "usage": used})
    reply = await start_proxy(ollama).chat(prose(1000), max_tokens=1500)
    assert reply.trimmed["by_server"] == 4500 - WINDOW


async def test_a_model_that_unloads_at_once(own_ollama, own, start_proxy):
    own_ollama.start(SMALL, OLLAMA_KEEP_ALIVE="0")
    reply = await start_proxy(own).post("chat", request("chat", tool_loop(40)))
    assert reply.assert_answered().trimmed["after"] <= reply.ceiling == SMALL * 7 // 8
    assert "by_server" not in reply.trimmed


async def test_a_proxy_that_started_first(own_ollama, http, start_proxy):
    own_ollama.stop()
    proxy = start_proxy(own_ollama)
    for _ in range(3):
        assert (await proxy.chat()).status == 502
    own_ollama.start(SMALL)
    reply = await proxy.post("chat", request("chat", tool_loop(40)))
    assert reply.trimmed["after"] <= reply.ceiling == SMALL * 7 // 8
    assert "by_server" not in reply.trimmed


async def test_check(ollama):
    await ollama.unload()
    code, out, _ = await run_command("check", "--backend", ollama.url)
    assert (code, "OLLAMA_CONTEXT_LENGTH" in out, await ollama.loaded()) == (1, True, [])
    code, out, err = await run_command("check", "--backend", ollama.url, "--model", "tiny")
    assert code == 0, err
    for said in (
        "is Ollama.",
        "window 4096",
        "built from the model's vocabulary",
        "cuts it silently",
        "too small for an agent",
        "OLLAMA_CONTEXT_LENGTH=",
    ):
        assert said in out


GATHERING = """<|system|>{{ .System }}
{{ range .Messages }}{{ if ne .Role "system" }}<|{{ .Role }}|>{{ .Content }}
{{ end }}{{ end }}<|assistant|>"""


@pytest.mark.parametrize("api", [*PATHS, "ollama"])
@pytest.mark.parametrize(
    ("fields", "role", "moved"),
    [
        ({"renderer": "qwen3.5", "parser": "qwen3.5"}, "system", None),
        ({"renderer": "qwen3.5", "parser": "qwen3.5"}, "developer", 1),  # it drops this role
        ({"template": GATHERING}, "system", 1),
    ],
    ids=["qwen", "qwen with a developer", "gathering"],
)
async def test_a_late_system_message_stays_in_place(
    servers, ollama, start_proxy, api, fields, role, moved
):
    servers[0].derive("derived", **fields)
    messages = [*opening(), assistant("Yes."), user("Second."), system("Late.", role)]
    reply = await start_proxy(ollama).post(api, request(api, messages, model="derived"))
    assert reply.assert_answered(api).trimmed.get("moved") == moved
    # Only chat shows the rendered prompt. The other APIs read the same number of tokens.
    document, _ = read(api, ollama.sends[-1].body)
    chat = {"model": "derived", "messages": in_chat_form(document, document.messages)}
    shown = (await ollama.direct.post("chat", chat | {"_debug_render_only": True})).json
    prompt = shown["_debug_info"]["rendered_template"]
    assert prompt.index("Late.") > prompt.index("Second.")
    tokens = (await ollama.direct.post("chat", chat | {"max_tokens": 1})).json["usage"]
    assert usage.read(ALL_APIS[api], [reply.json]).prompt == tokens["prompt_tokens"]


@pytest.mark.parametrize(
    ("loaded", "api", "fields", "ceiling"),
    [
        *(("tiny", api, {}, CEILING) for api in [*PATHS, "ollama"]),
        ("twin", "chat", {}, CEILING),  # the process that it would share has another name
        ("tiny", "ollama", {"options": {"num_thread": 2}}, CEILING),
        (None, "ollama", {"options": {"num_ctx": 2048}}, 1792),
        (None, "chat", {}, None),
    ],
)
async def test_a_fresh_proxy_explains_what_the_request_would_get(
    servers, ollama, start_proxy, loaded, api, fields, ceiling
):
    servers[0].derive("twin", system="")
    await ollama.unload()
    if loaded:
        await ollama.direct.post("/api/generate", {"model": loaded})
    proxy, body = start_proxy(ollama), request(api, tool_loop(40), **fields)
    told = (await proxy.post(f"/_proxy/explain?api={api}", body)).json
    assert (told["outcome"], told["ceiling"]) == ("trimmed" if ceiling else "unknown", ceiling)
    assert len(await ollama.loaded()) == bool(loaded)
    assert (await proxy.post(api, body)).ceiling == (ceiling or CEILING)


@pytest.mark.parametrize("api", ALL_APIS)
@pytest.mark.parametrize(
    "said",
    [
        "the prompt is longer than the context length currently available to the model",
        "input length (5000 tokens) exceeds the model's maximum context length (4096 tokens)",
    ],
    ids=["its llama-server runner", "its MLX runner"],
)
async def test_a_newer_releases_refusal_leads_to_a_trim(ollama, start_proxy, api, said):
    error = said if api == "ollama" else {"message": said, "type": "invalid_request_error"}
    refusals = [answering(400, {"error": error})]

    async def refuse(request, call):
        return await refusals.pop()(request, call) if refusals and call.generates else None

    ollama.hooks[ALL_PATHS[api]] = refuse
    reply = await start_proxy(ollama).post(api, request(api, tool_loop(5)))
    assert reply.assert_answered(api).trimmed and TASK.encode() in ollama.sends[-1].body
    assert len(ollama.sends) == 2
