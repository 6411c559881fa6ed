"""What goes last, one case at a time, on a window of 4,096 unless a test says otherwise."""

import json
import random
import re
from bisect import bisect
from itertools import accumulate, pairwise, takewhile

import pytest

from skein_proxy.trim import markers
from skein_proxy.trim.plan import Checkpoint, Squeeze, plan
from skein_proxy.trim.report import Fate, Obstacle
from skein_proxy.trim.size import UNLIMITED, Size, Template
from tests.support.conversations import (
    assistant,
    code,
    image,
    opening,
    plain_chat,
    prose,
    step,
    steps,
    tool_loop,
    user,
)
from tests.support.trimming import APIS, CEILING, read, send, size_of, tokens

on_every_api = pytest.mark.parametrize("api", APIS)


def system(text):
    return {"role": "system", "content": text}


def code_of(share, seed, ceiling=CEILING):
    """A file that takes that share of the ceiling."""
    lines = code(2000, seed).splitlines(keepends=True)
    count = bisect(list(accumulate(map(tokens, lines))), share * ceiling)
    return "".join(lines[:count]).rstrip()


def findings(numbers):
    """Steps that fill the journal with words of more worth than a reply's."""
    return [m for n in numbers for m in steps([n], content=f"In `module_{n}`, {prose(12, n)}.")]


# The user's words


@on_every_api
def test_an_order_and_its_withdrawal_both_stay(api):
    said = ["Drop the old tables.", "Stop, they are live.", "Add an index instead."]
    messages = [user(said[0]), assistant("Dropping."), user(said[1]), assistant("Stopped.")]
    sent = send([*messages, user(said[2]), *steps(range(30))], api=api)
    assert sent.said_by("user").split("\n") == said


@on_every_api
def test_a_finished_task_still_looks_finished(api):
    done = prose(300) + "\nThe parser is ported."
    messages = [user("Port the parser."), *steps(range(5)), assistant(done), user("Fix the pager.")]
    messages += [*steps(range(5, 9)), assistant("Shall I go on?"), user("continue")]
    sent = send([*messages, *steps(range(10, 40))], api=api)
    wanted = ["Port the parser.", "is ported.", "Fix the pager.", "Shall I go on?", "continue"]
    places = [sent.text.index(text) for text in wanted]
    assert places == sorted(places)
    assert len(sent.calls) < 15


@on_every_api
def test_a_rule_given_in_mid_run_stays(api):
    messages = [*tool_loop(3), assistant("Done."), user("Never push."), *steps(range(3, 9))]
    messages += [assistant("Done."), user("Now the tests."), *steps(range(10, 50))]
    assert "Never push." in send(messages, api=api).said_by("user")


@on_every_api
@pytest.mark.parametrize("written", [1, 80], ids=["small call", "large call"])
def test_words_that_interrupt_a_call_stay(api, written):
    refused = step(99, "The user refused.", tool="write", arguments={"text": code(written)})
    messages = [*tool_loop(3), *refused, user("Leave that file alone."), *steps(range(3, 9))]
    sent = send([*messages, assistant("Done."), user("Go on."), *steps(range(10, 50))], api=api)
    assert "Leave that file alone." in sent.said_by("user")
    results = [m["tool_call_id"] for m in sent.messages if m["role"] == "tool"]
    assert results == [call["id"] for call in sent.calls]
    assert ("call_99_0" in results) == (written == 1)


def rules(count, reply):
    turns = ((assistant(reply), user(f"Rule {n}: {prose(20, n)}")) for n in range(count))
    return opening() + [message for turn in turns for message in turn]


def test_words_past_a_third_go_oldest_first_and_the_turn_before_the_gap_says_so():
    counts = []
    for count in range(50, 58):
        sent = send(rules(count, prose(400)))
        # Rule 0 answers the first reply, which may be the agent's summary.
        kept = [n for n in range(1, count) if f"Rule {n}:" in sent.said_by("user")]
        assert kept == list(range(kept[0], count))
        before_the_gap = sent.said_by("user").partition(f"Rule {kept[0]}:")[0]
        assert markers.TURNS_MISSING in before_the_gap
        counts.append(len(kept))
    assert 13 <= min(counts) <= 17  # each takes a 45th of the room, with the end of its reply


