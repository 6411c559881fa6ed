"""The page and the view of a request, in a real browser."""

import re

import pytest
from aiohttp import web
from playwright.async_api import expect

from tests.support.client import PATHS, run_command
from tests.support.conversations import (
    assistant,
    code,
    opening,
    prose,
    request,
    step,
    steps,
    tool_loop,
    user,
)
from tests.support.doubles import Skein, answering
from tests.support.other_servers import LmStudio
from tests.support.pages import SLOW, assert_sound, at_each_width, newest_view, number, views
from tests.support.servers import start_tiny

MARKUP = "</pre><img src=x onerror=document.title='run'><script>document.title='run'</script>"
DEEP = "/home/me/projects/" + "a_long_folder/" * 20


@at_each_width
async def test_conversations_with_their_cuts_and_the_servers_figures(
    page, server, start_proxy, width
):
    proxy = start_proxy(server, usage="backend")
    await proxy.chat("Another.", headers={"User-Agent": MARKUP[6:], "X-Request-Id": '">' + MARKUP})
    task = user(f"Fix it for {width} pixels.")  # which the server has not cached from another test
    replies = [await proxy.chat([task, *steps(range(turn), 120)]) for turn in range(1, 26)]
    timings = [reply.json["timings"] for reply in replies]
    await page.goto(f"{proxy.url}/_proxy")
    await expect(page.locator(".conversation")).to_have_count(1)
    await expect(page.locator("#side")).to_contain_text("<img src=x")
    await assert_sound(page)

    await page.get_by_role("link", name="All 25 requests").click()
    rows = (await page.locator("tbody tr").all())[::-1]
    cells = [await row.locator("td").all_text_contents() for row in rows]
    await expect(page.locator("thead")).to_contain_text("from the agent (estimate)")
    assert [list(map(number, each[2:5])) for each in cells] == [
        [each["prompt_n"] + each["cache_n"], each["prompt_n"], each["cache_n"]] for each in timings
    ]
    slow = [n for n, each in enumerate(timings) if n and each["prompt_n"] > 250]
    assert [n for n, each in enumerate(cells) if "New cut" in each[8]] == slow != []
    assert await page.locator("rect.cut").count() == len(slow)
    await expect(page.locator(".slowest")).to_contain_text("The server spent")
    await expect(page.locator(".cost")).to_contain_text(f"{len(slow)} cuts caused about")
    await assert_sound(page)


@at_each_width
async def test_the_view_of_a_thousand_messages_with_markup(page, own_server, start_proxy):
    proxy = start_proxy(start_tiny(8192, server=own_server), inspect=True, usage="backend")
    newest = MARKUP + "x" * 300 + prose(16000)
    messages = [opening()[0], user(MARKUP), *step(0, code(60), arguments={"path": DEEP + "a.py"})]
    messages += [*steps(range(1, 498), 8), *step(999, newest, tool=MARKUP)]
    tools = [{"type": "function", "function": {"name": name}} for name in ("read", MARKUP)]
    reply = (await proxy.chat(messages, tools=tools)).assert_answered()
    await page.goto(proxy.url + (await views(proxy))[0])

    await expect(page.locator(".steps tr[id]")).to_have_count(500)
    assert await page.evaluate("document.documentElement.scrollHeight") < 2500
    sizes = map(number, await page.locator(".tokens").all_inner_texts())
    *sent, free, for_reply = sizes
    assert (sum(sent), for_reply) == (reply.json["usage"]["prompt_tokens"], 1024)
    assert sum(sent) + free + for_reply == 8192
    await expect(page.locator("#orders #s1")).to_contain_text("Sent whole")
    await expect(page.locator("#s2")).to_contain_text(re.compile(r"read.*folder/a\.py", re.DOTALL))
    await expect(page.locator("#recent #s500")).to_contain_text(MARKUP)
    await expect(page.locator("#s500")).to_contain_text("does not fit whole")
    folded = page.locator("#journal tr:has(.instead)").first
    await expect(folded).to_contain_text(
        re.compile(r"added to step \d+.*read src/file_", re.DOTALL)
    )
    await page.locator("#left_out summary").click()
    await assert_sound(page)

    for text, answer in (
        (MARKUP.upper(), "Yes."),
        (code(60).splitlines()[30], "it was trimmed away"),
        ('"><b>never said', "did not send"),
    ):
        await page.get_by_role("searchbox").fill(text)
        await page.keyboard.press("Enter")
        await expect(page.get_by_role("status")).to_contain_text(answer)
        await assert_sound(page)

    await page.locator("#s500 a").click()
    assert (await page.locator("#original").text_content()).endswith(newest)
    sent = await page.locator("#sent").text_content()
    assert MARKUP in sent and len(sent) < len(newest) / 2
    await assert_sound(page)
    await page.go_back()
    await page.get_by_role("link", name="whole prompt").click()
    await expect(page.locator("main")).to_contain_text("[Later steps, condensed")
    await assert_sound(page)


