"""The `max_window` setting, and what is said of a server that needs it."""

import pytest

from tests.commands.machine import Machine
from tests.support.client import PATHS, run_command, until
from tests.support.conversations import TASK, prose, request, tool_loop, user
from tests.support.doubles import Recorder, Swap, answering
from tests.support.other_servers import WINDOW, Generic, LmStudio, Vllm, listing

NOTHING = "nothing is trimmed"


@pytest.fixture
async def limitless(serve, server):
    """As mlx-lm is: it lists no owner and no window, and has no other route."""
    return await serve(Generic(server.url, {"/v1/models": listing()}))


@pytest.mark.parametrize("kind", ["tap", "skein", Swap, Vllm, LmStudio])
async def test_the_smaller_window_holds_on_any_server(serve, server, tap, skein, start_proxy, kind):
    backend = {"tap": tap, "skein": skein}.get(kind) or await serve(kind(server.url))
    proxy = start_proxy(backend, max_window=1024, usage="backend")
    for api in PATHS:
        reply = (await proxy.post(api, request(api, tool_loop(5)))).assert_answered(api)
        assert (reply.ceiling, reply.verified) == (896, "true")
        assert reply.trimmed["after"] <= 896 and TASK.encode() in backend.sends[-1].body
    assert len(backend.sends) == 3
    assert (await proxy.chat(prose(1200))).json["usage"]["prompt_tokens"] <= 896
    assert (await proxy.get("/v1/models")).json["data"][0]["context_length"] == 896
    page = " ".join((await proxy.get("/_proxy/")).body.decode().split())
    assert "1,024 tokens by the <code>max_window</code> setting (the server's is 2,048)" in page
    assert proxy.process.log_text().count("max_window limits prompts") == 1


async def test_it_never_raises_a_servers_window(tap, start_proxy):
    proxy = start_proxy(tap, max_window=100_000)
    reply = (await proxy.chat(tool_loop())).assert_answered()
    assert (reply.ceiling, reply.verified, len(tap.sends)) == (WINDOW * 7 // 8, "true", 1)
    assert "max_window" not in proxy.process.log_text()


async def test_an_opening_that_is_over_it_gets_an_error_that_names_it(tap, start_proxy):
    messages = [{"role": "system", "content": prose(1200)}, user("Hello")]
    error = (await start_proxy(tap, max_window=1024).chat(messages)).json["error"]
    assert (error["code"], tap.sends) == ("fixed_prompt_too_large", [])
    assert "Raise max_window" in error["message"]


async def test_alone_it_is_not_verified_but_is_cut_on(limitless, start_proxy):
    proxy = start_proxy(limitless, max_window=1024, usage="backend")
    for name in ("tiny", "not listed"):
        reply = (await proxy.chat(tool_loop(), model=name)).assert_answered()
        assert (reply.ceiling, reply.verified, limitless.overflows) == (896, "false", 0)
        assert reply.json["usage"]["prompt_tokens"] <= 896
    explained = await proxy.post("/_proxy/explain", request("chat", tool_loop()))
    assert explained.json["outcome"] == "trimmed"
    assert NOTHING not in proxy.process.log_text() + (await proxy.get("/_proxy/")).body.decode()
    code, _, err = await run_command("agent-config", "pi", "--proxy", proxy.url)
    assert (code, "verified" in err) == (0, False)


async def test_with_no_window_everything_says_that_nothing_is_trimmed(
    limitless, start_proxy, tmp_path
):
    proxy, machine = start_proxy(limitless), Machine(tmp_path)
    machine.install("", "pi")
    for _ in range(3):
        (await proxy.chat("Hello")).assert_answered()
    await until(lambda: NOTHING in proxy.process.log_text())
    for said in (
        (await proxy.get("/_proxy/")).body.decode(),
        proxy.process.log_text(),
        (await run_command("check", "--backend", limitless.url))[2],
        (await run_command("agent-config", "pi", "--proxy", proxy.url))[2],
        (await machine.run(limitless, "pi"))[2],
    ):
        assert (said.count(NOTHING), "--max-window" in said) == (1, True), said

    code, out, _ = await run_command("check", "--backend", limitless.url, "--max-window", "1k")
    assert (code, "held to 1024 by max_window" in out, "trimmed and" in out) == (0, True, True)
    said = (await machine.run(limitless, "--max-window=1024", "pi"))[2]
    assert "1,024 tokens by max_window" in said and NOTHING not in said


async def test_a_model_whose_window_shows_once_it_has_loaded_gets_no_such_warning(
    serve, server, start_proxy
):
    proxy = start_proxy(await serve(LmStudio(server.url, loaded=False)))
    page = (await proxy.get("/_proxy/")).body.decode()
    assert (await proxy.chat("Hello")).assert_answered().ceiling
    assert NOTHING not in page + proxy.process.log_text()


@pytest.mark.parametrize(
    "answer",
    [
        answering(404, b"<h1>No</h1>", "text/html"),
        answering(200, b"<p>", "text/html"),
        answering(body={"ok": 1}),
    ],
)
async def test_a_plain_web_server_is_called_no_model_server(serve, start_proxy, tmp_path, answer):
    site, machine = await serve(Recorder(answer)), Machine(tmp_path)
    machine.install("", "pi")
    proxy = start_proxy(site)
    for said in (
        (await proxy.get("/_proxy/")).body.decode(),
        (await proxy.get("/_proxy/health")).body.decode(),
        proxy.process.log_text(),
        (await run_command("check", "--backend", site.url))[2],
        (await machine.run(site, "pi"))[2],
    ):
        assert "no model server" in said and "OpenAI-compatible" not in said, said
