"""What only a real server can show about a trim: its templates, and its count of the tools."""

import json

import pytest

from tests.support.client import PATHS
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
from tests.support.doubles import Front, guard_tokens
from tests.support.servers import start_tiny

CEILING = 2048 - 256
# Shows every role, and strips a reply's <think> text as Qwen's templates do.
LENIENT = (
    "{% for m in messages %}<|im_start|>{{ m.role }}\n"
    "{{ (m.content or '').split('</think>')[-1] }}<|im_end|>\n{% endfor %}"
)


@pytest.fixture
async def lenient(serve, own_server, tmp_path):
    (template := tmp_path / "lenient.jinja").write_text(LENIENT)
    return await serve(Front(start_tiny(2048, server=own_server, template=template).url))


def many_tasks():
    messages = opening()
    for task in range(6):
        messages += steps(range(10 * task, 10 * task + 4), 120, reasoning_content=prose(30))
        messages += step(10 * task + 5, "ok", tool="write", arguments={"text": code(40, task)})
        messages += [assistant(f"Task {task} is done."), user(f"Rule {task}: never push.")]
    return messages + steps([99])


@pytest.mark.parametrize("api", PATHS)
async def test_the_strict_template_and_the_guard_accept_every_turn(skein, start_proxy, api):
    proxy, messages = start_proxy(skein), many_tasks()
    for end in (n + 1 for n, message in enumerate(messages) if message["role"] in ("user", "tool")):
        skein.calls.clear()
        (await proxy.post(api, request(api, messages[:end]))).assert_answered(api)
        (sent,) = skein.sends
        assert guard_tokens(sent.body) <= 1628
    assert all(f"Rule {task}: never push.".encode() in sent.body for task in range(6))


async def test_think_text_that_the_template_strips_is_no_reason_to_cut(lenient, start_proxy):
    proxy, messages = start_proxy(lenient), opening()
    for turn in range(14):
        messages += [assistant(f"<think>{prose(600, turn)}</think>Yes."), user("And then?")]
        body = request("chat", messages)
        (await proxy.post("chat", body)).assert_answered()
        assert lenient.sends[-1].body == json.dumps(body).encode()
    messages += [m for n in range(20) for m in (assistant(prose(90, n)), user("And then?"))]
    reply = await proxy.chat(messages)
    assert reply.trimmed["before"] < 2 * CEILING
    assert reply.trimmed["after"] > CEILING / 3


async def test_odd_but_lawful_histories_are_answered(lenient, start_proxy):
    noted = [
        [*steps([n], 20), {"role": "system", "content": f"{n} {prose(40)}"}] for n in range(70)
    ]
    histories = [
        opening() + [message for each in noted for message in each],
        [user(prose(40, n)) for n in range(150)],
        [*tool_loop(15), {"role": "ipython", "content": "42"}, *steps(range(15, 30))],
    ]
    proxy = start_proxy(lenient)
    for messages in histories:
        assert (await proxy.chat(messages)).assert_answered().trimmed
        assert lenient.sends[-1].json["messages"][-1] == messages[-1]


async def test_explain_gives_a_reason_for_every_message_and_no_text(server, start_proxy):
    reply = await start_proxy(server).post("/_proxy/explain", request("chat", many_tasks()))
    told = reply.json
    assert sum(told["totals"].values()) == pytest.approx(told["tokens"]["after"], rel=0.05)
    assert told["messages"][1]["reason"] == "It is the task."
    assert all(message["reason"].endswith(".") for message in told["messages"])
    assert b"never push" not in reply.body
