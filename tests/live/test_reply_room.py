"""A real llama-server writes one long tool call, in a window that the prompt has nearly filled."""

import json

import pytest

from skein_proxy.apis.mending.cut_calls import CUT_OFF
from tests.support.client import PATHS, Client
from tests.support.conversations import opening, prose, request, step, steps, user
from tests.support.doubles import Front
from tests.support.servers import STRICT, start_tiny

WINDOW, CAP = 1280, 480  # small, since a call takes 7 ms a token
LINES, DIGITS = 3, 95  # a digit is a token
LIST = {"type": "array", "minItems": LINES, "maxItems": LINES, "items": {"enum": ["7" * DIGITS]}}
SCHEMA = {"type": "object", "properties": {"lines": LIST}, "required": ["lines"]}
WRITE = {"name": "write", "parameters": SCHEMA}
MUST_CALL = {
    "chat": {"tools": [{"type": "function", "function": WRITE}], "tool_choice": "required"},
    "responses": {"tools": [{"type": "function", **WRITE}], "tool_choice": "required"},
    "messages": {
        "tools": [{"name": "write", "input_schema": SCHEMA}],
        "tool_choice": {"type": "any"},
    },
}


@pytest.fixture(scope="module")
def caller(has_llama):
    started = start_tiny(WINDOW, template=STRICT.with_name("calling.jinja"))
    yield started
    started.stop()