def test_words_hold_an_eighth_against_a_result_that_would_fit_without_them():
    sent = send(rules(60, "Noted.") + step(1, code_of(0.93, 1)))
    assert sent.said_by("user").count("Rule ") >= 9
    assert markers.FILE_MISSING in sent.messages[-1]["content"]


def test_an_old_long_request_keeps_its_start_and_end():
    long = [f"Start {n}.\n{prose(400, n)}\nEnd {n}." for n in range(4)]
    turns = [
        [assistant("Done."), user(text), *steps([n, n + 9], 300)] for n, text in enumerate(long)
    ]
    said = send([*opening(), *(m for turn in turns for m in turn)]).said_by("user")
    assert all(f"Start {n}." in said and f"End {n}." in said for n in range(4))


def test_an_agents_remark_after_a_result_does_not_unpin_the_request():
    asked = user("Now the second task. " + prose(300))
    messages = [*plain_chat(3, 50), assistant("Done."), asked, *steps(range(5)), user("Reminder.")]
    assert asked in send([*messages, *steps(range(5, 90), 300)]).messages


@on_every_api
def test_of_notes_that_differ_only_in_numbers_the_newest_is_enough(api):
    noted = [[*steps([n]), system(f"{90_000 - n * 731} tokens are left. " * 9)] for n in range(70)]
    messages = [*tool_loop(1), system("Be brief."), *(m for each in noted for m in each)]
    sent = send(messages, api=api)
    assert "Be brief." in sent.said_by("system")
    assert sent.messages[-1] == messages[-1]
    assert sum(m["role"] == "system" for m in sent.messages) < 10


@on_every_api
def test_many_user_messages_before_any_reply(api):
    messages = [user(f"Part {n}. {prose(60, n)}") for n in range(150)]
    sent = send(messages, api=api)
    assert (sent.messages[0], sent.messages[-1]) == (messages[0], messages[-1])
    assert CEILING * 0.4 < sent.size.tokens <= CEILING


# Long texts


@on_every_api
def test_a_small_excess_takes_a_small_part_of_a_pasted_document(api):
    document = code_of(1, 1, 7168)
    messages = [user("hi"), assistant("Hello."), user(document), assistant("Got it."), user("Why?")]
    sent = send(messages, size_of(messages, api) - 38, api=api)
    assert 0.8 < sent.share_of(document) < 0.9
    assert sent.said_by("user").count(markers.PASTE_MISSING) == 1


def test_aiders_file_outranks_its_made_up_example():
    file = code_of(1.03, 1, 14336)
    example = [user("Change the greeting."), assistant(code(40, 7)), user("A new code base.")]
    repo_map = [assistant("Ok."), user(code_of(0.1, 2, 14336)), assistant("Ok.")]
    messages = [
        system(prose(300)),
        *example,
        *repo_map,
        user(file),
        assistant("Ok."),
        user("Fix it."),
    ]
    sent = send(messages, 14336)
    assert sent.share_of(file) > 0.75
    assert markers.PASTE_MISSING in sent.messages[-3]["content"]


@on_every_api
@pytest.mark.parametrize("before", [0, 7, 8, 9, 30])
def test_two_files_come_into_view_together(api, before):
    files = {"a.py": code_of(0.32, 1), "b.py": code_of(0.32, 2)}
    messages = tool_loop(before, 150)
    for number, (path, text) in enumerate(files.items()):
        messages += step(100 + number, text, arguments={"path": path})
    for count in (0, 3, 20):  # and they stay through small steps
        sent = send(messages + steps(range(200, 200 + count), 60), api=api)
        assert all(text in sent.text for text in files.values())


def test_a_long_text_gives_way_once_and_the_next_turns_keep_the_cache():
    messages = [*tool_loop(0), *step(1, code_of(0.55, 1)), *step(2, code_of(0.55, 2))]
    first, later = send(messages), send(messages + steps([3, 4], 20))
    assert first.share_of(code_of(0.55, 2)) == 1
    assert 0.3 < first.share_of(code_of(0.55, 1)) < 0.6
    assert later.messages[: len(first.messages)] == first.messages


