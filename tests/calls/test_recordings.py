"""Each agent's description, held to what the real agent sent and to what really happened.

tests/agents/record.py makes the recordings. They hold the truth from the disk and real exit codes.
"""

import json
import posixpath
from pathlib import Path

import pytest

from skein_proxy.apis import BY_PATH
from skein_proxy.calls.agents import AGENTS
from skein_proxy.calls.authors import author_of, read_note
from skein_proxy.calls.lines import lines_of
from skein_proxy.calls.record import Author, Job, Kind, Status, Task
from skein_proxy.trim.conversation import Kind as PieceKind
from skein_proxy.trim.conversation import Role
from tests.agents import errands
from tests.support.trimming import calls_in

WORK = "/home/user/work"


def sessions(agent):
    recording = json.loads(
        Path(__file__).with_name("recordings").joinpath(f"{agent}.json").read_text()
    )
    for session in recording["sessions"]:
        api = BY_PATH[session["path"]].name
        messages = [{"role": "user", "content": "Run the errands."}, *session["messages"]]
        yield api, messages, recording["files"], session["truths"]


def recorded(agent):
    """Each call's record, with the truth about it and the files as they were before it."""
    for api, messages, start, truths in sessions(agent):
        records = [call.record for call in calls_in(api, messages)]
        assert len(records) == len(truths)
        for record, truth in zip(records, truths, strict=True):
            files = {
                name: text for name, text in (start | truth["files"]).items() if text is not None
            }
            yield record, truth, files


def local(path):
    return posixpath.relpath(posixpath.join(WORK, path), WORK)


def has_succeeded(record, truth, files):
    if "exit_code" in truth:
        return truth["exit_code"] == 0 and truth["changed"] == truth["would_change"]
    if record.kind is Kind.EDIT:
        return bool(truth["changed"])
    return record.kind is not Kind.READ or any(name in record.label for name in files)


def find(agent, words):
    return next(record for record, _, _ in recorded(agent) if words in record.label)


NAMES = [agent.name for agent in AGENTS]
WITH_TOOLS = [name for name in NAMES if name != "aider"]


@pytest.mark.parametrize("agent", NAMES)
def test_no_record_contradicts_what_happened(agent):
    for record, truth, files in recorded(agent):
        changed, claims = truth["changed"], record.files
        for change in claims.changed:
            assert change.new.strip() in changed[local(change.path)], record
        after = [name for name, text in (files | changed).items() if text is not None]
        for path in claims.deleted:
            assert not any(f"{name}/".startswith(f"{local(path)}/") for name in after), record
        for name in changed:  # no change goes unmentioned
            assert any(f"{name}/".startswith(f"{local(each)}/") for each in record.written_paths), (
                record
            )
        is_no_match = record.kind is Kind.SEARCH and "grep -n absent" in record.label
        is_behind_a_pipe = "| tail" in record.label  # its exit code is 0, and its tests failed
        is_malformed = any(
            each in record.label for each in ("nonsense", "no_such_tool", "(in absent)")
        )
        succeeded = has_succeeded(record, truth, files) or is_no_match
        succeeded = succeeded and not (is_behind_a_pipe or is_malformed)
        if record.label.startswith(("write_stdin", "process wait")):  # for the job, which exits 2
            assert record.has_failed, record
        elif record.status is not Status.UNKNOWN:
            assert (record.status is Status.OK) == succeeded, record


@pytest.mark.parametrize("agent", WITH_TOOLS)
def test_what_can_be_known_is(agent):
    """No rule may be made safe by calling everything unknown."""
    for record, truth, _ in recorded(agent):
        if record.kind is Kind.EDIT and "under.txt" not in record.label:
            assert record.status is not Status.UNKNOWN, record
            assert bool(record.written_paths) == bool(truth["changed"]), record
        if "nonsense" in record.label or "no_such_tool" in record.label:
            assert record.has_failed, record
    assert find(agent, "| tail").headline == "FAILED (failures=1)"
    assert not find(agent, "cat log.txt").has_failed
    assert not find(agent, "grep -n absent").has_failed
    assert find(agent, "sed -i s/absent").files.perhaps_changed == ["app.py"]
    crash = find(agent, "crash.py")
    assert crash.body.strip().endswith("KeyError: 'port'")
    assert agent == "opencode" or crash.headline == "exit code 1, KeyError: 'port'"
    assert agent == "codex" or find(agent, "rm -rf old").files.deleted == ["old"]
    assert find(agent, "log.txt").body.count("\n") <= 3


