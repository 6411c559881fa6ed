"""Fuzzing the three readers: a body is unreadable, or it can be trimmed and written back."""

import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from skein_proxy.apis import CHAT, MESSAGES, RESPONSES
from skein_proxy.apis.base import Unreadable
from skein_proxy.apis.document import Document
from skein_proxy.apis.prompt import guard_count, peek
from skein_proxy.backends.llama_skein import GUARD
from skein_proxy.trim.markers import MEDIA_REMOVED
from skein_proxy.trim.plan import plan
from skein_proxy.trim.report import CannotFit
from skein_proxy.trim.size import Size
from tests.support import trimming
from tests.support.conversations import (
    assistant,
    image,
    noise,
    prose,
    request,
    step,
    tool_loop,
    user,
)
from tests.support.trimming import costs_of

HISTORY = [
    *tool_loop(1, 90),
    assistant(prose(60)),
    user([{"type": "text", "text": prose(60)}, image(100)]),
    *step(
        3,
        [{"type": "text", "text": prose(400)}, image(100)],
        reasoning_content="Hm.",
        arguments={"a": prose(300)},
    ),
]
WORDS = "text type role content user assistant tool system image tool_use tool_result"
WORDS += " function_call message input"
words = st.sampled_from(WORDS.split())
junk = st.recursive(
    st.none()
    | st.booleans()
    | st.integers()
    | st.floats()
    | words
    | st.sampled_from(["", "\ud800", "[1]", 10**400]),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(words, inner, max_size=3),
    max_leaves=5,
)


def slots(value):
    for key in (
        list(value)
        if isinstance(value, dict)
        else range(len(value))
        if isinstance(value, list)
        else ()
    ):
        yield value, key
        yield from slots(value[key])


@pytest.mark.parametrize("api", [CHAT, MESSAGES, RESPONSES], ids=lambda api: api.name)
@settings(max_examples=600)
@given(st.data())
def test_wrong_types_anywhere(api, data):
    body = json.loads(json.dumps(request(api.name, HISTORY)))
    for _ in range(data.draw(st.integers(1, 3))):
        places = list(slots(body))
        holder, key = places[data.draw(st.integers(0, len(places) - 1))]
        if data.draw(st.booleans()):
            holder[key] = data.draw(junk)
        else:
            del holder[key]
    raw = json.dumps(body).encode()
    guard = GUARD if api.name in GUARD.apis else None
    if (prompt := peek(raw)) is None:
        return
    assert guard_count(prompt, GUARD) >= 0
    try:
        document = Document(api, raw, prompt, guard)
    except Unreadable:
        return
    assert json.loads(document.body(document.messages)) == body
    costs = costs_of(document)
    trim = plan(document.conversation, costs, Size(data.draw(st.integers(300, 1500)), 4000))
    if not isinstance(trim, CannotFit):
        edited = document.edited(trim)
        assert document.as_chat(edited)["messages"] is not None
        sent = document.body(edited)
        assert Document(api, sent, peek(sent), guard).messages == edited


def test_a_codex_turn_is_one_step_and_its_task_is_the_second_user_item():
    def says(role, text):
        return {"type": "message", "role": role, "content": [{"type": "input_text", "text": text}]}

    start = [
        says("developer", "a"),
        says("developer", "b"),
        says("user", "environment"),
        says("user", "task"),
    ]
    turns = [
        m
        for n in range(60)
        for m in step(n, prose(100), reasoning_content=prose(30), content="Reading.")
    ]
    items = start + request("responses", turns)["input"]
    body = json.dumps({"input": items}).encode()
    document = Document(RESPONSES, body, peek(body), None)
    costs = costs_of(document)
    edited = document.edited(plan(document.conversation, costs, Size(1500, 1 << 50)))
    assert edited[:4] == start
    kinds = [item["type"] for item in edited[4:]]
    assert kinds == ["reasoning", "message", "function_call", "function_call_output"] * (
        len(kinds) // 4
    )


