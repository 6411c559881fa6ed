"""What comes back."""
# ruff: noqa: RUF001

import pytest

from skein_proxy.trim import markers
from skein_proxy.trim.report import Fate
from tests.support.conversations import (
    assistant,
    code,
    plain_chat,
    prose,
    step,
    steps,
    tool_loop,
    user,
)
from tests.support.trimming import APIS, CEILING, send

FACT = "The staging database listens on port 6543."
QUESTION = [assistant("Done."), user("Which port do we use for the databases in staging?")]

pytestmark = pytest.mark.parametrize("api", APIS)


def chat_with_fact(fact=FACT):
    messages = plain_chat(57, 60)
    messages[10] = assistant(f"{prose(60)}\n{fact}\n{prose(60)}")
    return messages


def test_what_was_said_returns_beside_the_request_and_stays_there(api):
    messages = chat_with_fact()
    while send(messages, api=api).size.tokens > CEILING * 0.75:  # until just after a cut
        del messages[-2:]
    before, asked = send(messages, api=api), send(messages + QUESTION, api=api)
    assert FACT not in before.text
    assert asked.messages[:-2] == before.messages
    request = asked.messages[-1]["content"]
    assert request.startswith(markers.RECALLED)
    assert request.endswith(QUESTION[1]["content"])
    assert FACT in request
    assert asked.size.tokens - before.size.tokens < CEILING / 8
    again = send([*messages, *QUESTION, *QUESTION], api=api)
    assert again.messages[:-2] == asked.messages
    assert again.text.count(FACT) == 1


def test_output_returns_at_the_end_of_the_newest_result(api):
    messages = tool_loop(2) + step(90, f"{prose(99)}\n{FACT}\n{prose(99)}") + steps(range(2, 60))
    assert FACT not in send(messages, api=api).text
    sent = send(messages + QUESTION, api=api)
    assert sent.messages[-2:] == QUESTION
    assert sent.messages[-3]["content"].startswith(messages[-1]["content"])
    assert FACT in sent.messages[-3]["content"]


@pytest.mark.parametrize(
    "said",
    ["Continue", "Yes, please go on.", "Tell me about volcanoes.", f"{QUESTION[1]} {prose(200)}"],
    ids=["one word", "filler", "no match", "long"],
)
def test_nothing_returns_for(api, said):
    messages = chat_with_fact()
    messages[12] = assistant(f"Yes, please continue.\n{prose(100)}")
    assert send([*messages, assistant("Done."), user(said)], api=api).trim.count(Fate.RECALLED) == 0


@pytest.mark.parametrize(
    ("fact", "question"),
    [
        ("Тестовая база данных слушает порт 6543.", "На каком порту тестовую базу запускаем?"),
        (
            "스테이징 데이터베이스는 6543 포트를 사용합니다.",
            "스테이징에서 데이터베이스의 포트가 뭐죠?",
        ),
        ("Die Testdatenbanken verwenden den Anschluss 6543.", "Was verwendet die Testdatenbank?"),
    ],
    ids=["Russian", "Korean", "German"],
)
def test_a_fact_returns_for_a_question_in_other_inflections(api, fact, question):
    messages = [*chat_with_fact(fact), assistant("Done.")]
    assert fact not in send([*messages, user("Thanks.")], api=api).text
    assert fact in send([*messages, user(question)], api=api).text


@pytest.mark.parametrize("between", range(1, 18))
def test_a_note_that_points_at_an_earlier_result_never_points_at_nothing(api, between):
    file, same = code(45, 1), {"path": "pager.py"}
    messages = tool_loop(0) + step(90, file, arguments=same) + steps(range(between), 230)
    messages += step(91, "Unchanged since last read.", arguments=same)
    for after in (0, 6):
        sent = send(messages + steps(range(50, 50 + after), 150), api=api)
        assert file in sent.said_by("tool")
        assert "Unchanged since last read." in sent.said_by("tool")


def test_a_call_that_is_repeated_again_and_again_gets_its_earlier_result_once(api):
    file, same = code(25, 1), {"path": "pager.py"}
    messages = tool_loop(0) + step(90, file, arguments=same) + steps(range(15))
    for number in range(91, 95):
        messages += step(number, "Unchanged.", arguments=same)
    assert send(messages, api=api).text.count(file) == 1


def test_the_lines_beside_an_edited_one_still_return(api):
    settings = "ZEBRA_TIMEOUT = 30\nZEBRA_RETRIES = 3"
    edit = {"path": "a.cfg", "old": "ZEBRA_TIMEOUT = 30", "new": "ZEBRA_TIMEOUT = 60"}
    messages = tool_loop(2) + step(90, f"{settings}\n{prose(99)}", arguments={"path": "a.cfg"})
    messages += step(91, "ok", tool="edit", arguments=edit) + steps(range(2, 60))
    text = send([*messages, assistant("Done."), user("How many zebra retries?")], api=api).text
    assert "ZEBRA_RETRIES = 3" in text.partition(markers.RECALLED)[2]
    assert "ZEBRA_TIMEOUT = 30" not in text


@pytest.mark.parametrize(("path", "returns"), [("/app/src/a.py", True), ("lib/a.py", False)])
def test_a_note_finds_the_read_of_its_file_under_another_path(api, path, returns):
    messages = tool_loop(2) + step(90, code(20), arguments={"path": "src/a.py"})
    messages[0] = {"role": "system", "content": "Primary working directory: /app"}
    messages += steps(range(2, 60))
    messages += step(91, "File unchanged since last read.", arguments={"path": path})
    assert (code(20) in send(messages, api=api).messages[-1]["content"]) == returns


def test_a_statement_returns_with_the_correction_that_followed_it(api):
    messages = chat_with_fact()
    messages[11] = user("No, it is 7654.")
    text = send(messages + QUESTION, api=api).text
    assert text.index(FACT) < text.index("No, it is 7654.")


@pytest.mark.parametrize(
    ("fact", "question"),
    [
        ("비밀 키는 금고에 있습니다.", "키를 어디 뒀죠?"),
        ("배포는 화요일입니다.", "배포가 언제였죠?"),
    ],
)
def test_korean_nouns_match_under_other_particles(api, fact, question):
    messages = [*chat_with_fact(fact), assistant("Done."), user(question)]
    assert fact in send(messages, api=api).text
