import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from skein_proxy.apis import CHAT, RESPONSES
from skein_proxy.apis.prompt import peek
from skein_proxy.apis.repair import CUT_OFF, complete_arguments, repair
from tests.support.conversations import assistant, request, step, steps, tool_loop, user

SOUND = set()  # shared, as in a running proxy


def cut_call(text, result="failed to parse"):
    call, answer = step(50, result)
    call["tool_calls"][0]["function"]["arguments"] = text
    return [call, answer]


def mended(api, messages):
    body = json.dumps(request(api.name, messages)).encode()
    return repair(api, body, peek(body), SOUND)


@pytest.mark.parametrize(
    ("text", "kept"),
    [
        ('{"path": "a.py", "text": "def f(', {"path": "a.py"}),
        ('{"path"\n\t:"a.py"\n ,"lines":["one", "two"', {"path": "a.py"}),
        ('{"a": {"b": [1]}, "c": true', {"a": {"b": [1]}, "c": True}),
        ('{"line": 12', {}),
        ('{"line": 1.', {}),
        ('{"line": 12, "n', {"line": 12}),
        ('{"a": "\\ud83d", "b', {}),
        ('{"a": 1}{"a": 2', {"a": 1}),
        ("ls -l", {}),
    ],
)
def test_only_the_arguments_that_were_complete_stay(text, kept):
    assert json.loads(complete_arguments(text)) == kept


texts = st.text('a"\\,:}é', max_size=4)
scalars = st.none() | st.booleans() | st.integers() | st.floats(-1e30, 1e30) | texts
values = scalars | st.lists(scalars, max_size=3) | st.dictionaries(texts, scalars, max_size=2)


@given(st.dictionaries(texts, values, max_size=5), st.floats(0, 1))
def test_wherever_a_call_is_cut_no_argument_is_changed(arguments, share):
    text = json.dumps(arguments)
    kept = json.loads(complete_arguments(text[: int(len(text) * share)]))
    assert list(kept.items()) == list(arguments.items())[: len(kept)]


@pytest.mark.parametrize("api", [CHAT, RESPONSES], ids=lambda api: api.name)
@pytest.mark.parametrize("result", ["failed", [{"type": "text", "text": "failed"}]])
def test_the_call_is_mended_and_its_result_says_so(api, result):
    history = [*tool_loop(2, 5), *cut_call('{"path": "a", "text": "x', result)]
    note = [{"type": "text", "text": CUT_OFF}, *result] if result != "failed" else CUT_OFF + result
    expected = request(api.name, [*tool_loop(2, 5), *cut_call('{"path":"a"}', note)])
    done = mended(api, history)
    assert (json.loads(done.body), done.calls, done.is_recent) == (expected, 1, True)
    assert mended(api, [*history, user("Go on.")]).is_recent
    for later in (steps([60], 5), [assistant("Done."), user("More.")]):
        assert not mended(api, history + later).is_recent
    assert mended(api, tool_loop(3, 5)) is None


def test_a_call_with_no_arguments_at_all_gets_an_empty_object_and_no_note():
    done = mended(CHAT, [user("Go."), *cut_call("", "12:00")])
    assert json.loads(done.body)["messages"][1:] == cut_call("{}", "12:00")
    assert not done.is_recent


def test_a_prompt_that_only_looks_like_a_call_is_left_alone():
    body = json.dumps({"input": '{"topic": "tax", "arguments": "for and against"}'}).encode()
    assert repair(RESPONSES, body, peek(body), SOUND) is None
