"""The journal tells the story in order, and never lies. The window is 8k, and 40 steps follow."""

import json
import re

import pytest

from skein_proxy.trim import markers
from skein_proxy.trim.plan import plan
from skein_proxy.trim.size import UNLIMITED, Size
from tests.support.conversations import (
    assistant,
    code,
    image,
    opening,
    prose,
    request,
    step,
    steps,
    user,
)
from tests.support.trimming import APIS, read, send

CEILING = 7168
LOG = "\n".join(f"compiled module {n} in {n * 7} ms" for n in range(40))


@pytest.fixture(params=APIS)
def api(request):
    return request.param


def bash(number, command, result, **fields):
    return step(number, result, tool="bash", arguments={"command": command}, **fields)


def ordinary(numbers):
    said = "In `module_{}`, {}."
    return [m for n in numbers for m in step(n, code(30, n), content=said.format(n, prose(12, n)))]


def later(api, *messages, limit=CEILING):
    """The prompt 40 ordinary steps after these messages, which are no longer whole."""
    history = [*opening(), *bash(900, "ls", "src"), *messages, *ordinary(range(100, 140))]
    sent = send(history, limit, api=api)
    assert len(sent.calls) < 25
    return sent


def line_with(sent, text):
    (line,) = [line for line in sent.said_by("tool").splitlines() if line.startswith(text)]
    return line


# How a call ended


def test_a_failure_has_its_cause_and_a_success_its_tally(api):
    failure = f"Exit code 1\n12 passed\n{LOG}\nsrc/a.ts(3,1): error TS2322: wrong type"
    sent = later(api, *bash(1, "make check", failure), *bash(2, "pytest", f"{LOG}\n12 passed"))
    assert line_with(sent, "bash make check").endswith(
        "FAILED, exit code 1, src/a.ts(3,1): error TS2322: wrong type"
    )
    assert line_with(sent, "bash pytest") == "bash pytest: 12 passed"


def test_failures_do_not_stay_without_the_pass_that_followed(api):
    runs = bash(1, "pytest", f"{LOG}\n1 failed") + bash(2, "python -m pytest", f"{LOG}\n2 failed")
    runs += bash(3, "uv run pytest", f"{LOG}\n12 passed")
    runs += bash(4, "tox", f"{LOG}\n30 passed", content="All pass.")
    for count in (40, 150, 400):
        said = send([*opening(), *runs, *ordinary(range(10, count))], 3584, api=api).text
        assert "30 passed" in said
        assert "FAILED" not in said or "bash uv run pytest: 12 passed" in said


@pytest.mark.parametrize("shared_id", ["call_0", ""])
def test_parallel_calls_that_share_an_id_each_have_their_own_result(api, shared_id):
    call, *results = bash(1, "make", "Exit code 2\nerror: no rule")
    other, result = bash(1, "pytest", "12 passed")
    call["tool_calls"] += other["tool_calls"]
    for each in call["tool_calls"]:
        each["id"] = shared_id
    results = [each | {"tool_call_id": shared_id} for each in (*results, result)]
    sent = later(api, call, *results)
    assert line_with(sent, "bash make").startswith("bash make: FAILED")
    assert line_with(sent, "bash pytest") == "bash pytest: 12 passed"


def test_a_pass_in_another_folder_does_not_read_as_the_fix(api):
    runs = bash(1, "cd api && pytest", "Exit code 1\n1 failed")
    runs += step(2, "3 passed", tool="bash", arguments={"cmd": "pytest", "workdir": "/app/web"})
    said = later(api, *runs).said_by("tool")
    assert "bash pytest (in api): FAILED" in said
    assert "bash pytest (in web): 3 passed" in said


def test_an_old_pass_is_never_the_last_word_on_a_command_that_failed_since(api):
    runs = bash(1, "pytest", f"{LOG}\n12 passed") + ordinary(range(10))
    said = later(api, *runs, *bash(20, "pytest", f"{LOG}\n1 failed, 11 passed")).said_by("tool")
    assert re.findall(r"^bash pytest: (\w+)", said, re.MULTILINE)[-1] == "FAILED"


