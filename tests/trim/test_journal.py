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


@pytest.mark.parametrize(
    ("result", "telling"),
    [
        (f"Exit code 1\n12 passed\n{LOG}\nsrc/a.ts(3,1): error TS2322: wrong type", "TS2322"),
        (f"12 passed\n{LOG}\nsrc/a.ts(3,1): error TS2322: wrong type", "TS2322"),
        (f"{LOG}\n  1 failed\n    pager.spec.ts:3 closes\n  12 passed (3.2s)", "1 failed"),
        (f"FAIL src/a.test.js\n{LOG}\nTests: 2 failed, 9 passed, 11 total\nTime: 3 s", "2 failed"),
        (f"[INFO] Tests run: 9, Failures: 1, Errors: 0\n{LOG}\n[INFO] Total time: 3 s", "Failures"),
        (f"{LOG}\n[INFO] BUILD FAILURE\n{LOG}", "BUILD FAILURE"),
        (f"Process exited with code 0\n--- FAIL: TestClose\n{LOG}\nok  pager 0.1s", "TestClose"),
        (f"{LOG}\nRan 9 tests in 0.1s\n\nFAILED (failures=3)", "failures=3"),
        (f"{LOG}\nTraceback (most recent call last):\n  a.py\nKeyError: 'port'", "Traceback"),
        (f"{LOG}\nJest: coverage threshold for lines not met\nTests: 12 passed", "threshold"),
        (f"{LOG}\n12 passed\n ELIFECYCLE Command failed with exit code 1.", "exit code 1"),
        (f"{LOG}\nTests \x1b[31m1 failed\x1b[39m | 12 passed", "Tests 1 failed"),
        (f"{LOG}\n12 passed\nKilled", "Killed"),
        (f"{LOG}\n\nCommand exited with code 2", "code 2"),
        (f'{{"output": {json.dumps(LOG)}, "metadata": {{"exit_code": 137}}}}', "137"),
        ("<returncode>1</returncode>\n<output>\n</output>", "exit code 1"),
        (f"src/a.ts(3,1): error TS2322: wrong type\n{LOG}\n12 passed", "TS2322"),
        (f"panic: test timed out after 30s\n{LOG}\nok  pager/b 0.1s", "panic"),
        (f"ruff-format.........Failed\n{LOG}\nmypy.........Passed", "ruff-format"),
        (f"HTTP/1.1 500 Internal Server Error\n{LOG}", "500"),
        (f"{LOG}\n12 passed\nCommand aborted", "aborted"),
        (f"{LOG}\nFound 404 errors in 9 files.\n{LOG}", "404 errors"),
    ],
    ids=lambda value: value if len(value) < 20 else "",
)
def test_any_sign_of_failure_beats_any_sign_of_success(api, result, telling):
    line = line_with(later(api, *bash(1, "make check", result)), "bash make check")
    assert line.startswith("bash make check: FAILED")
    assert telling in line


@pytest.mark.parametrize(
    ("command", "result", "shown"),
    [
        ("pytest", f"{LOG}\n12 passed, 0 failed in 1.2s", "12 passed"),
        ("mvn test", f"Tests run: 9, Failures: 0, Errors: 0\n{LOG}\nBUILD SUCCESS", "SUCCESS"),
        ("jest", f"Error: logged on purpose\n \u2713 counts 2 errors\n{LOG}\n9 passed", "9 passed"),
        ("git commit", "[main 4f2a9c1] Fix 3 failing tests\n 1 file changed", "4f2a9c1"),
        (
            "bun test",
            f"[Limiter] Task 2 failed: 101 | boom\n{LOG}\n 1290 pass\n 0 fail",
            "1290 pass",
        ),
        ("cat run.sh", "set -e\nexit 1", "exit 1"),
        ("git log", "4f2a9c1 Fix exit code 1 on empty input", "4f2a9c1"),
        ("mocha", "  \u2714 returns exit code 1 on bad input\n12 passing", "12 passing"),
        ("grep -r except", "a.py: except ValueError:", "a.py"),
        ("cat auth.py", "# Raised when the user denied consent.\nclass Denied: ...", "Denied"),
        ("grep -c TODO a.py", "17", "17"),
        ("cat test.py", f"assert log == '1 failed'\n{code(30)}", "cat test.py"),
        ("ruff check --fix", "Found 3 errors (3 fixed, 0 remaining).", "3 fixed"),
        ("git add -A && git diff --cached", "+try:\n+except KeyError:\n+    pass", "KeyError"),
        ("git checkout HEAD~1", "HEAD is now at 4f2a9c1 Fix 3 failing tests", "4f2a9c1"),
        ("rspec", f"  returns a 404 error\n{LOG}\n12 examples, 0 failures", "0 failures"),
        ("grep -rn 'not found' src", "src/a.py:3: raise Missing('not found')", "src/a.py:3"),
        ("pytest", f"INFO user denied access\n{LOG}\n12 passed", "12 passed"),
        ("mvn test", f"ERROR job 7 status=FAILED\n{LOG}\nBUILD SUCCESS", "SUCCESS"),
    ],
)
def test_what_went_well_is_not_called_a_failure(api, command, result, shown):
    said = later(api, *bash(1, command, result), limit=2 * CEILING).said_by("tool")
    assert shown in said
    assert "FAILED" not in said.replace("job 7 status=FAILED", "")  # a log's own line, quoted


