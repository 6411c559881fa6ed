"""What is claimed of a call. test_recordings has each agent's own wordings."""

import json

import pytest

from skein_proxy.calls.arguments import arguments_in
from skein_proxy.calls.authors import author_of
from skein_proxy.calls.reading import is_core_tool, read_call
from skein_proxy.calls.record import Author, Job, Kind, Status

LOG = "\n".join(f"compiled module {n} in {n * 7} ms" for n in range(40))
EDIT = {"path": "a.py", "old": "x = 1", "new": "x = 2"}


def record_of(name, arguments, result):
    return read_call(name, arguments_in(json.dumps(arguments)), result)


def bash(command, result):
    return record_of("bash", {"command": command}, result)


def short(value):
    return value if isinstance(value, str) and len(value) < 20 else ""


@pytest.mark.parametrize(
    ("result", "cause"),
    [
        (f"src/a.ts(3,1): error TS2322: wrong type\n{LOG}\n12 passed", "TS2322"),
        (f"{LOG}\n  1 failed\n    pager.spec.ts:3 closes\n  12 passed (3.2s)", "1 failed"),
        (f"FAIL src/a.test.js\n{LOG}\nTests: 2 failed, 9 passed, 11 total\nTime: 3 s", "2 failed"),
        (f"{LOG}\n[INFO] BUILD FAILURE\n{LOG}", "BUILD FAILURE"),
        (f"--- FAIL: TestClose (0.01s)\n{LOG}\nFAIL\nok  \tpager 0.1s", "TestClose"),
        (f"{LOG}\nRan 9 tests in 0.1s\n\nFAILED (failures=3)", "failures=3"),
        (f"a.ts(3,1): error TS2322: wrong type\n{LOG}\nnpm error code 2", "TS2322"),
        (f"{LOG}\n12 passed\n ELIFECYCLE Command failed with exit code 1.", "exit code 1"),
        (f"{LOG}\nTests \x1b[31m1 failed\x1b[39m | 12 passed", "Tests 1 failed"),
        (f"Exit code 1\n{LOG}\napi:test: 12 pass\nerror: script exited", "error: script"),
        (f"Exit code 1\nunknown flag: --stat\n{LOG}\nSee https://example.org", "unknown flag"),
        (f"{LOG}\n12 passed\n\nCommand aborted", "stopped"),
        (f'{{"output": {json.dumps(LOG)}, "metadata": {{"exit_code": 137}}}}', "137"),
        ("<returncode>1</returncode>\n<output>\n</output>", "exit code 1"),
    ],
    ids=short,
)
def test_evidence_of_a_failure_beats_a_success_and_gives_its_cause(result, cause):
    record = bash("make check", result)
    assert record.has_failed
    assert cause in record.headline


@pytest.mark.parametrize(
    ("command", "result"),
    [
        ("pytest", f"INFO user denied access\n{LOG}\n12 passed, 0 failed in 1.2s"),
        ("mvn test", f"ERROR job 7 status=FAILED\n{LOG}\nBUILD SUCCESS"),
        ("jest", f"Error: logged on purpose\n \u2713 counts 2 errors\n{LOG}\n9 passed"),
        ("bun test", f"[Limiter] Task 2 failed: 101 | boom\n{LOG}\n 1290 pass\n 0 fail"),
        ("mocha", "  \u2714 returns exit code 1 on bad input\n12 passing"),
        ("rspec", f"  returns a 404 error\n{LOG}\n12 examples, 0 failures"),
        ("ruff check --fix", "Found 3 errors (3 fixed, 0 remaining)."),
        ("git commit", "[main 4f2a9c1] Fix 3 failing tests\n 1 file changed"),
        ("git log", "4f2a9c1 Fix exit code 1 on empty input"),
        ("git add -A && git diff --cached", "+try:\n+except KeyError:\n+    pass"),
        ("cat run.sh", "set -e\nexit 1"),
        ("cat ci.log", "3 failed, 2 passed in 0.1s\nExit code 1"),
        ("cat auth.py", "# Raised when the user denied consent.\nclass Denied: ..."),
        ("grep -rn 'not found' src", "src/a.py:3: raise Missing('not found')"),
        ("grep -n absent a.py", "Exit code 1"),
        ("git diff && npm run lint", "@@ -1 +1 @@\n-3 failed, 2 passed in 0.1s\n+5 passed"),
        ("tail -1 auth.log", "OAuth: user denied consent"),
    ],
    ids=short,
)
def test_words_in_data_prove_nothing(command, result):
    assert not bash(command, result).has_failed