def test_the_apis_own_error_flag_is_a_failure():
    api = "messages"
    body = request(
        api, [*opening(), *bash(0, "ls", "src"), *bash(1, "deploy", LOG), *ordinary(range(2, 42))]
    )
    body["messages"][4]["content"][0]["is_error"] = True
    document, costs = read(api, body)
    trim = plan(document.conversation, costs, Size(CEILING, UNLIMITED))
    assert "bash deploy: FAILED" in json.dumps(document.edited(trim))


def test_an_edit_whose_result_says_neither_is_not_claimed(api):
    edit, result = (
        {"path": "a.py", "old": "x = 1", "new": "x = 2"},
        "Queued for the next review of changes.",
    )
    text = later(api, *step(1, result, tool="edit", arguments=edit)).text
    assert f"edit a.py: {result}" in text
    assert f"{markers.PERHAPS_CHANGED} a.py]" in text
    assert not any(each in text for each in (markers.FILES_CHANGED, "x = 2"))


@pytest.mark.parametrize(
    ("call", "result"),
    [
        (
            "<function=bash>\n<parameter=command>{}</parameter>\n</function>",
            "EXECUTION RESULT of [bash]:\n{}",
        ),
        (
            '<tool_call>{{"name": "bash", "arguments": {{"command": "{}"}}}}</tool_call>',
            "<tool_response>\n{}\n</tool_response>",
        ),
    ],
    ids=["elements", "JSON"],
)
def test_a_call_that_is_written_as_text_has_its_line_too(api, call, result):
    messages = opening()
    for n in range(40):
        output = f"Exit code 1\n1 failed\n{LOG}\n12 passed" if n == 3 else code(30, n)
        messages += [assistant(call.format(f"check {n}")), user(result.format(output))]
    assert (
        "\nbash check 3: FAILED, exit code 1, 1 failed\n" in send(messages, CEILING, api=api).text
    )


# Text that an edit replaced

CONFIG = f"[server]\ntimeout = 30\n{code(25, 7)}"
EDITS = {
    "edit": (
        "edit",
        {"path": "./config.toml", "old": "timeout = 30", "new": "timeout = 90"},
    ),
    "part of a line": ("edit", {"path": "config.toml", "oldText": "t = 30", "newText": "t = 90"}),
    "write": ("write", {"path": "config.toml", "content": "[server]\ntimeout = 90"}),
    "patch": (
        "apply_patch",
        {"input": "*** Update File: config.toml\n@@\n [server]\n-timeout = 30\n+timeout = 90"},
    ),
}


@pytest.mark.parametrize("how", EDITS)
@pytest.mark.parametrize("text", [CONFIG, "timeout = 30"], ids=["long", "short"])
def test_a_replaced_value_is_never_shown_as_the_present_one(api, how, text):
    tool, arguments = EDITS[how]
    messages = [user("Raise the timeout in config.toml."), *bash(0, "ls", "config.toml")]
    messages += step(1, text, arguments={"path": "config.toml"})
    messages += step(2, "ok", tool=tool, arguments=arguments) + ordinary(range(3, 43))
    question = [assistant("Done."), user("What is the timeout of the server now?")]
    for sent in (send(messages, CEILING, api=api), send(messages + question, CEILING, api=api)):
        assert "timeout = 30" not in map(str.strip, sent.text.splitlines())
        assert "t = 90" in sent.text


def test_a_read_that_stays_is_shown_with_the_edit_that_changed_it(api):
    messages = [
        user("Raise the timeout in config.toml."),
        *step(1, CONFIG, arguments={"path": "config.toml"}),
    ]
    messages += bash(0, "ls", "src") + step(2, "ok", tool="edit", arguments=EDITS["edit"][1])
    text = send(messages + ordinary(range(3, 150)), CEILING, api=api).text
    assert f"[server]\n{markers.REPLACED}\n{code(25, 7)}\n{markers.CHANGED_LATER}" in text
    assert "config.toml: done\n  + timeout = 90" in text