@pytest.mark.parametrize(("command", "failed"), [("./run", False), ("./run 2>&1 | tail", True)])
def test_the_exit_code_of_a_pipeline_does_not_vouch_for_its_start(api, command, failed):
    result = f"Process exited with code 0\n{LOG}\nTraceback (most recent call last):\nKeyError: 3"
    assert ("FAILED" in line_with(later(api, *bash(1, command, result)), "bash ./run")) == failed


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


@pytest.mark.parametrize(
    ("result", "is_made"),
    [
        ("The file src/errors.py has been updated successfully. (no need to read it)", True),
        ("ok", True),
        ('{"error": null, "success": true}', True),
        ("No errors found. 2 occurrences replaced", True),
        ("Found multiple matches for oldString.", False),
        ("The edit was cancelled before it could be applied", False),
        ("EROFS: read-only file system", False),
        ("String to replace not found in file.", False),
        ("File has been modified since read. Read it again.", False),
        ('{"success": false}', False),
        ("Replaced 0 occurrences in src/errors.py", False),
        ("Edited src/errors.py: 0 replacements", False),
        ("Nothing was replaced in src/errors.py", False),
        ("This file has errors, please fix\nERROR [1:1] x is not used", True),
        ("[edit for 'src/errors.py'] Result:\nThe content was successfully saved.", True),
        ("[edit for 'src/errors.py'] Result:\nThe tool execution failed.", False),
    ],
)
def test_only_an_edit_that_was_made_changes_a_file(api, result, is_made):
    edit = {"path": "src/errors.py", "old": "x = 1", "new": "x = 2"}
    sent = later(api, *step(1, result, tool="edit", arguments=edit))
    assert ("FAILED" not in line_with(sent, "edit src/errors.py")) == is_made
    assert (f"{markers.FILES_CHANGED} src/errors.py]" in sent.text) == is_made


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
        {"path": "/home/a/app/config.toml", "old": "timeout = 30", "new": "timeout = 90"},
    ),
    "part of a line": ("edit", {"path": "config.toml", "oldText": "t = 30", "newText": "t = 90"}),
    "write": ("write", {"path": "config.toml", "content": "[server]\ntimeout = 90"}),
    "sed": ("bash", {"command": "sed -i 's/timeout = 30/timeout = 90/' config.toml"}),
    "sed with a pattern": (
        "bash",
        {"command": "sed --in-place '2s/^timeout = .*/timeout = 90/' config.toml"},
    ),
    "sed on many files": ("bash", {"command": "sed -i 's/timeout = 30/timeout = 90/' *.toml"}),
    "here document": ("bash", {"command": "cat > config.toml <<'EOF'\ntimeout = 90\nEOF"}),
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
    assert "config.toml: ok\n  + timeout = 90" in text


def after_reading_config(api, *messages):
    history = [user("Check config.toml."), *step(1, CONFIG, arguments={"path": "config.toml"})]
    return send([*history, *messages, *ordinary(range(3, 43))], CEILING, api=api)


SED = EDITS["sed"][1]["command"]
PATCH = f"apply_patch <<'EOF'\n{EDITS['patch'][1]['input']}\nEOF"


@pytest.mark.parametrize(
    ("command", "result"),
    [
        (SED, "The user refused this."),
        (SED, "aborted by user after 2.1s"),
        (SED, "sed: couldn't open temporary file ./sedAb: Read-only file system"),
        (PATCH, "apply_patch verification failed: Failed to find expected lines"),
    ],
)
def test_a_command_that_could_not_write_changes_no_file(api, command, result):
    sent = after_reading_config(api, *bash(2, command, result))
    assert sent.messages[2]["content"] == CONFIG
    assert "+ timeout = 90" not in sent.text
    assert markers.FILES_CHANGED not in sent.text


@pytest.mark.parametrize(
    ("command", "is_listed"), [(f"{SED} && pytest", True), (f"pytest && {SED}", False)]
)
def test_a_write_before_failing_tests_was_made(api, command, is_listed):
    text = later(api, *bash(2, command, "Exit code 1\n1 failed")).text
    assert (f"{markers.FILES_CHANGED} config.toml]" in text) == is_listed


@pytest.mark.parametrize(
    ("command", "result"),
    [(f"{SED} && pytest", "aborted by user after 9s"), (SED, "bash: warning: setlocale: LC_ALL")],
)
def test_a_value_that_may_have_been_replaced_is_left_out(api, command, result):
    text = after_reading_config(api, *bash(2, command, result)).text
    assert "timeout = 30" not in map(str.strip, text.splitlines())