async def test_the_page_follows_the_backend_and_keeps_the_focus(page, own_server, start_proxy):
    proxy = start_proxy(start_tiny(2048, server=own_server))
    await proxy.chat("First.")
    await page.goto(f"{proxy.url}/_proxy/")
    backend, link = page.locator("#backend"), page.locator("tbody a").last
    await expect(backend).to_contain_text("has a context window of 2,048")
    await link.focus()
    await proxy.chat("First.")
    await proxy.chat("Second.")
    await expect(page.locator("tbody tr")).to_have_count(3, **SLOW)
    await expect(link).to_be_focused()

    own_server.stop(crash=True)
    await expect(backend).to_contain_text(
        re.compile("is down.*Start it.*last seen", re.DOTALL), **SLOW
    )
    start_tiny(1024, server=own_server)
    await expect(backend).to_contain_text("has a context window of 1,024", **SLOW)
    proxy.process.stop()
    await expect(page.locator("#stale")).to_be_visible(**SLOW)


async def test_looking_loads_nothing_and_a_key_leaves_the_age(serve, server, start_proxy):
    skein = await serve(Skein(server.url, 2048, 1628))
    skein.key = "sesame"
    locked = start_proxy(skein)
    await locked.chat(headers={"Authorization": "Bearer sesame"})
    said = " ".join((await locked.get("/_proxy/")).body.decode().split())
    assert re.search(r"wants a key.*1,628.* when last seen, \S+ s ago", said)

    skein.key = None
    proxy = await start_proxy(skein).started()
    skein.calls.clear()
    assert b"1,628" in (await proxy.get("/_proxy/")).body
    assert (skein.loads, any("upstream" in path for path in skein.extras)) == (["tiny"], False)


async def test_an_address_that_is_gone_has_a_way_back(page, server, start_proxy):
    before, after = start_proxy(server), start_proxy(server)
    for proxy in (before, after):
        await proxy.chat(tool_loop())
    assert (await page.goto(after.url + (await views(before))[0])).status == 404
    await page.get_by_role("link", name="All conversations").click()
    await expect(page.locator(".conversation")).to_have_count(1)


@at_each_width
async def test_a_cut_by_the_server_shows(page, serve, server, start_proxy):
    double = await serve(LmStudio(server.url))
    double.window *= 4
    proxy = start_proxy(double)
    await proxy.chat([user("hi")])
    await proxy.chat([user("hi"), assistant("Yes?"), user(prose(3000))])
    await page.goto(f"{proxy.url}/_proxy/")
    await expect(page.locator("tbody .bad")).to_contain_text("The server itself cut")
    assert await page.locator("rect.bad").count() == 1
    await page.locator("tbody a").first.click()
    await expect(page.locator(".warning")).to_contain_text("The model saw less")
    await assert_sound(page)


async def test_a_request_that_was_only_mended_is_not_called_trimmed(server, start_proxy):
    proxy, (call, result) = start_proxy(server), step(1, "failed")
    call["tool_calls"][0]["function"]["arguments"] = '{"path": "a'
    await proxy.chat([*opening(), call, result])
    row = (await proxy.get("/_proxy/")).body.decode().partition("<tr>\n")[2]
    assert "Mended 1 tool call" in row
    assert not re.search("Trimmed|New cut|as it came", row)


@at_each_width
async def test_the_model_saw_none_of_a_request_that_failed(page, tap, start_proxy):
    async def hang_up(request, call):
        request.transport.close()
        return web.Response()

    proxy = start_proxy(tap, inspect=True)
    overflow = {"error": {"type": "exceed_context_size_error"}}
    hooks = [(400, answering(400)), (400, answering(400, overflow)), (503, answering(503))]
    for status, hook in [*hooks, (502, hang_up)]:
        for count in (1, 30):
            messages = [user(f"Build {len(tap.calls)}."), *steps(range(count))]
            tap.hooks[PATHS["chat"]] = hook
            assert (await proxy.chat(messages)).status == status
            for address in ("/_proxy/", (await views(proxy))[0] + "?q=build"):
                await page.goto(proxy.url + address)
                said = await page.locator("main :is(tbody tr, .answer)").first.inner_text()
                assert str(status) in said and "The model saw none of it" in said
                assert not re.search(
                    "saw in|Sent whole|as it came|Yes", await page.inner_text("main")
                )
                await assert_sound(page)


@at_each_width
async def test_before_any_request_the_page_says_how_to_start(page, server, start_proxy):
    proxy = start_proxy(server)
    await page.goto(f"{proxy.url}/_proxy/")
    codes = await page.locator("#start code").all_inner_texts()
    assert codes[:2] == [f"{proxy.url}/v1", proxy.url] and "skein-proxy run pi" in codes
    assert (await run_command(*codes[2].split()[1:]))[0] == 0
    await assert_sound(page)