def after_many_steps(api, old_step):
    """The first step is small enough to stay, but for what ages out of it."""
    body = request(api, tool_loop(30))
    items = body.get("messages") or body["input"]
    first = 1 + (api == "chat")
    whole = trimming.read(api, body)
    items[first:first] = old_step
    document, costs = trimming.read(api, body)
    added = costs.of_conversation(document.conversation) - whole[1].of_conversation(
        whole[0].conversation
    )
    trim = plan(document.conversation, costs, Size(3584, 1 << 50))
    return added.tokens, json.dumps(document.edited(trim))


BULK = noise(400_000)
THOUGHT = prose(1500, 99)


def said(part):
    reply = {"role": "assistant", "content": "Show me."}
    return [
        reply,
        {"role": "user", "content": [part]},
        reply,
        {"role": "user", "content": "Go on."},
    ]


@pytest.mark.parametrize(
    ("api", "part"),
    [
        ("chat", {"type": "input_audio", "input_audio": {"data": BULK, "format": "wav"}}),
        ("chat", {"type": "file", "file": {"file_data": BULK}}),
        ("messages", {"type": "document", "source": {"type": "base64", "data": BULK}}),
        ("responses", {"type": "input_file", "file_data": BULK}),
        ("responses", {"type": "input_audio", "input_audio": {"data": BULK}}),
    ],
    ids=lambda value: value if isinstance(value, str) else value["type"],
)
def test_attachments_are_counted_and_large_ones_age_out(api, part):
    tokens, sent = after_many_steps(api, said(part))
    assert 200 < tokens < 3000
    assert (BULK[:100] in sent, MEDIA_REMOVED in sent) == (tokens < 1000, tokens > 1000)


def test_a_document_of_plain_text_is_text():
    part = {"type": "document", "source": {"type": "text", "data": THOUGHT}}
    tokens, sent = after_many_steps("messages", said(part))
    assert tokens > trimming.tokens(THOUGHT)
    assert (THOUGHT[:60] in sent, json.dumps(THOUGHT) in sent) == (True, False)


CUSTOM = {"id": "c", "type": "custom", "custom": {"name": "patch", "input": THOUGHT}}
ASKED, ANSWER = step(77, "ok", tool="ask")


@pytest.mark.parametrize(
    ("api", "old_step"),
    [
        ("chat", [{**ASKED, "reasoning": THOUGHT}, ANSWER]),
        ("chat", [{**ASKED, "reasoning": THOUGHT, "reasoning_content": THOUGHT}, ANSWER]),
        ("chat", [{**ASKED, "tool_calls": [CUSTOM]}, {**ANSWER, "tool_call_id": "c"}]),
        (
            "responses",
            [
                {"type": "reasoning", "summary": [{"type": "summary_text", "text": THOUGHT}]},
                *request("responses", [ASKED, ANSWER])["input"],
            ],
        ),
        (
            "responses",
            [
                {"type": "custom_tool_call", "call_id": "c", **CUSTOM["custom"]},
                {"type": "custom_tool_call_output", "call_id": "c", "output": "ok"},
            ],
        ),
    ],
    ids=["reasoning", "reasoning twice", "custom call", "summary", "custom item"],
)
def test_reasoning_and_custom_calls_are_counted_once_and_age_out(api, old_step):
    tokens, sent = after_many_steps(api, old_step)
    assert 0 < tokens - trimming.tokens(THOUGHT) < 100
    assert json.dumps(THOUGHT) not in sent


def test_a_later_turn_reads_only_what_changed():
    def read(messages, earlier=None):
        body = json.dumps(request("responses", messages)).encode()
        return Document(RESPONSES, body, peek(body), None, earlier).reading

    first = read(HISTORY)
    for messages in (HISTORY + step(5, "ok"), [*HISTORY[:5], *step(5, "ok")], HISTORY[:4]):
        again = read(messages, first)
        assert again.messages == read(messages).messages
        assert again.messages[1] is first.messages[1]