@pytest.mark.parametrize(
    "command",
    ["cp prod.toml config.toml", r"sed -i -E 's/(timeout) = [0-9]+/\1 = 90/' config.toml"],
)
def test_a_value_that_a_command_replaced_with_unknown_text_is_left_out(api, command):
    text = after_reading_config(api, *bash(2, command, "")).text
    assert "timeout = 30" not in text
    assert "+ \\1" not in text


@pytest.mark.parametrize(
    ("result", "then", "is_quoted"),
    [
        ("ok", ["git checkout -- config.toml"], False),
        ("ok", ["git reset --hard"], False),
        ("ok", ["git commit -am 'Wait longer'", "git reset --hard"], True),
        ("Saved. The user modified it first.", [], False),
    ],
)
def test_an_edit_is_quoted_only_while_the_file_has_it(api, result, then, is_quoted):
    messages = step(2, result, tool="edit", arguments=EDITS["edit"][1])
    messages += [m for n, command in enumerate(then, 50) for m in bash(n, command, "")]
    text = after_reading_config(api, *messages).text
    assert "config.toml" in text
    assert ("timeout = 90" in text) == is_quoted


def test_a_search_loses_the_lines_of_a_file_that_was_written_afresh(api):
    found = "a.py:4:REQUEST_TIMEOUT = 30  # in seconds\nb.py:9:wait_for(REQUEST_TIMEOUT)\n"
    messages = step(1, found + code(30), tool="grep", arguments={"pattern": "TIMEOUT"})
    written = {"path": "a.py", "content": "REQUEST_TIMEOUT = 60"}
    messages += step(2, "ok", tool="write", arguments=written)
    question = [assistant("Done."), user("Who uses REQUEST_TIMEOUT?")]
    text = later(api, *messages, *ordinary(range(20)), *question).text
    assert "wait_for(REQUEST_TIMEOUT)" in text
    assert "REQUEST_TIMEOUT = 30" not in text


def test_an_excerpt_says_if_its_file_has_changed_since(api):
    script = "python -c \"open('src/file_1.py', 'w').write(text)\""
    messages = opening() + bash(0, "ls", "src") + step(1, code(9)) + step(2, code(9, 2))
    messages += bash(50, script, "") + bash(51, "ls -a", "src")
    large = [m for n in (20, 21, 22) for m in step(n, str(n) * 1800)]
    sent = send(messages + large, 11000, api=api)
    assert f"From read src/file_1.py {markers.CHANGED_SINCE}:" in sent.text
    assert sent.text.count(markers.CHANGED_SINCE) == 1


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
    assert all(re.search(rf'(write |")src/part_{number}.py', named) for number in range(20))
    assert then != "ls" or sent.size.tokens > 28672 / 3
    assert "check_" not in sent.said_by("user")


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


@pytest.mark.parametrize(
    "refusal",
    [
        "[Operation Cancelled] User did not allow tool call.",
        "Permission to use Bash has been denied.",
        "Tool call was not approved.",
        "Blocked by user.",
        "[Request interrupted by user for tool use]",
        '{"status": "denied"}',
    ],
)
def test_other_agents_refusals_stay_too(api, refusal):
    refused = bash(1, "git push --force", f"{refusal} Never rewrite that branch.")
    text = later(api, *refused, *ordinary(range(200, 300))).said_by("tool")
    assert f"{refusal} Never rewrite that branch." in text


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
    started = bash(1, "npm run dev", f"Process running with session ID 48213\nOutput:\n{LOG}")
    assert "48213" in later(api, *started, *ordinary(range(200, 300))).text
    ended = step(2, "Process exited with code 0", tool="write_stdin", arguments={"id": 48213})
    assert "48213" not in later(api, *started, *ended, *ordinary(range(200, 300))).text


@pytest.mark.parametrize(
    ("tool", "arguments"),
    [("KillShell", {"shell_id": "job_7"}), ("bash", {"command": "kill job_7"})],
)
def test_a_job_that_was_killed_is_not_shown_as_running(api, tool, arguments):
    messages = bash(1, "npm run dev", "Command running in background with ID: job_7")
    assert "running in" in later(api, *messages, *ordinary(range(200, 400))).text
    messages += step(2, "Done.", tool=tool, arguments=arguments)
    assert "running in" not in later(api, *messages, *ordinary(range(200, 400))).text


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
        shot = [{"type": "text", "text": "The image from the tool:"}, image(400, n)]
        messages += step(n, shot) if sent_as == "result" else [*step(n, "Taken."), user(shot)]
    body = send(messages, 1400, api=api).body.decode()
    in_view = [n for n in (99, *range(20)) if image(400, n)["image_url"]["url"][-300:] in body]
    assert (in_view[0], in_view[-1]) == (99, 19)
    assert len(in_view) < 12
