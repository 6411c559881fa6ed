"""The trimmer's rules on less usual shapes of conversation."""

import pytest

from skein_proxy.trim import markers
from skein_proxy.trim.report import CannotFit
from tests.support.conversations import (
    assistant,
    code,
    opening,
    plain_chat,
    prose,
    step,
    steps,
    user,
)
from tests.support.trimming import APIS, send, size_of, tokens

pytestmark = pytest.mark.parametrize("api", APIS)
SYSTEM = opening()[0]


def reads(numbers):
    return [message for number in numbers for message in step(number, code(30, number))]


def part(text):
    return {"type": "text", "text": text}


@pytest.mark.parametrize("limit", [3584, 7168, 28672])
def test_work_that_two_large_files_push_out_leaves_a_marker(api, limit):
    lines = int(limit * 0.45 / (tokens(code(300, 1)) / 300))
    messages = (
        opening() + steps(range(12), 150) + step(50, code(lines, 1)) + step(51, code(lines, 2))
    )
    sent = send(messages, limit, api=api)
    assert len(sent.calls) < 14
    assert any(marker.strip() in sent.text for marker in markers.ALL)


@pytest.mark.parametrize("limit", [7168, 28672])
def test_a_file_that_is_read_again_pushes_out_no_other(api, limit):
    lines = int(limit * 0.29 / (tokens(code(300, 1)) / 300))
    files = [code(lines, number) for number in range(3)]
    reads = [step(at, text) for at, text in enumerate([*files, files[0]])]
    sent = send([*opening(), *(message for read in reads for message in read)], limit, api=api)
    assert [sent.text.count(text) for text in files] == [1, 1, 1]


@pytest.mark.parametrize(("limit", "pastes"), [(3584, 6), (7168, 14), (14336, 26)])
def test_old_pastes_do_not_push_out_a_short_rule(api, limit, pastes):
    messages = [*opening(), assistant("OK."), user("Never push to main.")]
    for number in range(pastes):
        messages += [assistant("Noted."), user(code(50, number))]
    messages += [assistant("Noted."), user("Go on."), *steps(range(40))]
    assert "Never push to main." in send(messages, limit, api=api).text


def test_a_withdrawal_that_starts_like_output_stays(api):
    messages = [SYSTEM, user("Drop the old tables."), assistant("Run:\n```sql\nDROP TABLE a;\n```")]
    messages.append(user("Output: permission denied. Stop, do not drop the tables, they are live."))
    for number in range(8):
        messages += [assistant(prose(400, number)), user(f"And point {number}?")]
    assert "they are live" in send(messages, api=api).text


def test_feedback_inside_a_cline_result_stays(api):
    def read(n):
        action = assistant(f"<read_file>\n<path>f{n}.py</path>\n</read_file>")
        return [action, user(f"[read_file for 'f{n}.py'] Result:\n{code(25, n)}")]

    messages = [SYSTEM, user("<task>Drop the old tables.</task>"), *read(0)]
    messages.append(assistant("<attempt_completion>\n<result>Done</result>\n</attempt_completion>"))
    feedback = "The user has provided feedback on the results. Consider their input to continue."
    feedback += "\n<feedback>\nNow port the parser, and never push.\n</feedback>"
    messages.append(user(f"[attempt_completion] Result:\n{feedback}"))
    messages += [message for n in range(1, 30) for message in read(n)]
    assert "never push" in send(messages, api=api).text


@pytest.mark.parametrize("question", ["What was the error in the fetch log?", "secret port?"])
def test_a_line_of_one_of_six_like_logs_is_in_view_when_it_is_asked_for(api, question):
    messages = [SYSTEM, user("I will paste some logs."), assistant("OK.")]
    for number, name in enumerate(["fetch", "build", "test", "lint", "pack", "deploy"]):
        lines = [f"02:{n:02} {name}: INFO step {n} finished in {n * 37} ms" for n in range(62)]
        lines[25] = f"02:25 {name}: ERROR the secret port is {54711 + number}"
        messages += [user(f"The {name} log:\n" + "\n".join(lines)), assistant("Noted.")]
    assert "54711" in send([*messages, user(question)], 7168, api=api).text


def chat_with(fact):
    messages = plain_chat(60, 60)
    messages[10] = assistant(f"{prose(60)}\n{fact}\n{prose(60)}")
    return [*messages, assistant("OK.")]


def test_chinese_is_recalled_at_an_odd_offset(api):
    fact = "我们的数据库端口是6543。"
    assert fact in send([*chat_with(fact), user("数据库端口是多少")], api=api).text


def test_a_reminder_after_the_question_does_not_stop_recall(api):
    fact = "The staging database listens on port 6543."
    reminder = part(f"<environment_details>{prose(150)}</environment_details>")
    question = user([part("Which port for the staging database?"), reminder])
    assert fact in send([*chat_with(fact), question], api=api).text


@pytest.mark.parametrize("how", ["file in parts", "note in parts", "key order"])
def test_a_note_never_points_at_nothing(api, how):
    file, given = code(45, 1), {"path": "p.py", "limit": 99}
    first = [part(file), part("\n(end of file)")] if how == "file in parts" else file
    note = [part("Unchanged."), part("See above.")] if how == "note in parts" else "Unchanged."
    again = dict(reversed(given.items())) if how == "key order" else given
    messages = opening() + step(90, first, arguments=given) + reads(range(5, 30))
    assert file in send(messages + step(91, note, arguments=again), api=api).text


@pytest.mark.parametrize("what", ["reply", "result"])
def test_a_small_excess_takes_a_small_part(api, what):
    text = code(400, 1)
    older = step(1, text) if what == "result" else [assistant(text), user("Thanks.")]
    messages = [*opening(), *older, assistant("OK."), user("What is in it?")]
    assert send(messages, size_of(messages, api) - 38, api=api).share_of(text) > 0.75


def test_a_message_of_many_parts_is_answered(api):
    sent = send([SYSTEM, user([part(code(8, n)) for n in range(80)])], api=api)
    assert not isinstance(sent, CannotFit)


def test_many_parallel_calls_are_answered(api):
    sent = send(opening() + step(1, *(code(20, n) for n in range(40))), api=api)
    assert not isinstance(sent, CannotFit)


@pytest.mark.parametrize("name", ["仕様書.md", "требования.md"])
def test_a_spec_with_a_foreign_name_stays(api, name):
    spec = code(25, 77)
    messages = [SYSTEM, user(f"Implement {name} now."), *step(0, spec, arguments={"path": name})]
    for n in range(1, 10):
        messages += step(n, code(28, n + 20))
        messages += step(100 + n, "ok", tool="write", arguments={"text": code(60, n)})
    assert spec in send(messages, 7168, api=api).text


def test_a_system_message_survives_an_opening_greeting(api):
    messages = [assistant("Hello!"), user("Fix it."), {"role": "system", "content": "Use French."}]
    assert "Use French." in send(messages + steps(range(30)), api=api).text


def test_edits_stay_on_record_beside_two_files_that_fill_the_room(api):
    messages, lines = opening(), int(3584 * 0.43 / (tokens(code(300, 1)) / 300))
    for n in range(4):
        messages += step(n, code(lines, n))
        messages += step(10 + n, "Edited.", tool="edit", arguments={"path": f"edited_{n}.py"})
    text = send(messages + step(4, code(lines, 4)), 3584, api=api).text
    assert all(f"edit edited_{n}.py: done" in text for n in range(2))