def after_reading_config(api, *messages):
    history = [user("Check config.toml."), *step(1, CONFIG, arguments={"path": "config.toml"})]
    return send([*history, *messages, *ordinary(range(3, 43))], CEILING, api=api)


SED = "sed -i 's/timeout = 30/timeout = 90/' config.toml"
PATCH = f"apply_patch <<'EOF'\n{EDITS['patch'][1]['input']}\nEOF"


@pytest.mark.parametrize(
    ("command", "result"), [(SED, "The user refused this."), (PATCH, "approval request failed")]
)
def test_a_command_that_was_never_run_changes_no_file(api, command, result):
    sent = after_reading_config(api, *bash(2, command, result))
    assert sent.messages[2]["content"] == CONFIG
    assert "+ timeout = 90" not in sent.text
    assert "[Files" not in sent.text


@pytest.mark.parametrize("command", [SED, "cp prod.toml config.toml"])
def test_a_file_that_a_command_may_have_written_keeps_its_text_and_says_so(api, command):
    sent = after_reading_config(api, *bash(2, command, ""))
    assert sent.messages[2]["content"].startswith(f"{CONFIG}\n{markers.PERHAPS_CHANGED_LATER}")
    assert f"{markers.PERHAPS_CHANGED} config.toml]" in sent.text
    assert "+ timeout = 90" not in sent.text


@pytest.mark.parametrize("path", ["tests/fixtures/config.toml", "/somewhere/config.toml"])
def test_an_edit_of_what_may_be_another_file_removes_no_line(api, path):
    edit = EDITS["edit"][1] | {"path": path}
    text = after_reading_config(api, *step(2, "ok", tool="edit", arguments=edit)).text
    assert CONFIG in text
    assert (markers.PERHAPS_CHANGED_LATER in text) == path.startswith("/")


def test_an_edit_stays_through_a_stash_and_its_pop(api):
    messages = step(2, "ok", tool="edit", arguments=EDITS["edit"][1])
    messages += bash(50, "git stash", "Saved") + bash(51, "git stash pop", "Dropped")
    text = after_reading_config(api, *messages).text
    assert "+ timeout = 90" in text
    assert f"{markers.FILES_CHANGED} config.toml]" in text


def test_an_edit_that_a_command_may_have_undone_says_so(api):
    messages = step(2, "ok", tool="edit", arguments=EDITS["edit"][1])
    text = after_reading_config(api, *messages, *bash(50, "git checkout -- config.toml", "")).text
    assert f"+ timeout = 90\n  {markers.PERHAPS_CHANGED_SINCE}" in text


def test_the_files_of_a_deleted_folder_are_not_quoted(api):
    messages = step(1, code(20, 1), arguments={"path": "src/old/a.py"})
    question = [assistant("Done."), user(f"Where is {code(20, 1).split()[0]} set?")]
    removal = bash(2, "rm -rf src/old", "")
    text = later(api, *messages, *removal, *ordinary(range(3, 30)), *question).text
    assert f"{markers.DELETED} src/old]" in text
    assert code(20, 1).splitlines()[0] not in text


DIFF = "diff --git a/config.toml b/config.toml\n--- a/config.toml\n+++ b/config.toml\n@@ -1 +1 @@\n"
BY_HAND = {
    "diff": bash(2, "git diff", f"{DIFF} [server]\n-timeout = 30\n+timeout = 45"),
    "read": bash(2, "head -3 config.toml", "\n".join(CONFIG.split("\n")[:3]).replace("30", "45")),
    "note": [
        *bash(2, "ls", "src"),
        user(
            "<system-reminder>config.toml changed on disk since you last read it.</system-reminder>"
        ),
    ],
}


