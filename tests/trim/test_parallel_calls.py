"""A step with more parallel calls than fit."""

import json

import pytest

from tests.support.conversations import assistant, code, opening, user
from tests.support.trimming import ALL_APIS, send


def reads(count, **fields):
    calls = [
        {
            "id": f"call_{n}",
            "type": "function",
            "function": {"name": "read", "arguments": json.dumps({"path": f"src/part_{n}.py"})},
        }
        for n in range(count)
    ]
    results = [
        {"role": "tool", "tool_call_id": f"call_{n}", "content": code(40, n)} for n in range(count)
    ]
    return [{"role": "assistant", "content": "Reading.", "tool_calls": calls, **fields}, *results]


@pytest.mark.parametrize("api", ALL_APIS)
@pytest.mark.parametrize("count", [16, 300])
@pytest.mark.parametrize(
    "after", [[], [user("continue")], [assistant("Read them."), user("continue")]], ids=len
)
def test_it_is_folded_in_part(api, count, after):
    sent = send([*opening(), *reads(count, reasoning_content="All of them."), *after], 900, api=api)
    assert sent.size.tokens <= 900
    results = [message for message in sent.messages if message["role"] == "tool"]
    assert 0 < len(sent.calls) == len(results) < count
    if api != "ollama":
        assert [call["id"] for call in sent.calls] == [each["tool_call_id"] for each in results]
    assert ("continue" in sent.said_by("user")) == bool(after)
    if len(after) < 2:
        assert f"read src/part_{count - 2}.py" in sent.said_by("tool")  # in the journal
    if not after:
        assert code(1, count - 1).partition(" = ")[0][-5:] in results[-1]["content"]


def test_calls_that_fit_all_stay():
    assert len(send([*opening(), *reads(16)], 3584).calls) == 16
