"""The manual, held to the code."""

import json
import re

import pytest

from skein_proxy.settings import Settings
from tests.support.servers import ROOT

DOCS = ROOT / "docs"
PAGES = [ROOT / "README.md", *sorted(DOCS.glob("*.md"))]


def table_rows(page):
    return [
        line.strip("| ").split(" | ")
        for line in (DOCS / page).read_text().splitlines()
        if line.startswith("| ")
    ]


def anchors(page):
    headings = re.findall(r"^#+ (.+)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_link_leads_somewhere(page):
    for file, anchor in re.findall(r"\]\(([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / file if file else page
        assert target.exists(), file
        assert not anchor or anchor in anchors(target), anchor


def test_the_settings_page_has_every_setting_and_its_default():
    listed = {
        name.strip("`"): default.strip("`") for name, default, _ in table_rows("settings.md")[1:]
    }
    assert listed.keys() == Settings.model_fields.keys()
    assert (
        Settings(**{name: each for name, each in listed.items() if each != "Unset"}) == Settings()
    )


async def test_the_example_is_trimmed_as_the_readme_shows(tap, start_proxy):
    body = (DOCS / "example-request.json").read_bytes()
    (await start_proxy(tap).post("chat", body)).assert_answered()
    shown = re.search(r"```text\n(.*?)\n```", PAGES[0].read_text(), re.DOTALL)[1]
    messages, sent = json.loads(body)["messages"], tap.sends[-1].json["messages"]
    assert shown in sent[3]["content"]
    assert sent[:3] + sent[4:] == messages[:3] + messages[-4:]