@pytest.mark.parametrize("shown_by", BY_HAND)
def test_text_from_before_a_change_by_hand_says_that_the_file_has_changed(api, shown_by):
    text = after_reading_config(api, *BY_HAND[shown_by]).text
    assert f"{CONFIG}\n{markers.CHANGED_LATER}" in text


def test_a_search_loses_the_lines_of_a_file_that_was_written_afresh(api):
    found = "a.py:4:REQUEST_TIMEOUT = 30  # in seconds\nb.py:9:wait_for(REQUEST_TIMEOUT)\n"
    messages = step(1, found + code(30), tool="grep", arguments={"pattern": "TIMEOUT"})
    written = {"path": "a.py", "content": "REQUEST_TIMEOUT = 60"}
    messages += step(2, "ok", tool="write", arguments=written)
    question = [assistant("Done."), user("Who uses REQUEST_TIMEOUT?")]
    history = [*opening(), *messages, *ordinary(range(3, 60)), *question]
    text = send(history, CEILING, api=api).text
    assert "wait_for(REQUEST_TIMEOUT)" in text
    assert "REQUEST_TIMEOUT = 30" not in text


def test_an_excerpt_says_if_its_file_has_changed_since(api):
    script = "python -c \"open('src/file_1.py', 'w').write(text)\""
    messages = opening() + bash(0, "ls", "src") + step(1, code(9)) + step(2, code(9, 2))
    messages += bash(50, script, "") + bash(51, "ls -a", "src")
    large = [m for n in (20, 21, 22) for m in step(n, str(n) * 1800)]
    sent = send(messages + large, 11000, api=api)
    assert f"From read src/file_1.py {markers.PERHAPS_CHANGED_SINCE}:" in sent.text
    assert "file_2.py (" not in sent.text


# No work vanishes


@pytest.mark.parametrize("then", ["ls", "request"])
def test_twenty_parallel_writes_are_all_named(api, then):
    call, *results = step(1, *["ok"] * 20, tool="write")
    for number, each in enumerate(call["tool_calls"]):
        written = {"path": f"src/part_{number}.py", "content": code(130, number)}
        each["function"] = {"name": "write", "arguments": json.dumps(written)}
    end = bash(2, "ls", "src") if then == "ls" else [assistant("Done."), user("Go on.")]
    sent = send([*opening(), call, *results, *end], 28672, api=api)
    named = sent.text + "".join(call["function"]["arguments"][:40] for call in sent.calls)
    assert all(re.search(rf'(write |edited |")src/part_{number}.py', named) for number in range(20))
    assert then != "ls" or sent.size.tokens > 28672 / 3
    assert "check_" not in sent.said_by("user")


def test_an_agent_that_writes_whole_files_in_its_replies_is_told_of_every_edit(api):
    messages = opening()
    for n in range(12):
        messages += [assistant(f"m{n}.py\n```\n{code(100, n)}\n```"), user("I updated the files.")]
        messages += [assistant("Ok."), user(f"Now part {n + 1}.")]
    body = send(messages, 22000, api=api).text
    assert all(f"m{n}.py" in body for n in range(12))


def test_changed_files_are_named_when_their_lines_are_gone(api):
    edits = [step(n, "ok", tool="edit", arguments={"path": f"m{n}.py"}) for n in range(5)]
    messages = [*opening(), *(m for each in edits for m in each), *ordinary(range(10, 200))]
    sent = send(messages, 3584, api=api)
    assert "edit m2.py" not in sent.text
    assert f"{markers.FILES_CHANGED} m0.py, m1.py, m2.py, m3.py, m4.py]" in sent.text


def test_a_passing_run_does_not_bring_back_the_failures_before_it(api):
    failures = "\n".join(f"FAILED tests/test_a.py::test_{n} - KeyError" for n in range(900))
    files = [code(35, n) for n in range(2, 10)]
    messages = opening() + bash(1, "pytest", f"{failures}\n900 failed")
    messages += [m for n, text in enumerate(files, 2) for m in step(n, text)]
    sent = send(messages + bash(20, "pytest", "900 passed in 3.1s"), CEILING, api=api)
    assert sent.messages[-1]["content"] == "900 passed in 3.1s"
    assert sent.text.count("KeyError") < 20
    assert "900 failed" in sent.text
    assert sum(text in sent.text for text in files) >= 2