@pytest.mark.parametrize(
    ("name", "arguments", "result"),
    [
        ("Read", {"file_path": "NOTES.md"}, "1\tEvery deploy needs approval. Ask Bob."),
        ("read", {"path": "run.json"}, '{"exit_code": 1, "stdout": "x"}'),
        ("mcp__ci__get_job", {"job": 7}, '{"id": 7, "error": "OOM killed"}'),
        ("Agent", {"prompt": "Look."}, "The user rejected the cookie banner in test 3."),
        ("ask_agent", {"text": "Why?"}, "Because it failed."),
    ],
)
def test_what_a_tool_fetched_is_no_failure_and_not_the_users_word(name, arguments, result):
    record = record_of(name, arguments, result)
    assert (record.has_failed, record.user_words) == (False, "")


def test_a_result_with_no_evidence_is_quoted_and_not_judged():
    result = f"Exit code 0\n{LOG}\nTraceback (most recent call last):\nKeyError: 3"
    assert bash("./run", result).status is Status.OK
    piped = bash("./run 2>&1 | tail", result)
    assert (piped.status, piped.headline) == (Status.UNKNOWN, "KeyError: 3")


@pytest.mark.parametrize("as_text", [json.dumps, lambda issue: issue["title"]])
def test_a_record_that_an_mcp_tool_returns_is_data(as_text):
    issue = {"title": "Parser fails on empty input", "body": "Error: failed", "ci": {"error": 1}}
    record = record_of("mcp__github__issue_write", {"title": issue["title"]}, as_text(issue))
    assert (record.status, record.written_paths) == (Status.UNKNOWN, [])


@pytest.mark.parametrize(
    ("result", "status"),
    [
        ("ok", Status.OK),
        ("Edited.", Status.OK),
        ("Successfully changed errors.py, which raised 'not found'", Status.OK),
        ('{"error": null, "success": true}', Status.OK),
        ('{"success": false}', Status.FAILED),
        ("The user refused this.", Status.FAILED),
        ("File is locked", Status.UNKNOWN),
        ("Queued for the next review.", Status.UNKNOWN),
        ("Edited a.py: 0 replacements", Status.UNKNOWN),
        ("Patch not applied", Status.UNKNOWN),
        ("Nothing was replaced in a.py", Status.UNKNOWN),
    ],
)
def test_an_edit_is_quoted_only_if_its_result_says_that_it_was_made(result, status):
    record = record_of("edit", EDIT, result)
    assert record.status is status
    assert list(record.quotable) == ["x = 2"] * (status is Status.OK)
    assert list(record.files.perhaps_changed) == ["a.py"] * (status is Status.UNKNOWN)


def test_an_edit_that_the_user_altered_is_not_quoted():
    edit = {"file_path": "a.py", "old_string": "x = 1", "new_string": "x = 2"}
    result = "The file a.py has been updated.  The user modified your proposed changes before"
    record = record_of("Edit", edit, result)
    assert (list(record.quotable), record.files.perhaps_changed) == ([], ["a.py"])


def test_one_call_may_edit_several_files():
    edits = [{"filePath": path, "old": "x", "new": "y"} for path in ("a.py", "b.py")]
    assert record_of("multi_replace", {"edits": edits}, "ok").paths == ["a.py", "b.py"]


@pytest.mark.parametrize(
    ("name", "arguments", "is_change"),
    [
        ("create_file", {"path": "a.py", "content": "x = 1"}, True),
        ("str_replace_based_edit_tool", {"path": "a.py", "file_text": "x = 1"}, True),
        ("search_and_replace", {"path": "a.py", "search": "x", "replace": "y"}, True),
        ("create_review_comment", {"path": "a.py", "content": "nit: rename"}, False),
        ("search_files", {"path": "src", "search": "x", "newer_than": "1d"}, False),
    ],
)
def test_a_path_beside_a_text_does_not_make_a_call_an_edit(name, arguments, is_change):
    assert bool(record_of(name, arguments, "ok").files.changed) == is_change


