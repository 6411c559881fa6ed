"""Reading the proxy's pages."""

import re

import pytest

SLOW = {"timeout": 20_000}
at_each_width = pytest.mark.parametrize("width", [390, 1280])


async def assert_sound(page):
    """Nothing sticks out sideways, and no client's text became an element."""
    assert await page.evaluate("document.documentElement.scrollWidth <= innerWidth")
    assert await page.locator("img").count() == 0
    assert "skein-proxy" in await page.title()


async def views(proxy):
    """Their addresses, newest first."""
    return re.findall(r'id="r-[^"]*" href="([^"]*)"', (await proxy.get("/_proxy/")).body.decode())


async def newest_view(proxy, **headers):
    return (await proxy.get((await views(proxy))[0], headers=headers)).body.decode()


def number(text):
    return int(text.replace(",", ""))
