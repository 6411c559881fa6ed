import os
import shutil

import pytest
from playwright.async_api import async_playwright


@pytest.fixture
def width():
    return 1280


@pytest.fixture
async def page(width):
    names = ("chromium", "chromium-browser", "google-chrome")
    program = next(filter(None, map(shutil.which, names)), None)
    if not program:
        (pytest.fail if os.environ.get("CI") else pytest.skip)("install Chromium to test the page")
    async with async_playwright() as playwright:
        browser = await playwright.chromium.launch(executable_path=program, args=["--disable-quic"])
        yield await browser.new_page(viewport={"width": width, "height": 800})
        await browser.close()