@on_every_api
def test_what_a_giant_result_pushed_out_returns(api):
    before = send(tool_loop(8, 150), api=api).messages
    messages = tool_loop(8, 150) + step(70, code(2000))
    assert send(messages, api=api).share_of(code(2000)) * 2000 > 100
    assert send(messages + steps([80], 20), api=api).messages[: len(before)] == before


@on_every_api
def test_what_a_giant_write_pushed_out_returns(api):
    source = "\n".join(f"def part_{n}(server):\n    return {n}" for n in range(3000))
    files = [code(30, n) for n in range(7)]
    messages = opening() + [m for n, text in enumerate(files) for m in step(n, text)]
    messages += step(70, "ok", tool="write", arguments={"path": "big.py", "content": source})
    sent = send(messages + steps([80], 20), 7168, api=api)
    assert all(text in sent.text for text in files)


def test_a_giant_task_is_shortened_once_so_that_steps_can_follow():
    prompts = [send([user(prose(9000)), *steps(range(turn), 30)]) for turn in range(1, 30)]
    assert all(sent.messages[0] == prompts[0].messages[0] for sent in prompts)
    assert len(prompts[3].calls) == 4


def test_a_large_task_stays_whole_while_anything_else_can_go():
    messages = [user(code_of(0.7, 1)), *step(0, code_of(0.25, 2)), *steps(range(1, 9), 40)]
    assert send(messages).messages[0] == messages[0]


def test_the_largest_text_of_the_newest_step_is_the_one_shortened():
    sent = send(tool_loop(0) + step(1, prose(50), prose(5000), prose(60)))
    assert [n for n, reason in sent.trim.kept.items() if reason.fate is not Fate.KEPT] == [4]


def test_the_newest_call_stays_whole_if_its_result_can_make_room():
    messages = tool_loop(2) + step(9, code_of(0.3, 2), arguments={"text": code_of(0.7, 1)})
    assert send(messages).calls[-1] == messages[-2]["tool_calls"][0]


# What steers the work


@on_every_api
def test_an_answer_a_skill_and_the_to_do_list_stay_but_not_other_tools_calls(api):
    todo = {"todos": [f"Step {n}: {prose(8, n)}" for n in range(5)]}
    skill = "How we release:\n" + prose(120, 5)
    messages = tool_loop(2) + step(90, "Use Postgres.", tool="ask", arguments={"q": "Which one?"})
    messages += step(91, skill, tool="skill") + step(92, "ok", tool="todo", arguments=todo)
    messages += [m for n in range(93, 99) for m in step(n, prose(60, n), tool=f"mcp_{n}")]
    sent = send(messages + steps(range(2, 32)), api=api)
    assert all(text in sent.said_by("tool") for text in ["Use Postgres.", skill, *todo["todos"]])
    assert sum(call["function"]["name"].startswith("mcp") for call in sent.calls) <= 1


@on_every_api
@pytest.mark.parametrize("tested", [False, True], ids=["quiet", "with long output"])
def test_a_spec_that_the_task_names_outlasts_the_bodies_of_writes(api, tested):
    spec = prose(450, 77)
    messages = [
        user("Build what docs/SPEC.md says."),
        *step(0, spec, arguments={"path": "SPEC.md"}),
    ]
    for n in range(1, 10):
        written = {"path": f"m{n}.py", "text": code(70, n)}
        messages += step(n, "ok", tool="write", arguments=written)
        messages += steps([20 + n] * tested)
    sent = send(messages, 4096, api=api)
    assert spec in sent.said_by("tool")
    assert sum("check_" in call["function"]["arguments"] for call in sent.calls) <= 2
    assert all(f"m{n}.py" in sent.body.decode() for n in range(1, 10))


SPEC = [prose(120, 77), prose(120, 78)]


@on_every_api
@pytest.mark.parametrize(
    "start",
    [
        [
            user("Build what spec.md says."),
            *step(0, SPEC[0], arguments={"path": "docs/SPEC.md", "limit": 10}),
            *step(1, SPEC[1], arguments={"path": "docs/SPEC.md", "offset": 10}),
        ],
        [
            user("Plan the port."),
            *step(0, "ok", tool="write", arguments={"path": "PLAN.md", "text": "\n".join(SPEC)}),
            assistant("I wrote a plan."),
            user("Good, follow PLAN.md."),
        ],
    ],
    ids=["read in two parts", "written by the model"],
)
def test_all_of_a_named_document_stays(api, start):
    body = send(start + findings(range(2, 60)), 7168, api=api).body.decode()
    assert all(line in body for part in SPEC for line in part.splitlines())


