"""The real agents under real models' chat templates."""

import pytest

from skein_proxy.commands.agents import AGENTS
from tests.agents import task, trials, wire
from tests.agents.test_agents import assert_finished
from tests.agents.trials import tried
from tests.support.client import Client
from tests.support.doubles import Front, answering
from tests.support.servers import start_tiny
from tests.support.templates import FAMILIES, template

pytestmark = pytest.mark.usefixtures("real_agents")

WINDOW = 32768


@pytest.mark.parametrize("family", ["qwen-3.5", "gpt-oss"])
@pytest.mark.parametrize("agent", AGENTS)
def test_it_finishes_under_the_template(agent, family):
    assert_finished(tried(trials.whole_task, agent, WINDOW, "run", task.LINES, family))


@pytest.fixture(scope="module", params=FAMILIES)
def servers(request, real_agents):
    """One with the window, and one so small that it counts and refuses every prompt.

    To read a full window would take the first a minute.
    """
    started = [start_tiny(window, template=template(request.param)) for window in (WINDOW, 256)]
    yield started
    for each in started:
        each.stop()


@pytest.mark.parametrize("agent", AGENTS)
async def test_its_first_and_last_request_lose_no_text(http, servers, serve, start_proxy, agent):
    server, refuser = (Client(http, each.url) for each in servers)
    tap = await serve(Front(server.url))
    proxy = start_proxy(tap)
    for path, body in tried(trials.first_and_last_request, agent)["requests"]:
        tap.hooks[path.partition("?")[0]] = answering(200)
        told, api = (await proxy.post(path, body)).trimmed, wire.api_of(path)
        sent = tap.sends[-1].json
        prompt = (await server.post("/apply-template", wire.as_chat(api, sent))).json["prompt"]
        kept = sent if told.get("before") != told.get("after") else body
        assert (wire.lost_in(prompt, wire.as_chat(api, kept)), task.TASK in prompt) == ([], True)
        # The server's own reading of the request is taken too, and gives the same prompt.
        tokens = len((await server.post("/tokenize", {"content": prompt})).json["tokens"])
        refusal = (await refuser.post(path, sent)).json["error"]
        assert refusal["n_prompt_tokens"] == pytest.approx(tokens, abs=60)
        print(agent, told)
