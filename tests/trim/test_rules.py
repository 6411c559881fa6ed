"""What holds for every trim, on all three APIs and both meters."""

import json
import re
from itertools import pairwise

import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st

from skein_proxy.status.account import account
from skein_proxy.trim import markers
from skein_proxy.trim.history.splitting import split
from skein_proxy.trim.plan import Checkpoint, Squeeze, plan
from skein_proxy.trim.policy import Policy
from skein_proxy.trim.report import Fate, Reason
from skein_proxy.trim.size import UNLIMITED, Size
from tests.support import conversations as make
from tests.support.conversations import assistant, code, opening, request, step, user
from tests.support.doubles import guard_tokens
from tests.support.trimming import APIS, in_chat_form, read, send

texts = st.builds(
    lambda density, size, seed: density(size, seed)[:6000],
    st.sampled_from([*make.DENSITIES.values(), lambda size, seed: code(size // 8 + 1, seed)]),
    st.sampled_from([2, 10, 60, 200, 1200]),
    st.integers(0, 9),
) | st.text(min_size=1, max_size=30)


def signed(text, author):
    """Every line says whose it is, so that it can be traced wherever it goes."""
    return "\n".join(f"{line} {author}" for line in text.split("\n"))


@st.composite
def histories(draw):
    """Conversations that the strict template accepts."""

    def asked(number):
        text = f"Order {number}. " + draw(texts | st.just("Which server reads the build file?"))
        # Images whose words begin alike are a tool's, if they follow its result.
        with_image = [{"type": "text", "text": text}, make.image(400)] if number < 3 else text
        return user(draw(st.sampled_from([text, text, text, with_image])))

    messages = [*opening()[: draw(st.integers(0, 1))], asked(0)]
    for number in range(1, draw(st.integers(6, 20))):
        kind = draw(st.sampled_from(["tools", "tools", "tools", "chat", "announced tools"]))
        if kind != "tools":
            messages.append(assistant(draw(texts)))
        if kind != "chat":
            extra = draw(st.fixed_dictionaries({}, optional={"reasoning_content": texts}))
            results = [signed(text, "~") for text in draw(st.lists(texts, min_size=1, max_size=3))]
            given = draw(st.sampled_from(["a.py", f"{number}.py", code(6, number), code(60)]))
            messages += step(number, *results, arguments={"text": given}, **extra)
        if kind != "tools":
            messages.append(asked(number))
    return messages


limits = st.tuples(st.integers(800, 5000), st.just(UNLIMITED) | st.integers(3000, 12000))


def every_trim(test):
    # Shrinking a failure takes minutes, and these histories are short enough to read.
    quick = settings(max_examples=100, phases=[Phase.generate])
    return quick(given(histories(), limits, st.sampled_from(list(APIS)))(test))


def original(messages, api):
    document, _ = read(api, request(api, messages))
    return in_chat_form(document, document.messages)


@every_trim
def test_a_trim_fits_both_meters(messages, limit, api):
    sent = send(messages, *limit, api=api)
    assert sent.trim.size.within(Size(*limit))
    assert guard_tokens(sent.body) * 3 <= limit[1]
    # An excerpt's tokens are a guess. The fitter counts the result, and plans again if need be.
    assert sent.size.tokens <= limit[0] * 1.03


@every_trim
def test_a_conversation_is_edited_only_if_it_is_over(messages, limit, api):
    document, costs = read(api, request(api, messages))
    size, trim = costs.of_conversation(document.conversation), send(messages, *limit, api=api).trim
    assert (trim.whole, trim.changes) == (size, not size.within(Size(*limit)))


@every_trim
def test_calls_pair_up_and_roles_alternate(messages, limit, api):
    after, waiting = send(messages, *limit, api=api).messages, []
    for message in after:
        if message["role"] == "tool":
            assert message["tool_call_id"] == waiting.pop(0)
            continue
        if api == "messages" and message["role"] == "user" and waiting:
            continue  # it shares a message with the results, which the server puts after it
        assert not waiting
        waiting = [call["id"] for call in message.get("tool_calls", [])]
    assert not waiting

    def alternates(chat):
        turns = [m["role"] for m in chat if m["role"] != "tool" and not m.get("tool_calls")]
        turns = [role for role in turns if role != "system"]
        return turns == (["user", "assistant"] * len(turns))[: len(turns)]

    before = original(messages, api)
    assert alternates(after) or not alternates(before)
    assert [m for m in after if m["role"] == "system"] == [
        m for m in before if m["role"] == "system"
    ]


@every_trim
def test_the_models_voice_is_never_forged(messages, limit, api):
    before, sent = original(messages, api), send(messages, *limit, api=api)
    replies = [m for m in before if m["role"] == "assistant"]
    for message in (m for m in sent.messages if m["role"] == "assistant"):
        lines = message["content"].split("\n")
        assert any(all(line in reply["content"] for line in lines) for reply in replies)
        thought = message.get("reasoning_content", "")
        assert thought in ["", *(reply.get("reasoning_content") for reply in replies)]
    calls = [call for reply in replies for call in reply.get("tool_calls", [])]
    newest = replies[-1].get("tool_calls", []) if replies else []
    for call in sent.calls:
        assert json.loads(call["function"]["arguments"]).keys()
        assert call in calls or call["id"] in [each["id"] for each in newest]


@every_trim
def test_results_gain_no_authority(messages, limit, api):
    said = "\n".join(m["content"] for m in original(messages, api) if m["role"] != "tool")
    sent = send(messages, *limit, api=api)
    assert " ~" in said or " ~" not in sent.said_by("system", "user", "assistant")


@every_trim
def test_each_gap_is_marked_and_falls_between_lines(messages, limit, api):
    before, sent = original(messages, api), send(messages, *limit, api=api)
    whole = {m["content"] for m in before}
    lines = {line for text in whole for line in text.split("\n")}
    for message in sent.messages:
        text = message["content"]
        if message["role"] in ("tool", "user") and text not in whole:
            is_all_there = any(each.split() == text.split() for each in whole)
            assert is_all_there or any(marker in text for marker in markers.ALL)
            for line in re.findall(r"^ *(\w*_\d+_\d+ = .*)", text, re.MULTILINE):
                assert "window)" in line or any(each.endswith(line) for each in lines)


@every_trim
def test_the_frame_stays_and_no_order_seems_to_stand_when_a_later_one_is_missing(
    messages, limit, api
):
    sent = send(messages, *limit, api=api)
    orders = [int(n) for n in re.findall(r'"Order (\d+)\. ', json.dumps(messages))]
    users = [index for index, m in enumerate(original(messages, api)) if m["role"] == "user"]
    assert len(users) == len(orders)
    shown = {}
    for message in (m for m in sent.messages if m["role"] == "user"):
        own = message["content"].rpartition(markers.RECALLED_END)[2]
        if order := re.search(r"^Order (\d+)\.", own, re.MULTILINE):
            shown[int(order[1])] = own
    shortened = Reason.TOO_LARGE in sent.trim.kept.values()
    assert shortened or {orders[0], orders[-1]} <= shown.keys()
    assert sent.trim.length - 1 in sent.trim.kept
    for order, following in pairwise(orders):
        if order in shown and following not in shown and not shortened:
            # A long order may be in view without its first sentence, and then says so itself.
            assert markers.TURNS_MISSING in shown[order] or markers.PASTE_MISSING in sent.text


@every_trim
def test_no_trim_leaves_a_nearly_empty_prompt(messages, limit, api):
    sent = send(messages, *limit, api=api)
    fates = [reason.fate for reason in sent.trim.kept.values()]
    has_reasoning = any("reasoning_content" in message for message in messages)
    has_blob = any(len(word) > 200 for word in json.dumps(messages).split())
    if Fate.SHORTENED in fates and not (has_reasoning or has_blob):
        assert sent.size.share_of(Size(*limit)) > 0.3


@pytest.mark.parametrize("eras", [False, True])
@settings(max_examples=20, phases=[Phase.generate])
@given(histories(), limits, st.sampled_from(list(APIS)), st.sets(st.integers(2, 40), max_size=3))
def test_a_checkpoint_changes_nothing(monkeypatch, eras, messages, limit, api, squeezed):
    if eras:
        monkeypatch.setattr("skein_proxy.trim.replay.POLICY", Policy(era=0, era_rooms=1))
    checkpoint, squeezes = Checkpoint(), []
    for length in range(1, len(messages) + 1):
        if messages[length - 1]["role"] == "system":
            continue
        document, costs = read(api, request(api, messages[:length]))
        if length in squeezed:  # as after a cut reply, it is for a request that was planned before
            plan(document.conversation, costs, Size(*limit), squeezes, checkpoint)
            squeezes.append(Squeeze(len(document.messages), Size(limit[0] // 2, UNLIMITED)))
        bodies = [
            document.edited(plan(document.conversation, costs, Size(*limit), squeezes, each))
            for each in (checkpoint, None)
        ]
        assert bodies[0] == bodies[1]


@settings(max_examples=60, phases=[Phase.generate])
@given(histories(), limits)
def test_a_cut_stays_until_the_prompt_is_full_again(messages, limit):
    ends = [n for n in range(1, len(messages)) if messages[n]["role"] == "assistant"]
    ends = [n for n in ends if messages[n - 1]["role"] in ("user", "tool")]
    prompts = [send(messages[:end], *limit) for end in ends]
    for before, after in pairwise(prompts):
        grown = before.trim.size + (after.trim.whole - before.trim.whole)
        reasons = {*before.trim.kept.values(), *after.trim.kept.values()}
        oversized = {Reason.TOO_LARGE, Reason.SOME_CALLS}  # such a cut holds for one turn
        passing = reasons & {*oversized, Reason.RECALL, Reason.REPEAT, Reason.OLD_REASONING}
        if grown.within(Size(*limit) * 0.9) and not passing:
            assert after.messages[: len(before.messages)] == before.messages


@given(histories(), st.sampled_from(list(APIS)))
def test_appending_a_message_moves_no_step(messages, api):
    read_messages = read(api, request(api, messages))[0].conversation.messages
    starts = [each.start for each in split(read_messages)]
    for length in range(1, len(read_messages)):
        assert [each.start for each in split(read_messages[:length])] == [
            start for start in starts if start < length
        ]


@every_trim
def test_the_account_adds_up_and_holds_no_text(messages, limit, api):
    document, costs = read(api, request(api, messages))
    trim = plan(document.conversation, costs, Size(*limit))
    told, outside = (
        account(document.conversation, costs, trim),
        costs.of_preamble(document.conversation),
    )
    assert (
        sum(getattr(told.totals, name) for name in told.totals.__struct_fields__)
        == trim.size.tokens
    )
    assert sum(line.before for line in told.messages) + outside.tokens == trim.whole.tokens
    assert sum(line.after for line in told.messages) + outside.tokens == trim.size.tokens
    assert all(
        trim.count(fate) == [line.fate for line in told.messages].count(fate) for fate in Fate
    )
    assert {line.reason for line in told.messages} <= {reason.sentence for reason in Reason}