def test_the_agents_summary_stays_while_it_is_small():
    messages = [
        *opening(),
        assistant("Summary. " + prose(200)),
        user("Go on."),
        *plain_chat(40, 60)[2:],
    ]
    assert send(messages).messages[2] == messages[2]
    assert messages[2] not in send(messages, 700).messages


@on_every_api
def test_a_plan_that_the_user_agrees_to_outranks_the_rest_of_the_journal(api):
    plan = prose(200, 99) + "\nShall I start?"
    messages = [*opening(), assistant("Which build?"), user("The nightly."), *steps(range(3))]
    messages += [assistant(plan), user("Yes, do that."), *findings(range(3, 33))]
    assert plan in send(messages, api=api).said_by("assistant")
    for number in range(40, 55):  # until other tasks have followed
        edit = step(number, "ok", tool="edit", arguments={"path": "a.py", "new": f"x = {number}"})
        messages += [*edit, assistant("Done."), user("Next.")]
    assert plan not in send(messages + findings(range(60, 99)), api=api).said_by("assistant")


# The record and its excerpts


@on_every_api
def test_each_folded_step_has_a_line_that_says_how_it_ended(api):
    output = f"Exit code 2\n{prose(100)}\nerror: no rule for 'all'"
    failed = step(50, output, tool="bash", arguments={"command": "make"})
    messages = tool_loop(5) + failed + step(51, "ok", tool="bash") + steps(range(5, 25))
    sent = send(messages, api=api)
    assert all(f"src/file_{n}.py" in sent.body.decode() for n in range(25))
    assert len(sent.calls) < 12
    assert "bash make: FAILED, exit code 2, error: no rule for 'all'" in sent.said_by("tool")
    assert re.search(r"^read src/file_\d+\.py$", sent.said_by("tool"), re.MULTILINE)


@on_every_api
def test_the_lines_that_the_model_has_in_hand_outlast_the_others(api):
    file = code(40, 1).splitlines()
    file[20] = "def release_handle(self, force: bool = False) -> None:"
    messages = tool_loop(0) + step(0, "\n".join(file), arguments={"path": "pager.py"})
    for n in range(1, 25):
        messages += step(n, code(30, n + 1), content="Who calls release_handle?" * (n % 4 == 0))
    sent = send(messages, api=api)
    assert f"  {file[20]}" in sent.said_by("tool").splitlines()
    assert sent.share_of("\n".join(file)) < 0.5


def read_among_others(path, text, then):
    """The file is the third of twelve. Then come four steps like `then`, and ten builds."""
    messages, make = opening(), {"tool": "bash", "arguments": {"command": "make"}}
    for n in range(12):
        messages += step(n, text, arguments={"path": path}) if n == 2 else step(n, code(30, n))
    for n in range(12, 16):
        messages += step(n, "ok", **(make | then))
    return send(messages + steps(range(16, 26), 250, **make))


@pytest.mark.parametrize("path", ["src/retry_policy.py", "src/RetryPolicy.ts", "retry-policy.go"])
def test_a_file_that_is_spoken_of_in_plain_words_outlasts_the_others(path):
    text = code(30, 2)
    spoken_of = read_among_others(path, text, {"content": "The retry policy must change."})
    assert spoken_of.share_of(text) > 0.6
    assert read_among_others(path, text, {"content": "The pager must change."}).share_of(text) < 0.2


@pytest.mark.parametrize("path", ["db.go", "pager.py"])
def test_a_file_that_is_being_patched_outlasts_the_others(path):
    text, patch = code(30, 2), {"patch": f"--- a/{path}\n+++ b/{path}\n-x = 1\n+x = 2"}
    assert read_among_others(path, text, {"tool": "patch", "arguments": patch}).share_of(text) > 0.6


def test_the_part_of_a_file_that_is_about_the_topic_outlasts_the_rest():
    near = [f"backoff_{n} = jitter_{n}(attempts, deadline)" for n in range(16)]
    far = [f"colour_{n} = palette_{n}(brightness, theme)" for n in range(16)]
    said = {"content": "The backoff needs jitter, and the attempts a deadline."}
    for lines in (near + far, far + near):
        sent = read_among_others("util.py", "\n".join(lines), said)
        assert sent.share_of("\n".join(near)) > 0.9 > 0.6 > sent.share_of("\n".join(far))