@pytest.fixture
async def history(http, caller):
    """Old results that fill the window to just under the ceiling."""
    for count in range(60, 0, -1):
        messages = opening() + steps(range(count), WINDOW // 30)
        body = asking("chat", messages)
        prompt = (await Client(http, caller.url).post("/apply-template", body)).json["prompt"]
        counted = await Client(http, caller.url).post("/tokenize", {"content": prompt})
        if len(counted.json["tokens"]) < WINDOW * 0.86:
            break
    return messages


def asking(api, messages, stream=False, cap=CAP):
    body = request(api, messages, cap=cap, stream=stream, temperature=0)
    return body | MUST_CALL[api] | {"parallel_tool_calls": False}


def first_call(api, reply):
    """The text of its arguments."""
    reply.assert_answered(api)
    if api == "responses":
        return (reply.events[-1]["response"] if reply.events else reply.json)["output"][0][
            "arguments"
        ]
    if api == "messages" and not reply.events:
        return json.dumps(reply.json["content"][0]["input"])
    if api == "messages":
        deltas = [
            event["delta"] for event in reply.events if event.get("index") == 0 and "delta" in event
        ]
        return "".join(delta["partial_json"] for delta in deltas)
    turns = [each["choices"][0] for each in reply.events or [reply.json]]
    calls = [(turn.get("delta") or turn.get("message") or {}).get("tool_calls") for turn in turns]
    parts = [each[0] for each in calls if each and not each[0].get("index")]
    return "".join(part["function"]["arguments"] for part in parts)


def cut_step():
    call, result = step(99, "failed to parse the arguments")
    call["tool_calls"][0]["function"]["arguments"] = '{"path": "a.py", "lines": ["a b", "a'
    return call, result


def is_whole(arguments):
    try:
        return len(json.loads(arguments).get("lines", [])) == LINES
    except ValueError:
        return False


@pytest.mark.parametrize("api", PATHS)
async def test_the_call_arrives_whole_at_once_if_not_streamed(
    caller, serve, start_proxy, history, api
):
    tap = await serve(Front(caller.url))
    proxy = start_proxy(tap)
    reply = await proxy.post(api, asking(api, history))
    assert (is_whole(first_call(api, reply)), len(tap.sends)) == (True, 2)
    assert reply.trimmed["after"] <= WINDOW - CAP

    # The cut stays, so the next turn is read from the cache.
    field = "input" if api == "responses" else "messages"
    before = json.dumps(tap.sends[-1].json[field][:-1])
    await proxy.post(api, asking(api, history + step(99, "ok"), cap=1))
    assert json.dumps(tap.sends[-1].json[field]).startswith(before[:-1])


@pytest.mark.parametrize("api", PATHS)
async def test_and_by_the_second_request_if_streamed(caller, start_proxy, history, api):
    proxy = start_proxy(caller)
    first = await proxy.post(api, asking(api, history, stream=True))
    assert (is_whole(first_call(api, first)), first.trimmed) == (False, {})
    marks = {"chat": b'"length"', "messages": b'"max_tokens"', "responses": b"response.incomplete"}
    assert (marks[api] in first.body, b"response.completed" in first.body) == (True, False)
    assert is_whole(first_call(api, await proxy.post(api, asking(api, history, stream=True))))
    assert any(event.get("reply_cut_off") for event in proxy.process.events())


@pytest.mark.parametrize("api", PATHS)
async def test_another_conversation_with_the_same_start_is_left_alone(
    caller, start_proxy, history, api
):
    proxy = start_proxy(caller)
    assert not is_whole(first_call(api, await proxy.post(api, asking(api, history, stream=True))))
    other = history[:-2] + steps([77], WINDOW // 40)
    assert (await proxy.post(api, asking(api, other, stream=True))).trimmed == {}
    assert (await proxy.post(api, asking(api, history, stream=True))).trimmed


@pytest.mark.parametrize("api", ["chat", "responses"])  # on messages, arguments are an object
async def test_a_history_that_holds_a_cut_call(http, caller, serve, start_proxy, history, api):
    body = asking(api, [*history, *cut_step()], stream=True)
    assert (await Client(http, caller.url).post(api, body)).status == 500
    tap = await serve(Front(caller.url))
    reply = await start_proxy(tap).post(api, body)
    assert (is_whole(first_call(api, reply)), reply.trimmed["repaired"]) == (True, 1)
    assert CUT_OFF.strip().encode() in tap.sends[-1].body


@pytest.mark.parametrize("api", ["chat", "responses"])
async def test_a_short_history_is_only_repaired(server, start_proxy, api):
    """Not on `caller`, where a reply that begins with the word for a call can be a 500."""
    short = request(api, [*opening(), *cut_step(), *steps([100], 5)])
    told = (await start_proxy(server).post(api, short)).assert_answered(api).trimmed
    assert (told["repaired"], told["before"] - told["after"], told["dropped"]) == (1, 0, 0)


async def test_the_text_that_is_being_rewritten_makes_no_room(tap, start_proxy):
    reply = await start_proxy(tap).chat(
        [*opening(), *step(1, prose(1400))], max_tokens=1000, ignore_eos=True
    )
    assert (reply.json["choices"][0]["finish_reason"], reply.trimmed) == ("length", {})
    assert len(tap.sends) == 1


@pytest.mark.parametrize("stream", [False, True])
async def test_a_response_that_stops_at_the_cap_says_incomplete(server, start_proxy, stream):
    proxy = start_proxy(server)

    async def response(headers=None, **fields):
        reply = await proxy.post(
            "responses", request("responses", [user("hi")], stream=stream, **fields), headers
        )
        return reply.events[-1]["response"] if stream else reply.json

    cut = await response(cap=5, ignore_eos=True)
    assert (cut["status"], cut["output"][-1]["status"]) == ("incomplete", "incomplete")
    assert cut["incomplete_details"] == {"reason": "max_output_tokens"}
    assert (await response(cap=500))["status"] == "completed"
    assert (await response({"X-Skein-Trim": "off"}, cap=5, ignore_eos=True))[
        "status"
    ] == "completed"


async def test_codex_gets_the_status_in_the_event_that_it_carries_on_after(server, start_proxy):
    body = request("responses", [user("hi")], cap=5, ignore_eos=True, stream=True)
    reply = await start_proxy(server).post("responses", body, {"User-Agent": "codex_exec/0.177.4"})
    last = reply.events[-1]
    assert (last["type"], last["response"]["status"]) == ("response.completed", "incomplete")


async def test_reserve_share(server, start_proxy):
    assert (await start_proxy(server, reserve_share=0.5).chat(prose(1200), max_tokens=-1)).trimmed
    assert (await start_proxy(server, reserve_share=0.25).chat()).ceiling == 1536
