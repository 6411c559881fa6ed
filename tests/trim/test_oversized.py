"""What is left of one text that is too large for the window."""

import json
import re

import pytest

from skein_proxy.trim import markers
from tests.support.conversations import assistant, code, opening, prose, request, step, user
from tests.support.trimming import APIS, send

pytestmark = pytest.mark.parametrize("api", APIS)
CEILING = 7168
MODULES = ["pager", "parser", "server", "window", "ledger", "router", "keeper"]


def build(result):
    return opening() + step(1, result, tool="bash", arguments={"command": "make"})


def build_log(lines):
    return [
        f"[{n}/{lines}] Building {MODULES[n % 7]}/part_{n}.o in {n % 90} ms" for n in range(lines)
    ]


@pytest.mark.parametrize("lines", [800, 40_000])
def test_an_error_in_the_middle_stays_with_the_lines_around_it(api, lines):
    log = build_log(lines)
    log[lines // 2] = "pager.c:88:3: error: too few arguments to function 'release'"
    shown = send(build("\n".join(log)), CEILING, api=api).messages[-1]["content"]
    assert "\n".join(log[lines // 2 - 2 : lines // 2 + 3]) in shown
    assert (shown.split("\n")[0], shown.split("\n")[-1]) == (log[0], log[-1])


def test_a_line_unlike_its_neighbours_stays(api):
    log = [
        f"Fetched {MODULES[n % 7]} {MODULES[n // 7 % 7]} {MODULES[n // 49 % 7]}"
        for n in range(2000)
    ]
    log[1200] = "Skipping signature checks because the keyring has expired"
    assert log[1200] in send(build("\n".join(log)), CEILING, api=api).text


def test_lines_that_differ_only_in_their_numbers_go_first(api):
    told = prose(600).split("\n")
    log = [*build_log(800), *told, *build_log(800)]
    assert send(build("\n".join(log)), CEILING, api=api).share_of("\n".join(told)) == 1


@pytest.mark.parametrize("asked", ["first", "last"])
@pytest.mark.parametrize("in_parts", [False, True])
def test_the_source_that_answers_the_question_stays(api, asked, in_parts):
    sources = [f'<source id="{n}">\n{prose(90, n)}\n</source>' for n in range(88)]
    answer = "The lighthouse at Varde was automated in 1987."
    sources[41] = f'<source id="41">\n{prose(30)}\n{answer}\n{prose(30, 1)}\n</source>'
    question = ["When was the Varde lighthouse automated?"]
    parts = question + sources if asked == "first" else sources + question
    content = [{"type": "text", "text": part} for part in parts] if in_parts else "\n".join(parts)
    shown = send([user(content)], CEILING, api=api).text
    assert answer in shown
    assert question[0] in shown


def test_source_code_keeps_long_stretches(api):
    source = code(900).split("\n")
    source[100::100] = ["except ValueError: raise Error('bad port')"] * 8
    shown = send(opening() + step(1, "\n".join(source)), CEILING, api=api).messages[-1]["content"]
    assert (shown.count(markers.FILE_MISSING), shown.count(markers.GAP)) == (1, 0)


def test_only_a_read_is_to_be_made_again(api):
    text = code(900)
    for messages in (build(text), [user(text)], opening() + step(1, text)):
        shown = send(messages, CEILING, api=api).messages[-1]["content"]
        assert "Text is missing" in shown
        assert ("again" in shown) == ("read" in json.dumps(messages[-2:-1]))


def test_a_result_is_shortened_as_much_before_a_prefill(api):
    messages = opening() + step(1, code(900))
    sent = send([*messages, assistant("The cause is")], CEILING, api=api)
    assert sent.messages[-1] == assistant("The cause is")
    assert sent.share_of(code(900)) == pytest.approx(
        send(messages, CEILING).share_of(code(900)), 0.1
    )


def test_a_message_of_300_parts_keeps_its_first_and_last(api):
    parts = [{"type": "text", "text": f"Part {n}. {prose(30, n)}"} for n in range(300)]
    sent = send([user(parts)], 3584, 9000, api=api)
    assert all(text in sent.text for text in ("Part 0.", "Part 299.", markers.PASTE_MISSING))
    assert 0.7 < sent.size.share_of(type(sent.size)(3584, 9000)) <= 1
    assert json.loads(sent.body).keys() == request(api, [user(parts)]).keys()


def test_the_task_stays_whole_beside_many_large_results(api):
    task = user(prose(900))
    assert send(
        [task, *step(1, *(code(300, n) for n in range(6)))], CEILING, api=api
    ).text.startswith(task["content"])


def test_the_function_that_the_request_names_stays_with_its_body(api):
    body = "\n".join(f"    total = add(total, {MODULES[n % 7]}[{n}])" for n in range(15))
    function = f"def check_server_window(server):\n{body}"
    source = f"{code(1500, 1)}\n{function}\n{code(1500, 2)}"
    messages = [user("Fix check_server_window."), *step(1, source)]
    assert function in send(messages, CEILING, api=api).text


def test_a_shortened_diff_names_every_file_and_keeps_each_line_under_its_own(api):
    hunks = (
        f"diff --git a/src/part_{n}.py b/src/part_{n}.py\n@@ -1 +1 @@\n"
        + "\n".join(f"+{line}" for line in code(40, n).splitlines())
        for n in range(24)
    )
    diff = step(1, "\n".join(hunks), tool="bash", arguments={"command": "git diff"})
    files = (
        send([*opening(), *diff], CEILING, api=api).messages[-1]["content"].split("diff --git ")[1:]
    )
    assert len(files) == 24
    for number, part in enumerate(files):
        assert set(re.findall(r"^\+\w+?_(\d+)_", part, re.MULTILINE)) <= {str(number)}


@pytest.mark.parametrize("form", ["{text}", "{line:6}\t{text}", "{line}: {text}"])
def test_a_shortened_file_says_which_lines_are_missing_and_numbers_few_of_the_others(api, form):
    lines = dict(enumerate(code(900).splitlines(), 101))
    result = "\n".join(form.format(line=line, text=text) for line, text in lines.items())
    read = step(1, result, arguments={"path": "a.py", "offset": 101})
    shown = send([*opening(), *read], CEILING, api=api).messages[-1]["content"].split("\n")
    at, checked = 101, 0
    for row in shown:
        if gap := re.fullmatch(r"\[\.\.\. lines (\d+)-(\d+) \.\.\.\]", row):
            assert int(gap[1]) == at
            at = int(gap[2]) + 1
        elif number := re.fullmatch(r"\[line (\d+):\]", row):
            assert int(number[1]) == at
        elif not row.startswith("["):
            assert row == lines[at]
            at, checked = at + 1, checked + 1
    assert (at, 300 < checked < 900) == (1001, True)