def test_with_nothing_to_excerpt_the_recent_turns_stay_whole():
    messages = opening()
    for number in range(9):
        messages += [assistant("Noted."), user(code(24, number))]
    sent = send(messages)
    assert sent.trim.changes
    assert sent.messages[-5:] == messages[-5:]


def test_an_agent_without_tool_calls_gets_its_record_in_a_user_message():
    messages = opening()
    for n in range(30):
        messages.append(assistant(f"{prose(6, n)}\n```bash\ncat file_{n}.py\n```"))
        messages.append(user(f"<returncode>0</returncode>\n<output>\n{code(16, n)}\n</output>"))
    messages[21] = user("Never push.")
    sent = send(messages)
    assert [m["role"] for m in sent.messages[1:-1]] == ["user", "assistant"] * (
        len(sent.messages) // 2 - 1
    )
    assert all(f"cat file_{n}.py" in sent.text for n in range(30))
    assert user("Never push.") in sent.messages
    assert len(sent.messages) < 30


# Reasoning and media


@on_every_api
def test_removed_reasoning_is_empty(api):
    sent = send(opening() + steps(range(16), 40, reasoning_content=prose(200)), api=api)
    thoughts = [m.get("reasoning_content", "") for m in sent.messages if m["role"] == "assistant"]
    assert (thoughts[0], thoughts[-1], set(thoughts)) == ("", prose(200), {"", prose(200)})


def test_reasoning_that_the_template_hides_costs_nothing():
    def history(thought):
        reply = assistant(f"<think>{thought}</think>\n\nDone." if thought else "Done.")
        loops = [[*steps([n], reasoning_content=thought), reply, user("More.")] for n in range(12)]
        return opening() + [message for loop in loops for message in loop]

    hiding = Template(shows_old_reasoning=False, shows_old_think=False)
    assert size_of(history("")) < 4500 < size_of(history(prose(300)))
    assert not send(history(prose(300)), 4500, template=hiding).trim.changes
    sent = send(history(prose(100)), 3000, template=hiding)
    assert sent.size.tokens == pytest.approx(sent.trim.size.tokens, rel=0.08)


def test_a_newer_image_displaces_the_tasks_image_before_any_turn_is_dropped():
    messages = [
        user([image(3000)]),
        *plain_chat(3, 5)[2:],
        assistant("And?"),
        user([image(3000, 1)]),
    ]
    trim = send(messages, 5000, 5000).trim
    assert (list(trim.edits), trim.count(Fate.MASKED), trim.count(Fate.DROPPED)) == ([0], 1, 0)


# Odd shapes


def test_a_tool_loop_between_a_reply_and_its_answer_can_be_folded():
    messages = [*opening(), assistant("I will look."), *steps(range(100)), user("Check the docs.")]
    after = send(messages).messages
    assert (after[2], after[-1]) == (messages[2], messages[-1])
    assert len(after) < 30


def test_a_prefill_does_not_make_the_step_before_it_old():
    messages = tool_loop(9) + step(50, *(code_of(0.2, n) for n in range(4)))
    sent = send([*messages, assistant("The cause is")])
    assert sent.messages[-5:] == [*messages[-4:], assistant("The cause is")]


def test_a_result_that_comes_late_stays_with_its_call():
    messages = opening()
    for n in range(0, 60, 2):
        call, first, late = step(n, prose(100, n), prose(100, -n))
        messages += [call, first, *steps([n + 1], 50), late]
    sent = send(messages)
    results = [m["tool_call_id"] for m in sent.messages if m["role"] == "tool"]
    assert sorted(results) == sorted(call["id"] for call in sent.calls)


def test_unknown_roles_fields_and_parts_survive():
    odd = {"type": "hologram", "beam": [1, 2]}
    giant = {**user([odd, {"type": "text", "text": prose(5000), "note": 1}]), "name": "me"}
    output = {"role": "ipython", "content": "42"}
    first, second = json.loads(send([giant, output], 800).body)["messages"]
    assert (first["name"], first["content"][0], first["content"][1]["note"]) == ("me", odd, 1)
    assert second == output


