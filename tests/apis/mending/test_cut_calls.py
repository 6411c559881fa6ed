import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from skein_proxy.apis.mending.cut_calls import CUT_OFF, complete_arguments
from skein_proxy.apis.mending.table import Refused, mend
from tests.support.conversations import assistant, request, step, steps, tool_loop, user
from tests.support.mending import mended, patient


def cut_call(text, result="failed to parse"):
    call, answer = step(50, result)
    call["tool_calls"][0]["function"]["arguments"] = text
    return [call, answer]


def is_recent(api, messages):
    mend(done := patient(api, request(api, messages)), Refused())
    return done.has_recent_cut_call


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


@pytest.mark.parametrize("api", ["chat", "responses"])
@pytest.mark.parametrize("result", ["failed", [{"type": "text", "text": "failed"}]])
def test_the_call_is_mended_and_its_result_says_so(api, result):
    history = [*tool_loop(2, 5), *cut_call('{"path": "a", "text": "x', result)]
    note = [{"type": "text", "text": CUT_OFF}, *result] if result != "failed" else CUT_OFF + result
    expected = request(api, [*tool_loop(2, 5), *cut_call('{"path":"a"}', note)])
    assert mended(api, request(api, history)) == (expected, {"repaired": 1})
    assert is_recent(api, history)
    assert is_recent(api, [*history, user("Go on.")])
    for later in (steps([60], 5), [assistant("Done."), user("More.")]):
        assert not is_recent(api, history + later)
    assert mended(api, request(api, tool_loop(3, 5)))[1] == {}


@pytest.mark.parametrize(
    ("given", "sent"), [("", "{}"), ('{"text": "a \\ud83d"}', '{"text": "a \\ufffd"}')]
)
def test_a_call_that_was_not_cut_off_gets_valid_arguments_and_no_note(given, sent):
    history = [user("Go."), *cut_call(given, "12:00")]
    assert mended("chat", request("chat", history))[0]["messages"][1:] == cut_call(sent, "12:00")
    assert not is_recent("chat", history)


def test_a_prompt_that_only_looks_like_a_call_is_left_alone():
    body = {"input": '{"topic": "tax", "arguments": "for and against"}'}
    assert mended("responses", body) == (body, {})
