"""The real agents under real models' chat templates."""

import json

import pytest

from skein_proxy.commands.agents import AGENTS
from tests.agents import task, trials, wire
from tests.agents.test_agents import assert_finished
from tests.agents.trials import tried
from tests.support.client import Client
from tests.support.doubles import Front
from tests.support.servers import start_tiny
from tests.support.templates import FAMILIES, template

pytestmark = pytest.mark.usefixtures("real_agents")

WINDOW = 32768


@pytest.mark.parametrize("family", ["qwen-3.5", "gpt-oss"])
@pytest.mark.parametrize("agent", AGENTS)
def test_it_finishes_under_the_template(agent, family):
    assert_finished(tried(trials.whole_task, agent, WINDOW, "run", task.LINES, family))


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize("agent", AGENTS)
async def test_its_first_and_last_request_lose_no_text(
    http, own_server, serve, start_proxy, agent, family
):
    requests = tried(trials.first_and_last_request, agent)["requests"]
    server = Client(http, start_tiny(WINDOW, server=own_server, template=template(family)).url)
    tap = await serve(Front(server.url))
    proxy = start_proxy(tap)
    for path, body in requests:
        api = wire.api_of(path)
        tap.hooks[path.partition("?")[0]] = first_word_only(tap)
        reply = await proxy.post(path, body | {"stream": True})
        assert reply.status == 200, reply.body
        prompt = await server.last_prompt()
        is_cut = reply.trimmed.get("dropped") or reply.trimmed.get("shortened")
        kept = tap.sends[-1].json if is_cut else body
        assert wire.lost_in(prompt, wire.as_chat(api, kept)) == []
        assert task.TASK in prompt
        print(agent, family, reply.trimmed)


def first_word_only(tap):
    """The tiny model writes no template's reply format, and the server fails that at the end."""

    async def answer(request, call):
        caps = {"max_tokens": 1, "max_output_tokens": 1, "max_completion_tokens": 1}
        return await tap.forward(request, call.path, json.dumps(call.json | caps))

    return answer