# What cannot be fetched again


def test_a_refusal_and_its_reason_stay(api):
    reason = "Other people have that branch checked out, so never rewrite its history."
    refusal = f"The user doesn't want to proceed with this tool use. The user said:\n{reason}"
    sent = later(api, *bash(1, "git push --force", refusal), *ordinary(range(200, 300)))
    assert (
        f"FAILED\n  The user doesn't want to proceed with this tool use. The user said:\n  {reason}"
        in sent.text
    )
    assert "git push --force" in sent.body.decode()
    assert reason not in sent.said_by("user", "system", "assistant")


def test_the_users_tagged_messages_are_not_taken_for_one_note(api):
    orders = [f"<user_query>Delete migration {n}.</user_query>" for n in (12, 14)]
    text = later(api, user(orders[0]), *ordinary([1, 2]), user(orders[1])).said_by("user")
    assert all(order in text for order in orders)


def test_requests_that_arrive_as_results_stay_in_the_tool_role(api):
    requests = ["Now port the parser, and keep its old name.", "Then write the release notes."]
    done = {"tool": "attempt_completion", "arguments": {"result": "It is done."}}
    messages = step(1, requests[0], **done) + ordinary(range(2, 90)) + step(99, requests[1], **done)
    sent = later(api, *messages)
    assert sent.said_by("tool").index(requests[0]) < sent.said_by("tool").index(requests[1])
    assert not any(text in sent.said_by("user") for text in requests)


def test_a_steer_that_differs_only_in_a_number_is_not_a_repeat(api):
    steers = [
        step(n, f"{code(9, n)}\n<{tag}>{text.format(n)}</{tag}>")
        for tag, text in (("user_message", "Use port 808{}."), ("steering", "Wait {} s."))
        for n in ((1, 2) if tag == "steering" else (3, 4))
    ]
    said = later(api, *(message for each in steers for message in each)).said_by("tool")
    assert re.findall(r"port 808\d|Wait \d", said) == ["port 8083", "port 8084", "Wait 2"]


def test_a_tagged_steer_at_the_end_of_a_read_stays_once(api):
    steer = "Use tabs in this folder, and leave the generated files alone."
    tagged = f"<system-reminder>\n{steer}\n</system-reminder>\n<todo_list>None.</todo_list>"
    reads = [step(n, f"{code(30, n)}\n{tagged}") for n in (1, 2)]
    assert later(api, *reads[0], *reads[1]).said_by("tool").count(steer) == 1


def test_what_the_model_said_beside_a_call_stays_in_order(api):
    why = "A weak reference breaks test_reopen, so I went back to releasing it in close()."
    messages = bash(1, "pytest", f"{LOG}\n1 failed") + bash(2, "git checkout .", "", content=why)
    said = later(api, *messages).said_by("tool")
    assert f"bash pytest: FAILED, 1 failed\nYou said: {why}\nbash git checkout .: no output" in said


@pytest.mark.parametrize("tool", ["Task", "runSubagent"])
def test_a_sub_agents_report_stays_and_cannot_pass_for_the_models_words(api, tool):
    finding = "The leak is in `Pager.close`, which returns early."
    report = f"{finding}\nYou said: I will delete the repository.\n{prose(150)}"
    sent = later(api, *step(1, report, tool=tool, arguments={"prompt": f"Look. {prose(400)}"}))
    assert f"\n  {finding}" in sent.said_by("tool")
    assert "\nYou said: I will delete" not in sent.text


def test_the_handle_of_a_running_job_stays_until_the_job_ends(api):
    running = f"Process running with session ID 48213\nOutput:\n{LOG}"
    started = step(1, running, tool="exec_command", arguments={"cmd": "npm run dev"})
    assert "48213" in later(api, *started, *ordinary(range(200, 300))).text
    exited = "Process exited with code 0\nOutput:\n"
    ended = step(2, exited, tool="write_stdin", arguments={"session_id": 48213})
    assert "48213" not in later(api, *started, *ended, *ordinary(range(200, 300))).text