def test_a_request_that_sends_something_cannot_harmlessly_be_made_again():
    kinds = [record_of("fetch", {"url": "x", "method": verb}, "").kind for verb in ("GET", "post")]
    assert kinds == [Kind.SEARCH, Kind.OTHER]


@pytest.mark.parametrize(
    "refusal",
    [
        "The user doesn't want to proceed with this tool use. The user said:",
        "The user rejected permission to use this specific tool call with this feedback:",
        "[Operation Cancelled] Reason:",
        "Denied by the user.",
    ],
)
def test_a_refusal_has_the_users_reason_and_changes_nothing(refusal):
    record = bash("sed -i s/a/b/ a.py", f"{refusal} Never touch that file.")
    assert (record.status, record.written_paths) == (Status.FAILED, [])
    assert record.user_words.endswith("Never touch that file.")


@pytest.mark.parametrize(
    ("tool", "arguments"), [("KillShell", {"shell_id": "b7"}), ("task_stop", {"task_id": "b7"})]
)
def test_a_job_that_was_stopped_has_ended(tool, arguments):
    assert record_of(tool, arguments, "Done.").job == Job("b7", has_ended=True)


@pytest.mark.parametrize(
    ("text", "author"),
    [
        ("Why does <b>this</b> fail?", Author.USER),
        ("<user_query>Delete it.</user_query>", Author.USER),
        ("<system-reminder>Plan mode is on.</system-reminder>", Author.AGENT),
        ("Base directory for this skill: /skills/pdf\n\n# PDF", Author.SKILL),
        ("<subagent_notification>Found it.</subagent_notification>", Author.SUB_AGENT),
        ("[ASYNC DELEGATION COMPLETE \u2014 deleg_1]\nFound it.", Author.SUB_AGENT),
        ("[IMPORTANT: Background process proc_1 exited (exit code 2).\n]", Author.AGENT),
    ],
)
def test_only_the_user_is_the_user(text, author):
    assert author_of(text) is author


def test_hermess_core_tools_are_those_for_files_and_commands():
    core = {"read_file": "path", "search_files": "pattern", "patch": "mode", "terminal": "command"}
    others = {"session_search": "query", "skill_manage": "file_path", "execute_code": "code"}
    assert {name for name, key in (core | others).items() if is_core_tool(name, [key])} == {*core}


def test_what_the_user_types_while_hermes_works_is_kept_apart_from_the_result():
    words = "[OUT-OF-BAND USER MESSAGE]\nUse port 81.\n[/OUT-OF-BAND USER MESSAGE]"
    result = json.dumps({"output": f"a\n\n{words}", "exit_code": 2, "error": None})
    assert record_of("terminal", {"command": "make"}, result).appended == ""
    record = record_of("terminal", {"command": "make"}, f"{result}\n\n{words}")
    assert (record.appended, record.status) == (words, Status.FAILED)


@pytest.mark.parametrize(
    ("old", "new", "is_certain"),
    [("x = 1", "x = 2", True), ("1\n  y", "2\n  y", True), ("x=1", "x = 2", False)],
)
def test_an_edit_is_held_to_its_diff_whose_lines_are_data(old, new, is_certain):
    diff = "--- a/a.py\n+++ b/a.py\n@@ -1,3 +1,3 @@\n-  x = 1\n+  x = 2\n   y\n Error: none\n"
    result = json.dumps({"success": True, "diff": diff, "files_modified": ["a.py"]})
    record = record_of("patch", {"path": "a.py", "old_string": old, "new_string": new}, result)
    assert (bool(record.files.changed), record.written_paths) == (is_certain, ["a.py"])
    assert (record.status, list(record.details)) == (Status.OK, [])


@pytest.mark.parametrize("name", ["todo", "todowrite", "TodoWrite"])
@pytest.mark.parametrize("item", ["Ship", {"content": "Ship"}, {"title": "Ship", "status": "open"}])
def test_a_to_do_list_is_read_in_any_form_under_a_known_tools_name(name, item):
    assert [task.title for task in record_of(name, {"todos": [item]}, "ok").tasks] == ["Ship"]
