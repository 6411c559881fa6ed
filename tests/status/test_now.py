"""What is happening now, where the window goes, and why a turn was slow."""

import asyncio
import re

import pytest
from playwright.async_api import expect

from tests.support.client import PATHS
from tests.support.conversations import (
    assistant,
    prose,
    request,
    step,
    steps,
    system,
    tool_loop,
    user,
)
from tests.support.doubles import Front, late, once, streaming
from tests.support.pages import SLOW, assert_sound, at_each_width, number
from tests.support.servers import start_tiny

CHUNK = b'data: {"choices": [{"delta": {"content": "a"}}]}\n\n'


def agent(name):
    return {"User-Agent": name}


def tool(name, words=5):
    schema = {"type": "object", "properties": {"path": {"type": "string"}}}
    function = {"name": name, "description": prose(words), "parameters": schema}
    return {"type": "function", "function": function}


async def last_row(proxy):
    page = (await proxy.get("/_proxy/")).body.decode()
    return " ".join(page.rpartition("</thead>")[2].partition("</tr>")[0].split())


@at_each_width
async def test_a_real_prefill_shows_on_an_open_page_within_3_s(page, own_server, start_proxy):
    proxy = start_proxy(start_tiny(8192, server=own_server, kind="real"))
    await page.goto(f"{proxy.url}/_proxy/")
    asking = [
        asyncio.create_task(
            proxy.chat(tool_loop(n), agent(name), stream=True, tools=[tool("read")])
        )
        for n, name in ((20, "first"), (21, "second"))
    ]
    now = page.locator("#now")
    await expect(now).to_contain_text("The server is reading about", timeout=3000)
    await expect(now).to_contain_text("In the server's queue", **SLOW)
    await expect(page.locator("#now .active")).to_have_count(2)
    await expect(page.locator(".bar")).to_have_count(2)
    said = re.search(r"reading about ([\d,]+) tokens", await now.inner_text())
    explained = await proxy.post("/_proxy/explain", request("chat", tool_loop(20)))
    assert number(said[1]) == pytest.approx(explained.json["tokens"]["before"], rel=0.3)
    await assert_sound(page)
    for each in asking:
        each.cancel()
    await expect(now).to_contain_text("ended with status 499", **SLOW)
    own_server.stop(crash=True)  # it would finish its batch first


async def test_trimming_the_queue_and_writing_each_show(page, own_server, serve, start_proxy):
    tap = await serve(Front(start_tiny(8192, server=own_server, slots=None).url))
    proxy, now = start_proxy(tap), page.locator("#now")
    await page.goto(f"{proxy.url}/_proxy/")
    tap.hooks["/tokenize"] = once(late(seconds=1.9))
    endless = {"stream": True, "max_tokens": 3000, "ignore_eos": True}
    tap.hooks[PATHS["chat"]] = once(streaming(*[CHUNK] * 600, pause=0.05))
    first = asyncio.create_task(proxy.chat(tool_loop(60), agent("first"), **endless))
    await expect(now).to_contain_text("Being counted by the proxy", **SLOW)
    await expect(now).to_contain_text(re.compile(r"writing, and is at about [1-9]"), **SLOW)
    second = asyncio.create_task(
        proxy.chat([user(prose(6500))], agent("second"), tools=[tool("a")])
    )
    await expect(now).to_contain_text("In the queue", **SLOW)
    first.cancel()
    (await second).assert_answered()


@at_each_width
async def test_conversations_keep_their_places_and_side_requests_push_none_off(
    page, server, start_proxy
):
    proxy, tools = start_proxy(server), [tool("read")]
    await page.goto(f"{proxy.url}/_proxy/")
    for turn, name in enumerate(["one", "two", "one", "two", "one"]):
        await proxy.chat(tool_loop(turn, 5), agent(name), tools=tools)
        for title in range(20):  # some have the agent's own first message
            asked = tool_loop(0)[1] if title else user(f"Name this, {turn}.")
            await proxy.chat([system("Give a title."), asked], agent(f"{name} {title or ''}"))
        await expect(page.locator("#now .active a")).to_contain_text(name, **SLOW)
        listed = [each.split()[0] for each in await page.locator("#now a").all_inner_texts()]
        assert listed == (["two", "one"] if turn else ["one"])
    await expect(page.locator(".conversation tbody tr")).to_have_count(5)
    await expect(page.locator("#side li")).to_have_count(5)
    await assert_sound(page)


@at_each_width
@pytest.mark.parametrize("count", [1, 40])
async def test_the_bar_fills_the_window_and_names_what_to_turn_off(
    page, own_server, start_proxy, count
):
    proxy = start_proxy(start_tiny(8192, server=own_server), slim_tools=False, usage="backend")
    tools = [tool("read"), *(tool(f"mcp__<b>hub__get_{n}", 150) for n in range(8))]
    notes = f"<system-reminder>\n{prose(300)}\n</system-reminder>"
    task = user([{"type": "text", "text": notes}, {"type": "text", "text": "Fix SECRET."}])
    messages = [system(prose(600)), task, *steps(range(count))]
    sent = (await proxy.chat(messages, tools=tools)).json["usage"]["prompt_tokens"]
    await page.goto(f"{proxy.url}/_proxy/")
    said = await page.locator(".parts li").all_inner_texts()
    parts = {name: number(size) for name, _, size in (each.rpartition(" ") for each in said)}
    assert (sum(parts.values()), parts["Free"]) == (8192, 7168 - sent)
    assert parts["System prompt"] == pytest.approx(700, rel=0.15)
    assert parts["Agent's notes"] == pytest.approx(360, rel=0.15)
    assert parts["Tools"] == pytest.approx(1900, rel=0.15) and 0 < parts["Orders"] < 60
    assert ({"Journal", "Working set"} <= parts.keys()) == (count == 40)
    await expect(page.locator(".advice")).to_contain_text(
        "Turn off the 8 tools of the MCP server <b>hub"
    )
    await assert_sound(page)
    assert b"SECRET" not in (await proxy.get("/_proxy/")).body
    assert b"hub" not in (await proxy.get("/_proxy/", headers={"Forwarded": "for=192.0.2.7"})).body


async def test_a_lost_cache_is_named_with_its_cause(own_server, start_proxy):
    proxy = start_proxy(start_tiny(4096, "--cache-ram", 0, server=own_server))
    history, tools = [user("Fix it."), *steps(range(6))], [tool("read")]

    async def turn(rules, tools):
        history.extend(step(len(history), "ok"))
        await proxy.chat([system(rules), *history], tools=tools)
        return await last_row(proxy)

    for _ in range(2):
        assert "cache was lost" not in await turn("It is noon.", tools)
    for headers in ({"X-Skein-Trim": "off"}, None):
        await proxy.chat(
            [system("It is noon."), *history], headers, tools=tools, cache_prompt=False
        )
        assert "no new cut: perhaps" in await last_row(proxy)
    assert "no new cut: the system prompt changed." in await turn("By now it is one.", tools)
    assert "no new cut: the tools changed." in await turn("By now it is one.", [tool("a"), *tools])
    await proxy.chat([user(prose(900)), assistant("Yes."), user("Well?")])
    row = await turn("By now it is one.", [tool("a"), *tools])
    assert "no new cut: another conversation ran in between." in row
    assert re.search(r'reading">[\d.]+ s<.*"in the proxy">[\d.]+ s<', row)