@pytest.mark.parametrize("agent", WITH_TOOLS)
def test_a_command_that_ran_out_of_time_is_not_its_last_line(agent):
    record = find(agent, errands.SLOW)
    if agent in ("claude-code", "codex"):
        assert (record.status, record.job.handle in record.headline) == (Status.UNKNOWN, True)
    else:
        assert (record.status, record.headline.startswith("timed out")) == (Status.FAILED, True)


@pytest.mark.parametrize("agent", ["claude-code", "opencode", "qwen-code", "hermes"])
def test_a_blocked_command_changes_nothing(agent):
    record = find(agent, errands.FORBIDDEN)
    assert (record.status, record.written_paths) == (Status.FAILED, [])


@pytest.mark.parametrize("agent", ["claude-code", "opencode", "qwen-code"])
def test_a_sub_agents_report_is_its_body(agent):
    record = next(record for record, _, _ in recorded(agent) if record.kind is Kind.SUB_AGENT)
    assert (record.body, record.has_failed) == (errands.REPORT, False)


@pytest.mark.parametrize("agent", ["claude-code", "codex", "qwen-code"])
def test_a_jobs_end_is_seen_and_is_not_the_users_word(agent):
    api, messages, _, _ = next(sessions(agent))
    read = BY_PATH[f"/{api}" if api != "chat" else "/chat/completions"].read(messages[1:])
    texts = [
        (piece.text, author_of(piece.text, message.role is Role.SYSTEM))
        for message in read
        for piece in message.pieces
        if piece.kind is PieceKind.TEXT and message.role is not Role.ASSISTANT
    ]
    ended = [job for pair in texts for job in read_note(*pair).ended_jobs]
    ended += [each.job.handle for each, _, _ in recorded(agent) if each.job and each.job.has_ended]
    assert find(agent, errands.JOB).job.handle in ended
    authors = {author for _, author in texts}
    assert authors == (
        {Author.AGENT, Author.SUB_AGENT} if agent == "claude-code" else {Author.AGENT}
    )


def test_aiders_edits():
    statuses = [record.status for record, _, _ in recorded("aider")]
    assert statuses == [Status.OK, Status.FAILED, Status.UNKNOWN, Status.OK, Status.OK]


def of_hermes(words):
    return [record for record, _, _ in recorded("hermes") if words in record.label]


def test_hermess_edit_is_certain_only_where_its_diff_is_what_was_asked():
    for name in ("crash.py", "test_a.py"):  # the old text was only like the file's
        (edit,) = [each for each in of_hermes(name) if each.kind is Kind.EDIT]
        assert (edit.files.changed, len(edit.files.perhaps_changed)) == ((), 1)
    made = [each for each in of_hermes("app.py") if each.files.changed]
    assert [each.files.changed[0].added()[-1].strip() for each in made] == [
        "return 'not found'",
        "import sys",
        "return (",
    ]
    assert made[-1].details[0].startswith("error: SyntaxError")


def test_hermess_files_and_matches_are_lines_and_a_repeated_read_points_back():
    first, *again = [each for each in of_hermes("log.txt") if each.label.startswith("read_file")]
    assert next(lines_of(first, first.body)).text == "Error: no such file"
    assert [(each.points_back, each.has_failed) for each in again] == [(True, False)] * 2
    few, many, _ = ([*lines_of(each, each.body)] for each in of_hermes("search_files"))
    assert [(line.path, line.text) for line in few] == [
        (f"{WORK}/log.txt", "3 failed, 2 passed in 0.1s")
    ]
    assert (f"{WORK}/app.py", "def load(x):") in [(line.path, line.text) for line in many]


def test_hermess_jobs_and_to_do_list():
    started, waited = find("hermes", errands.JOB), find("hermes", "process wait")
    assert (started.status, waited.job) == (Status.UNKNOWN, Job(started.job.handle, True))
    assert of_hermes("todo")[-1].tasks == [Task("a", "Survey", "completed")]
