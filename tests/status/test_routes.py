"""The routes under /_proxy/, and the log."""

import pytest
from prometheus_client.parser import text_string_to_metric_families

from tests.support.client import PATHS, run_command
from tests.support.conversations import SHAPES, prose, request, tool_loop, user
from tests.support.doubles import Recorder, answering

HOSTILE = "<img src=x onerror=document.title='run'>\x1b[2J"


async def test_windows_and_refresh(skein, start_proxy):
    proxy = start_proxy(skein)
    assert (await proxy.get("/_proxy/windows")).json["models"] == []
    await proxy.chat()
    (row,) = (await proxy.get("/_proxy/windows")).json["models"]
    assert row.pop("age_seconds") >= 0
    assert row == {
        "model": "tiny",
        "window": 2048,
        "server_window": 2048,
        "max_window": None,
        "shortage": None,
        "unprotected": False,
        "max_safe_ctx": 1628,
        "ceiling": 1628,
        "source": "fit",
        "verified": True,
        "vision": False,
        "lookup_failure": None,
    }
    await proxy.post("/_proxy/refresh", b"")
    assert (await proxy.post("/_proxy/refresh", b"")).json["changed"] == []
    skein.max_safe_ctx = 1000
    changed = (await proxy.post("/_proxy/refresh", b"")).json["changed"]
    assert {"model": "tiny", "figure": "ceiling", "from": 1628, "to": 1000} in changed


async def test_our_own_routes_never_reach_the_backend(tap, start_proxy):
    proxy = start_proxy(tap)
    paths = ["/health", "/windows", "/metrics", "/refresh", "/nothing"]
    assert [(await proxy.get(f"/_proxy{path}")).status for path in paths] == [200] * 3 + [405, 404]
    assert tap.calls == []
    assert [event["event"] for event in proxy.process.events()] == [
        "listening",
        "found llama-server",
    ]
    assert (await proxy.get("/health")).json == {"status": "ok"}


@pytest.mark.parametrize("api", PATHS)
async def test_explain_tells_what_a_real_request_then_does(skein, start_proxy, api):
    proxy = start_proxy(skein)
    await proxy.chat()
    for shape in ("second task", "huge newest result"):
        sends, body = len(skein.sends), request(api, SHAPES[shape])
        told = (await proxy.post("/_proxy/explain", body)).json
        assert (told["api"], told["outcome"], len(skein.sends)) == (api, "trimmed", sends)
        done = (await proxy.post(api, body)).trimmed
        fates = [message["fate"] for message in told["messages"]]
        assert len(fates) == len(body.get("messages") or body["input"])
        assert all(fates.count(fate) == done[fate] for fate in ("masked", "dropped", "shortened"))
        assert told["tokens"]["after"] == pytest.approx(done["after"], rel=0.03)
        assert (
            api == "responses"
            or told["guard"]["after"] <= told["guard"]["limit"] < told["guard"]["before"]
        )


async def test_explain_for_what_fits_and_what_cannot(server, start_proxy):
    proxy = start_proxy(server)
    told = (await proxy.post("/_proxy/explain", {"messages": [user("hi")]})).json
    assert (told["outcome"], told["messages"]) == (
        "forwarded",
        [{"index": 0, "role": "user", "fate": "kept"}],
    )
    told = (
        await proxy.post(
            "/_proxy/explain", {"messages": [{"role": "system", "content": prose(3000)}]}
        )
    ).json
    assert (told["outcome"], told["error"]["code"]) == ("cannot_fit", "fixed_prompt_too_large")


async def test_metrics(skein, start_proxy):
    skein.guard = 1000
    proxy = start_proxy(skein)
    trimmed = (await proxy.chat(prose(700))).trimmed
    await proxy.chat([{"role": "system", "content": prose(3000)}, user("hi")])
    families = text_string_to_metric_families((await proxy.get("/_proxy/metrics")).body.decode())
    values = {
        (s.name.removeprefix("skein_proxy_"), *s.labels.values()): s.value
        for f in families
        for s in f.samples
    }
    expected = {
        ("requests_total", "chat", "200"): 1,
        ("requests_total", "chat", "400"): 1,
        ("overflows_total", "guard"): 2,
        ("trims_total",): 1,
        ("tokens_removed_total",): trimmed["before"] - trimmed["after"],
        ("retries_total",): 1,
        ("failures_total", "fixed_prompt_too_large"): 1,
        ("ceiling_tokens", "tiny", "true"): 1000,
        ("added_seconds_count",): 2,
    }
    assert {key: values.get(key) for key in expected} == expected
    assert values["lookups_total", "answered"] >= 2


@pytest.mark.parametrize("log_format", ["json", "text"])
async def test_neither_keys_nor_prompts_are_shown_anywhere(skein, start_proxy, log_format):
    skein.key = "SECRET-KEY"
    proxy = start_proxy(skein, log_level="debug", log_format=log_format)
    key = {"Authorization": "Bearer SECRET-KEY", "X-Api-Key": "SECRET-KEY"}
    for words in (1, 3000):
        for messages in (
            [user("SECRET-PROMPT " * words)],
            [{"role": "system", "content": "SECRET-PROMPT " * words}],
        ):
            for headers in (key, {"Authorization": "Bearer SECRET-WRONG"}):
                await proxy.post(
                    PATHS["chat"] + "?key=SECRET-QUERY", request("chat", messages), headers
                )
    await proxy.post("chat", b'{"messages": SECRET-PROMPT', key)
    await proxy.chat(model=HOSTILE + "\nforged line", headers=key)
    await run_command("-s", proxy.url, "-H", "Authorization: SECRET-KEY\x01", program="curl")
    pages = [
        (await proxy.get(f"/_proxy/{path}")).body.decode()
        for path in ("", "metrics", "windows", "health", "requests/5", "?conversation=SECRET")
    ]
    log = proxy.process.log_text()
    assert "trimmed" in log
    assert not any("SECRET" in text for text in [log, *pages])
    assert "\x1b" not in log
    assert "\nforged" not in log


async def test_start_up_says_what_answers(own_server, skein, serve, start_proxy):
    async def said(backend):
        return (await start_proxy(backend).started()).process.events()[1]["event"]

    assert await said(own_server) == "no backend answers yet"
    assert (await said(skein), skein.loads) == ("found llama-skein", [])
    assert "lists no models" in await said(await serve(Recorder(answering(body={"data": []}))))
    skein.key = "sesame"
    assert "wants a key" in await said(skein)


@pytest.mark.parametrize("api", PATHS)
async def test_a_fixed_prompt_that_leaves_little_room_is_warned_of_once(server, start_proxy, api):
    proxy = start_proxy(server)

    async def warnings(words, steps):
        messages = [{"role": "system", "content": prose(words)}, *tool_loop(steps, 60)[1:]]
        (await proxy.post(api, request(api, messages))).assert_answered(api)
        on_page = (await proxy.get("/_proxy/")).body.count(b"little room")
        return on_page, proxy.process.log_text().count("little room")

    assert await warnings(500, 8) == await warnings(500, 30) == (0, 0)
    assert await warnings(1250, 0) == await warnings(1250, 30) == (1, 1)
