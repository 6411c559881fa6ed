"""The page and the view of a request, in a real browser."""

import os
import shutil

import pytest
from playwright.async_api import async_playwright, expect

from skein_proxy.status.history import WHOLE_REQUESTS
from tests.support.client import PATHS
from tests.support.conversations import opening, prose, request, step, steps, tool_loop, user
from tests.support.doubles import Skein

MARKUP = "</pre><img src=x onerror=document.title='run'><script>document.title='run'</script>"
WIDTHS = {"phone": 360, "desktop": 1280}
LINK = "See what the model saw"


@pytest.fixture(params=WIDTHS)
async def page(request):
    names = ("chromium", "chromium-browser", "google-chrome")
    program = next(filter(None, map(shutil.which, names)), None)
    if not program:
        (pytest.fail if os.environ.get("CI") else pytest.skip)("install Chromium to test the page")
    async with async_playwright() as playwright:
        browser = await playwright.chromium.launch(executable_path=program, args=["--disable-quic"])
        yield await browser.new_page(viewport={"width": WIDTHS[request.param], "height": 800})
        await browser.close()


async def assert_sound(page):
    """Nothing sticks out sideways, and no client's text became an element."""
    assert await page.evaluate("document.documentElement.scrollWidth <= innerWidth")
    assert await page.locator("img").count() == 0
    assert "skein-proxy" in await page.title()


async def test_the_page_lists_requests_and_refreshes_itself(page, serve, server, start_proxy):
    model = MARKUP[6:44]
    skein = await serve(Skein(server.url, 2048, 1628, models=("tiny", model)))
    proxy = start_proxy(skein)
    await proxy.chat(model=model, headers={"User-Agent": MARKUP[6:], "X-Request-Id": '">' + MARKUP})
    await proxy.chat([{"role": "system", "content": prose(3000)}, user("hi")])
    await page.goto(f"{proxy.url}/_proxy")
    await proxy.chat(tool_loop(), model=model, headers={"User-Agent": "opencode/1.19.5 (linux)"})
    skein.calls.clear()
    rows = page.locator("#requests tbody tr")
    await expect(rows).to_have_count(3, timeout=20_000)
    trimmed, failed, plain = await rows.all_inner_texts()
    assert ("opencode/1.19.5" in trimmed, LINK in trimmed) == (True, True)
    assert "400 fixed_prompt_too_large: The system prompt and tool" in failed
    assert ("<img src=x" in plain, "Sent as it came" in plain) == (True, True)
    assert [await page.locator(f"rect.{name}").count() for name in ("cut", "bad")] == [1, 1]
    await expect(page.locator("main")).to_contain_text("1,628")
    await assert_sound(page)
    assert skein.calls == []
    proxy.process.stop()
    await expect(page.locator("#stale")).to_be_visible(timeout=20_000)


async def test_the_view_of_a_thousand_messages_with_markup(page, server, start_proxy):
    proxy = start_proxy(server, inspect=True)
    newest = MARKUP + "x" * 300 + prose(4000)
    messages = [opening()[0], user(MARKUP), *steps(range(498), 8), *step(999, newest)]
    told = (await proxy.chat(messages)).assert_answered().trimmed
    await page.goto(f"{proxy.url}/_proxy/")
    await page.get_by_role("link", name=LINK).click()

    await expect(page.locator("#messages tr[id]")).to_have_count(1000)
    assert await page.locator("tr.dropped").count() == told["dropped"]
    await expect(page.locator("#m1")).to_contain_text("It is the task.")
    await expect(page.locator("#m999")).to_contain_text("does not fit whole")
    parts = [int(n.replace(",", "")) for n in await page.locator(".legend b").all_inner_texts()]
    assert (sum(parts), parts[-1]) == (pytest.approx(2048, abs=60), 256)

    await page.locator("#m999 + tr summary").click()
    original, sent = await page.locator("#m999 + tr pre").all_text_contents()
    assert original == newest
    assert sent.startswith(MARKUP) and len(sent) < len(original) / 2
    await assert_sound(page)


@pytest.mark.parametrize("api", PATHS)
async def test_who_sees_the_text_and_for_how_long(server, start_proxy, api):
    async def shows_text(proxy, **headers):
        view = await proxy.get("/_proxy/requests/1", headers=headers)
        assert b"It is the task." in view.body
        return b"why the build fails" in view.body

    plain, inspecting = start_proxy(server), start_proxy(server, inspect=True, allowed_hosts="*")
    for proxy in (plain, inspecting):
        await proxy.post(api, request(api, tool_loop()))
    assert (await shows_text(plain), await shows_text(inspecting)) == (False, True)
    assert not await shows_text(inspecting, Host="page.test")
    assert not await shows_text(inspecting, Forwarded="for=192.0.2.7")
    for turn in range(WHOLE_REQUESTS):
        await inspecting.post(api, request(api, tool_loop(31 + turn)))
    assert not await shows_text(inspecting)
    assert (await inspecting.get("/_proxy/requests/99")).status == 404
