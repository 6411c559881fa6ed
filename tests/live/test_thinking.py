"""A model that thinks until the window ends, under Qwen 3.5's template on a real llama-server."""

import json

import pytest

from tests.support.client import PATHS
from tests.support.conversations import assistant, opening, prose, request, user
from tests.support.doubles import Front
from tests.support.servers import start_tiny
from tests.support.templates import template

WINDOW = 512
HISTORY = [*opening(), assistant("Which build?"), user(prose(100))]
# Claude Code leaves the amount to the model.
OWN_SETTING = {"messages": {"thinking": {"type": "adaptive"}}}


@pytest.fixture(scope="module")
def thinker(has_llama):
    started = start_tiny(WINDOW, "--ignore-eos", template=template("qwen-3.5"))
    yield started
    started.stop()


@pytest.fixture
async def tap(serve, thinker):
    return await serve(Front(thinker.url))


def asking(api, messages, **fields):
    return request(api, messages, cap=32000, **OWN_SETTING.get(api, {}) | fields)


def has_answer(api, reply):
    reply.assert_answered(api)
    if api == "chat":
        choices = [each["choices"][0] for each in reply.events or [reply.json]]
        return any(
            (each.get("delta") or each.get("message") or {}).get("content") for each in choices
        )
    return {"messages": b'"text":" ', "responses": b'"output_text"'}[api] in reply.body


def budget_in(call):
    return call.json.get("thinking_budget_tokens") or call.json.get("thinking", {}).get(
        "budget_tokens"
    )


@pytest.mark.parametrize("api", PATHS)
async def test_from_then_on_the_thought_is_ended_in_time(tap, start_proxy, api):
    proxy = start_proxy(tap)
    first = await proxy.post(api, asking(api, HISTORY, stream=True))
    assert (has_answer(api, first), budget_in(tap.sends[-1])) == (False, None)
    messages = HISTORY
    for _ in range(3):
        reply = await proxy.post(api, asking(api, messages, stream=True))
        assert has_answer(api, reply)
        assert reply.trimmed["thinking"] == budget_in(tap.sends[-1])
        assert reply.trimmed["thinking"] == (WINDOW - reply.trimmed["after"]) * 3 // 4
        messages = [*messages, assistant("Done."), user("More.")]
    other = await proxy.post(api, asking(api, [*HISTORY[:-1], user("Other.")], stream=True))
    assert (other.trimmed, budget_in(tap.sends[-1])) == ({}, None)


@pytest.mark.parametrize("api", PATHS)
async def test_a_reply_that_is_not_streamed_gets_its_answer_at_once(tap, start_proxy, api):
    assert has_answer(api, await start_proxy(tap).post(api, asking(api, opening())))
    assert [bool(budget_in(each)) for each in tap.sends] == [False, True]


@pytest.mark.parametrize("api", PATHS)
@pytest.mark.parametrize("own", [5, 9000])
async def test_a_clients_own_lower_budget_stays(tap, start_proxy, api, own):
    proxy = start_proxy(tap)
    await proxy.post(api, asking(api, HISTORY, stream=True))
    fields = {"thinking_budget_tokens": own}
    if api == "messages":
        fields = {"thinking": {"type": "enabled", "budget_tokens": own}}
    body = json.dumps(asking(api, HISTORY, stream=True, **fields)).encode()
    assert has_answer(api, await proxy.post(api, body))
    assert (tap.sends[-1].body == body) == (own == 5)


async def test_a_reply_that_had_got_past_its_thought_starts_no_budget(tap, start_proxy):
    proxy = start_proxy(tap)
    await proxy.post("chat", asking("chat", HISTORY, stream=True, thinking_budget_tokens=5))
    await proxy.post("chat", asking("chat", HISTORY, stream=True))
    assert budget_in(tap.sends[-1]) is None
