"""The trimmer, seen through the three APIs, with a tokenizer that is simple enough to check by."""

import json
import re
from itertools import pairwise

import pytest
from hypothesis import given
from hypothesis import strategies as st

from skein_proxy.apis import CHAT, MESSAGES, RESPONSES
from skein_proxy.apis.document import Document
from skein_proxy.backends.llama_skein import GUARD
from skein_proxy.trim import markers
from skein_proxy.trim.plan import plan
from skein_proxy.trim.report import CannotFit, Fate, Obstacle
from skein_proxy.trim.size import UNLIMITED, Costs, Size, Template, slices
from tests.support import conversations as make
from tests.support.conversations import (
    assistant,
    opening,
    plain_chat,
    prose,
    step,
    steps,
    tool_loop,
    user,
)
from tests.support.doubles import guard_tokens

APIS = {"chat": CHAT, "messages": MESSAGES, "responses": RESPONSES}


def tokens(text):
    """Every vowel, digit and foreign character is a token, so density varies and sums are exact."""
    return len(re.findall(r"[aeiou0-9\x80-\U0010ffff]", text))


def read(api, body, template=None):
    document = Document(APIS[api], json.dumps(body).encode(), GUARD if api in GUARD.apis else None)
    counts = {
        text: list(map(tokens, slices(text)))
        for text in markers.texts_to_count(document.conversation)
    }
    return document, Costs(template or Template(), counts, image=100)


def trim(messages, window, guard=UNLIMITED, api="chat"):
    """The plan, and the trimmed request if there is one."""
    document, costs = read(api, make.request(api, messages))
    result = plan(document.conversation, costs, Size(window, guard))
    return result, None if isinstance(result, CannotFit) else document.body(document.edited(result))


def kept(messages, window, guard=UNLIMITED):
    return json.loads(trim(messages, window, guard)[1])["messages"]


texts = st.builds(
    lambda density, size, seed: density(size, seed)[:6000],
    st.sampled_from(list(make.DENSITIES.values())),
    st.sampled_from([2, 10, 60, 200, 1200]),
    st.integers(0, 9),
) | st.text(min_size=1, max_size=30)
asked = texts | st.builds(lambda text: [{"type": "text", "text": text}, make.image(400)], texts)


@st.composite
def histories(draw):
    """Conversations that the strict template accepts."""
    messages = [*opening()[: draw(st.integers(0, 1))], user(draw(asked))]
    for number in range(draw(st.integers(0, 14))):
        kind = draw(st.sampled_from(["tools", "tools", "chat", "announced tools"]))
        if kind != "tools":
            messages.append(assistant(draw(texts)))
        if kind != "chat":
            extra = draw(st.fixed_dictionaries({}, optional={"reasoning_content": texts}))
            arguments = {"text": prose(draw(st.sampled_from([1, 1, 900])))}
            messages += step(
                number, *draw(st.lists(texts, min_size=1, max_size=3)), arguments=arguments, **extra
            )
        if kind != "tools":
            messages.append(user(draw(asked)))
    return messages


limits = st.tuples(st.integers(700, 4000), st.just(UNLIMITED) | st.integers(3000, 12000))


@given(histories(), limits, st.sampled_from(list(APIS)))
def test_a_trim_fits_both_meters_and_a_second_changes_nothing(messages, limit, api):
    result, body = trim(messages, *limit, api=api)
    assert body, result
    document, costs = read(api, json.loads(body))
    assert costs.of_conversation(document.conversation).within(Size(*limit))
    assert guard_tokens(body) * 3 <= limit[1]
    again = plan(document.conversation, costs, Size(*limit))
    assert (again.fates, again.edits) == ({}, {})


@given(histories(), limits, st.sampled_from(list(APIS)))
def test_calls_pair_up_with_valid_arguments(messages, limit, api):
    document, _ = read(api, json.loads(trim(messages, *limit, api=api)[1]))
    waiting = []
    for message in document.as_chat(document.messages)["messages"]:
        if message["role"] == "tool":
            assert message["tool_call_id"] == waiting.pop(0)
            continue
        assert not waiting
        waiting = [call["id"] for call in message.get("tool_calls", [])]
        assert all(
            json.loads(call["function"]["arguments"]).keys()
            for call in message.get("tool_calls", [])
        )
    assert not waiting


@given(histories(), limits)
def test_roles_alternate_and_no_system_message_is_added(messages, limit):
    after = kept(messages, *limit)
    assert [m for m in after if m["role"] == "system"] == [
        m for m in messages if m["role"] == "system"
    ]
    turns = [
        m["role"] for m in after if m["role"] in ("user", "assistant") and not m.get("tool_calls")
    ]
    assert turns == (["user", "assistant"] * len(turns))[: len(turns)]


@given(histories(), limits)
def test_what_is_pinned_stays_and_every_cut_is_marked(messages, limit):
    result, body = trim(messages, *limit)
    users = [index for index, message in enumerate(messages) if message["role"] == "user"]
    assert Fate.DROPPED not in [
        result.fates.get(index) for index in (users[0], users[-1], len(messages) - 1)
    ]
    assert bool(result.fates) == (b"removed" in body)
    assert (Fate.DROPPED in result.fates.values()) == (markers.DROPPED.strip().encode() in body)