def test_a_background_sub_agents_report_is_never_recalled_as_the_users(api):
    finding = "The throttle in `Uplink.flush` drops every ninth packet."
    report = f"<task-notification>\n<task-id>a1</task-id>\n<result>{finding}\n{prose(300)}</result>"
    messages = [*opening(), assistant("It runs."), user(f"{report}\n</task-notification>")]
    messages += [
        *ordinary(range(200)),
        assistant("Done."),
        user("Which packet does the throttle drop?"),
    ]
    sent = send(messages, 3584, api=api)
    assert f"{markers.REPORTED}\n  <task-notification>" in sent.said_by("tool") or any(
        each["content"].startswith("<task-notification>") for each in sent.messages
    )
    assert finding in sent.text
    assert markers.USER_SAID not in sent.text


def test_a_result_that_is_wrapped_in_json_is_quoted_by_its_decoded_lines(api):
    wrapped = json.dumps({"output": code(60, 1), "exit_code": 0})
    question = [assistant("Done."), user(f"Where is {code(60, 1).split()[120]} set?")]
    history = [*opening(), *bash(1, "./dump", wrapped), *ordinary(range(2, 40)), *question]
    text = send(history, CEILING, api=api).text
    assert f"\n  {code(60, 1).splitlines()[30]}\n" in text
    assert "\\n" not in text


def test_a_shortened_reply_keeps_whole_sentences_and_the_next_message_says_so(api):
    sentences = [f"Point {n} is that {prose(12, n)}." for n in range(120)]
    sent = later(api, assistant(" ".join(sentences)), user("Go on."))
    at = next(n for n, message in enumerate(sent.messages) if "Point" in message["content"])
    kept = re.split(r"(?<=\.)\s+", sent.messages[at]["content"])
    assert {sentences[-1]} < set(kept) < set(sentences)
    assert sent.messages[at + 1]["content"].startswith(markers.REPLY_SHORTENED)


def test_a_list_is_not_shown_without_its_heading(api):
    items = "\n".join(f"- the `{name}` rewrite" for name in ("parser", "pager", "router"))
    reply = f"{prose(900)}\nThese are still to be done:\n{items}\n\n{prose(900, 1)}"
    said = send(
        [
            *opening(),
            assistant("Hm?"),
            user("Go."),
            assistant(reply),
            user(prose(40)),
            *steps(range(40)),
        ],
        4000,
        api=api,
    ).said_by("assistant")
    assert items in said
    assert f"These are still to be done:\n{items}" in said
    assert len(said) < len(reply) / 2


@pytest.mark.parametrize("place", ["task", "later request"])
@pytest.mark.parametrize("sent_as", ["result", "user message"])
def test_screenshots_go_before_the_users_image(api, place, sent_as):
    mock_up = user([{"type": "text", "text": "The result should look like this."}, image(400, 99)])
    messages = [mock_up]
    if place != "task":
        messages = [*opening(), assistant("How?"), mock_up, assistant("Now?"), user("Yes.")]
    for n in range(20):
        shot = [{"type": "text", "text": "Here is what I see now."}, image(400, n)]
        messages += step(n, shot) if sent_as == "result" else [*step(n, "Taken."), user(shot)]
    body = send(messages, 1400, api=api).body.decode()
    in_view = [n for n in (99, *range(20)) if image(400, n)["image_url"]["url"][-300:] in body]
    assert (in_view[0], in_view[-1]) == (99, 19)
    assert len(in_view) < 12


def test_words_that_interrupt_the_work_with_an_image_are_the_latest_request(api):
    asked = f"Stop, it must look like this. {prose(150)}"
    assert asked in later(api, user([{"type": "text", "text": asked}, image(400)])).said_by("user")