@pytest.mark.parametrize(
    ("messages", "obstacle"),
    [
        ([system(prose(2000)), user("hi")], Obstacle.FIXED),
        ([user([image(9000)])], Obstacle.IMAGE),
        (opening() + step(1, *["ok"] * 200)[:-1], Obstacle.PINNED),
    ],
)
def test_what_cannot_fit_is_named(messages, obstacle):
    assert send(messages, 1000, 5000).obstacle is obstacle


# The cache


def test_cuts_are_seldom_and_most_only_add_to_the_journal():
    prompts = [send(tool_loop(turn, 100), 8000).messages for turn in range(40, 200, 2)]
    cuts = [(old, new) for old, new in pairwise(prompts) if old != new[: len(old)]]
    assert 4 <= len(cuts) <= 12
    journals = [
        (old[3]["content"].partition(markers.EXCERPTS)[0], new[3]["content"]) for old, new in cuts
    ]
    assert sum(new.startswith(old) for old, new in journals) >= len(cuts) * 0.75


@on_every_api
@pytest.mark.parametrize("padding", range(0, 80, 7))
def test_a_stamp_in_the_system_prompt_moves_no_cut(api, padding):
    def after_the_stamp(stamp):
        stamped = system(f"version=2.1.358; cch={stamp};\n{prose(200 + padding)}")
        return send([stamped, *tool_loop(40)[1:]], 7168, api=api).messages[1:]

    first, *others = map(after_the_stamp, ["00000", "fffff", "a1b2c", "9e0ea"])
    assert others == [first] * 3


def test_a_chat_of_pasted_code_is_read_again_no_more_than_a_tool_loop():
    chance, checkpoint = random.Random(0), Checkpoint()
    messages, before, read_again, new = opening(), [], 0, 0
    for number in range(150):
        paste = code(80, number)[: chance.randint(200, 3000)]
        messages += [assistant(f"Noted, part {number}."), user(paste)]
        sent = send(messages, 7168, checkpoint=checkpoint)
        if sent.trim.changes:
            same = [
                old
                for old, _ in takewhile(
                    lambda pair: pair[0] == pair[1], zip(before, sent.messages, strict=False)
                )
            ]
            read_again += sent.size.tokens - size_of(same)
            new += size_of(messages) - size_of(messages[:-2])
        before = sent.messages
    assert read_again / new < 2


# Room for the reply


@on_every_api
def test_a_squeeze_cuts_a_prompt_that_fits_and_that_cut_stays(api):
    messages = tool_loop(12, 150)
    length = send(messages, api=api).trim.length
    squeezes = [Squeeze(length, Size(2048, UNLIMITED))]
    assert not send(messages, api=api).trim.changes
    squeezed = send(messages, api=api, squeezes=squeezes)
    assert 1000 < squeezed.size.tokens <= 2048
    later = send(messages + steps([20, 21], 150), api=api, squeezes=squeezes)
    assert later.messages[: len(squeezed.messages)] == squeezed.messages


def test_a_checkpoint_is_not_used_once_an_earlier_squeeze_comes_or_goes():
    messages, checkpoint = tool_loop(12, 150), Checkpoint()
    for squeezes in ([], [Squeeze(14, Size(1000, UNLIMITED))], []):
        resumed = send(messages, 3400, squeezes=squeezes, checkpoint=checkpoint)
        assert resumed.messages == send(messages, 3400, squeezes=squeezes).messages


def test_a_squeeze_takes_only_old_material():
    files = step(70, code_of(0.2, 1)) + step(71, code_of(0.2, 2))
    messages = [*tool_loop(2, 100), *rules(30, "Ok.")[2:], *files, *steps([72], 10)]
    document, costs = read("chat", {"messages": messages})
    squeezes = [Squeeze(len(messages), Size(500, UNLIMITED))]
    trim = plan(document.conversation, costs, Size(4096, UNLIMITED), squeezes)
    _, task, reply, *rest = document.edited(trim)
    assert (task, reply, rest[1:]) == (messages[1], messages[6], messages[8:])
    assert rest[0]["content"] == f"{markers.STEPS_MISSING}\n{messages[7]['content']}"