@given(histories(), limits)
def test_a_conversation_that_fits_is_not_edited(messages, limit):
    document, costs = read("chat", {"messages": messages})
    size = costs.of_conversation(document.conversation)
    assert bool(plan(document.conversation, costs, Size(*limit)).edits) != size.within(Size(*limit))


def test_masking_comes_first_and_goes_oldest_first():
    result, _ = trim(tool_loop(12), 4000)
    assert set(result.fates.values()) == {Fate.MASKED}
    assert sorted(result.fates) == list(range(3, 3 + 2 * len(result.fates), 2))


def test_between_cuts_each_prompt_starts_with_the_one_before():
    prompts = [kept(tool_loop(turn, 100), 4000) for turn in range(20, 120)]
    moved = [before != after[: len(before)] for before, after in pairwise(prompts)]
    assert 5 < sum(moved) < 20


def test_the_first_reply_is_the_last_to_be_dropped():
    messages = [
        *opening(),
        assistant("Summary. " + prose(100)),
        user("Go on."),
        *plain_chat(40, 60)[2:],
    ]
    assert kept(messages, 2000)[2:4] == messages[2:4]
    assert messages[2] not in kept(messages, 400)


def test_an_agents_remark_after_a_result_does_not_unpin_the_request():
    request = [assistant("Done."), user("Now the second task.")]
    messages = [
        *plain_chat(3, 50),
        *request,
        *steps(range(5)),
        user("Reminder."),
        *steps(range(5, 90)),
    ]
    assert request[1] in kept(messages, 1500)


def test_system_messages_in_mid_history_stay():
    note = {"role": "developer", "content": "Be brief."}
    assert note in kept([*plain_chat(5, 60), note, *plain_chat(40, 60)[2:]], 1000)


def test_history_comes_back_after_a_giant_result():
    messages = tool_loop(5, 20) + step(7, prose(9000))
    assert len(kept(messages, 2000)) == 4
    assert len(kept(messages + steps([8], 20), 2000)) == len(messages) + 2


def test_a_giant_task_is_shortened_once_so_that_steps_can_follow():
    tasks = [kept([user(prose(9000)), *steps(range(turn), 60)], 3000) for turn in range(1, 8)]
    assert all(task[0] == tasks[0][0] for task in tasks)
    assert len(tasks[-1]) == 15


def test_a_large_task_stays_whole_while_masking_is_enough():
    messages = [user(prose(1200)), *steps([0], 700), *steps(range(1, 5), 10)]
    assert trim(messages, 2600)[0].fates == {2: Fate.MASKED}


def test_a_newer_image_displaces_the_tasks_image_before_any_turn_is_dropped():
    messages = [
        user([make.image(3000)]),
        *plain_chat(3, 5)[2:],
        assistant("And?"),
        user([make.image(3000, 1)]),
    ]
    assert trim(messages, 5000, 5000)[0].fates == {0: Fate.MASKED}


def test_a_tool_loop_between_a_reply_and_its_answer_can_be_dropped():
    messages = [
        *opening(),
        assistant("I will look."),
        *steps(range(100)),
        user("Also check the docs."),
    ]
    after = kept(messages, 1500)
    assert (after[2], after[-1]) == (messages[2], messages[-1])
    assert len(after) < 100


def test_reasoning_that_the_template_hides_costs_nothing():
    def fates(**reasoning):
        loops = [
            [*steps(range(n, n + 3), **reasoning), assistant("Done."), user("More.")]
            for n in range(0, 30, 3)
        ]
        messages = opening() + [message for loop in loops for message in loop]
        document, costs = read("chat", {"messages": messages}, Template(shows_old_reasoning=False))
        result = plan(document.conversation, costs, Size(6000, UNLIMITED))
        after, costs = read("chat", {"messages": document.edited(result)}, costs.template)
        assert result.size.tokens == pytest.approx(
            costs.of_conversation(after.conversation).tokens, abs=1
        )
        return set(result.fates.values())

    assert fates(reasoning_content=prose(300)) == fates() == {Fate.MASKED}


def test_the_largest_text_is_the_one_shortened():
    messages = tool_loop(0) + step(1, prose(50), prose(5000), prose(60))
    assert trim(messages, 1500)[0].fates == {4: Fate.SHORTENED}


def test_unknown_fields_and_parts_survive():
    odd = {"type": "hologram", "beam": [1, 2]}
    messages = [{**user([odd, {"type": "text", "text": prose(5000), "note": 1}]), "name": "me"}]
    (message,) = kept(messages, 800)
    assert (message["name"], message["content"][0], message["content"][1]["note"]) == ("me", odd, 1)


@pytest.mark.parametrize(
    ("messages", "obstacle"),
    [
        ([{"role": "system", "content": prose(2000)}, user("hi")], Obstacle.FIXED),
        ([user([make.image(9000)])], Obstacle.IMAGE),
        (opening() + step(1, *["ok"] * 200), Obstacle.PINNED),
    ],
)
def test_what_cannot_fit_is_named(messages, obstacle):
    assert trim(messages, 1000, 5000)[0].obstacle is obstacle