@at_each_width
async def test_a_dropped_step_has_its_reason_and_the_way_back_keeps_the_place(
    page, server, start_proxy
):
    proxy = start_proxy(server, inspect=True)
    await proxy.chat(tool_loop(300, 20))
    await page.goto(proxy.url + (await views(proxy))[0] + "?q=build")
    await page.locator("#left_out summary").click()
    row = page.locator("#left_out tr[id]").nth(60)
    for goes_back in (page.go_back, page.get_by_role("link", name="What the model saw").click):
        await row.scroll_into_view_if_needed()
        top = await page.evaluate("scrollY")
        await row.get_by_role("link").click()
        await expect(page.locator("main")).to_contain_text("more telling ones needed the room")
        await goes_back()
        await expect(page.get_by_role("searchbox")).to_have_value("build")
        await expect(row).to_be_in_viewport()
        assert await page.evaluate("scrollY") == pytest.approx(top, abs=2) and top > 500


@at_each_width
async def test_a_step_that_was_only_named_shows_the_text_that_was_sent(page, tap, start_proxy):
    proxy, written = start_proxy(tap, inspect=True), {"path": "plan.py", "content": code(200)}
    start = [user("Plan."), *step(0, "ok", tool="write", arguments=written), assistant("Done.")]
    await proxy.chat([*start, user("Go on."), assistant("Yes."), user("And?")])
    assert "[You edited plan.py]" in tap.sends[-1].body.decode()
    await page.goto(proxy.url + (await views(proxy))[0] + "?step=2")
    await expect(page.locator("main")).to_contain_text("Only named")
    await expect(page.locator("#sent")).to_contain_text("plan.py")
    await page.get_by_role("link", name="See step").click()
    await expect(page.locator("#sent")).to_contain_text("plan.py")
    await assert_sound(page)


@at_each_width
async def test_a_search_gives_each_steps_own_fate_and_the_share_of_a_paste(page, tap, start_proxy):
    proxy, paste = start_proxy(tap, inspect=True), code(170, 99)
    await proxy.chat([*tool_loop(12), assistant("And?"), user(paste)])
    sent = tap.sends[-1].json["messages"][-1]["content"]
    share = sum(line in sent for line in paste.splitlines()) / 170
    await page.goto(proxy.url + (await views(proxy))[0])

    await page.get_by_role("searchbox").fill(paste)
    await page.keyboard.press("Enter")
    said = re.match(r"Partly. About (\d+)%", await page.get_by_role("status").inner_text())
    assert int(said[1]) / 100 == pytest.approx(share, abs=0.08) and 0.1 < share < 0.9
    assert await page.locator("#seen del").count()
    await assert_sound(page)

    await proxy.chat(tool_loop(12))
    await page.goto(proxy.url + (await views(proxy))[0] + "?q=src/file_4.py")
    await expect(page.locator("#found .fate")).to_have_text("Summed up in the journal")
    await expect(page.locator("#found .instead")).to_have_text("read src/file_4.py")
    assert await page.locator("#found :is(.good, .whole)").count() == 0


@pytest.mark.parametrize("api", PATHS)
async def test_who_sees_names_and_text(server, start_proxy, api):
    async def shown(proxy, **headers):
        view = await newest_view(proxy, **headers)
        assert "Summed up in the journal" in view
        return [text in view for text in ("<b>read</b>", "why the build fails", "SECRET")]

    plain, inspecting = start_proxy(server), start_proxy(server, inspect=True, allowed_hosts="*")
    for proxy in (plain, inspecting):
        await proxy.post(api, request(api, tool_loop() + step(99, "ok", tool="SECRET")))
    assert await shown(plain) == [True, False, False]
    assert (await shown(inspecting))[:2] == [True, True]
    assert await shown(inspecting, Host="page.test") == [False] * 3
    assert await shown(inspecting, Forwarded="for=192.0.2.7") == [False] * 3
    for query in ("?prompt", "?step=1", "?q=build"):
        view = await plain.get((await views(plain))[0] + query)
        assert not re.search(b"build|Yes", view.body)


async def test_a_request_that_fits_can_be_searched_too(server, start_proxy):
    proxy = start_proxy(server, inspect=True)
    await proxy.chat(opening() + step(1, "ok", tool="write", arguments={"text": 'a = "b"\nc = 1'}))
    view = await proxy.get((await views(proxy))[0], params={"q": 'a = "b" c = 1'})
    assert (b"<b>Yes.</b>" in view.body, view.body.count(b"Sent whole")) == (True, 3)


async def test_a_search_says_which_steps_kept_a_text_of_several_lines(page, tap, start_proxy):
    proxy = start_proxy(tap, inspect=True)
    await proxy.chat([*opening(), *(m for n in range(30) for m in step(n, code(12, n)))])
    sent = "\n".join(message["content"] or "" for message in tap.sends[-1].json["messages"])
    quoted = re.search(r"^ +(\w+ = check.*)\n +(\w+ = check.*)", sent, re.MULTILINE)
    await page.goto(proxy.url + (await views(proxy))[0])
    await page.get_by_role("searchbox").fill(" ".join(quoted.groups()))
    await page.keyboard.press("Enter")
    await expect(page.locator("#found tr")).to_contain_text("That text is in what was sent")
