"""Hermes 0.19.0. A result is one line of JSON, which notes or the user's words may follow."""

import re
from typing import Any

from skein_proxy.calls import envelopes
from skein_proxy.calls.agent import Agent, Result, Tool, wordings
from skein_proxy.calls.record import Author, Job, Kind, Status, Task

_LOOP_WARNING = r"\n\n\[Tool loop (?:warning|hard stop): .*\]"
_ENVELOPE = re.compile(rf"(\{{.*\}})(?:{_LOOP_WARNING}|\n\n\[Hint: .*\])*\s*")
_LINE_PAST_END = re.compile(r"\n\d+\|\Z")
_STOPPED = re.compile(r"\[Command (timed out|interrupted)[^\n]*\]\s*\Z")
_PARTLY_MADE = ("Apply phase failed", "Post-write verification failed")
_NOT_RUN = r'\{"output": "", "exit_code": -1, "error": "'

Fields = dict[str, Any]


def _open_result(tool: Tool, text: str) -> Result | None:
    envelope = _ENVELOPE.fullmatch(text)
    fields = envelopes.parsed(envelope[1]) if envelope else None
    opener = _OPENERS.get(tool.kind)
    return opener(fields) if opener and fields else None


def _text(fields: Fields, *keys: str) -> str:
    return "\n".join(str(fields[key]) for key in keys if fields.get(key))


def _records(value: Any) -> list[Fields]:
    return [each for each in value if isinstance(each, dict)] if isinstance(value, list) else []


def _of_read(fields: Fields) -> Result | None:
    if "dedup" in fields or "already_read" in fields:
        return Result(_text(fields, "message", "error"), points_back=True)
    if not fields.keys() >= {"total_lines", "file_size"}:
        return None
    if fields.get("error"):
        return Result(_text(fields, "error"), Status.FAILED)
    lines = _LINE_PAST_END.sub("", _text(fields, "content"))
    return Result("\n".join(filter(None, [lines, _text(fields, "hint")])), Status.OK)


def _of_search(fields: Fields) -> Result | None:
    if "total_count" not in fields or "counts" in fields or fields.get("error"):
        return None
    lines = [
        f"{each.get('path')}:{each.get('line')}:{each.get('content')}"
        for each in _records(fields.get("matches"))
    ]
    path = ""
    for row in filter(None, _text(fields, "matches_text").split("\n")):
        if row.startswith("  "):
            lines.append(f"{path}:{row.lstrip().replace(': ', ':', 1)}")
        else:
            path = row
    files = fields.get("files")
    lines += map(str, files) if isinstance(files, list) else ()
    if fields.get("truncated"):
        lines.append("truncated: true")
    return Result("\n".join(lines) or "total_count: 0", Status.OK)


def _of_edit(fields: Fields) -> Result | None:
    """An edit's old text need only be like the file's, and its new text may be indented anew."""
    if not fields.keys() & {"success", "bytes_written"}:
        return None
    if error := _text(fields, "error"):
        return Result(error, Status.FAILED, is_altered=error.startswith(_PARTLY_MADE))
    if "files_modified" not in fields:
        return None
    lint = fields.get("lint")
    checks = _records([lint, *lint.values()]) if isinstance(lint, dict) else []
    problems = [f"error: {each.get('output')}" for each in checks if each.get("status") == "error"]
    diff = _text(fields, "diff")
    made = diff.rstrip("\n") or f"bytes_written: {fields.get('bytes_written')}"
    return Result("\n".join([made, *problems]), Status.OK, diff=diff)


def _of_command(fields: Fields) -> Result | None:
    body, code = _text(fields, "output", "output_preview", "error"), fields.get("exit_code")
    handle, state = _text(fields, "session_id"), fields.get("status")
    if body == "Background process started":  # its exit code is that of the start
        return Result("", cause=f"running in the background with ID {handle}", job=Job(handle))
    if state == "killed":
        return Result(body, job=Job(handle, has_ended=True))
    if type(code) is not int or not fields.keys() & {"output", "output_preview"}:
        return None
    if code and (stopped := _STOPPED.search(body, max(len(body) - 100, 0))):
        return Result(body[: stopped.start()], Status.FAILED, cause=stopped[1])
    return Result(body, exit_code=code)


def _of_to_do(fields: Fields) -> Result | None:
    """A call may change only some items, but its result lists them all."""
    items = _records(fields.get("todos"))
    tasks = [Task(*(_text(each, key) for key in ("id", "content", "status"))) for each in items]
    return Result(envelopes.open_record(fields).body, tasks=tasks) if tasks else None


def _of_sub_agent(fields: Fields) -> Result | None:
    if fields.get("status") == "dispatched":
        return Result("", cause=f"running in the background as {fields.get('delegation_id')}")
    return None


_OPENERS = {
    Kind.READ: _of_read,
    Kind.SEARCH: _of_search,
    Kind.EDIT: _of_edit,
    Kind.COMMAND: _of_command,
    Kind.TODO: _of_to_do,
    Kind.SUB_AGENT: _of_sub_agent,
}

AGENT = Agent(
    "hermes",
    tools={
        "read_file": Tool(Kind.READ, "path"),
        "search_files": Tool(Kind.SEARCH),
        "patch": Tool(
            Kind.EDIT, "path", "old_string", "new_string", everywhere="replace_all", patch="patch"
        ),
        "write_file": Tool(Kind.EDIT, "path", whole="content"),
        "terminal": Tool(Kind.COMMAND, command="command", folder="workdir"),
        "process": Tool(Kind.COMMAND, job="session_id"),
        "todo": Tool(Kind.TODO, title="content", state="status"),
        "delegate_task": Tool(Kind.SUB_AGENT),
        "skill_view": Tool(Kind.LOAD),
        "tool_search": Tool(Kind.LOAD),
        "tool_describe": Tool(Kind.LOAD),
        "skill_manage": Tool(Kind.OTHER),
        "session_search": Tool(Kind.OTHER),  # of old conversations, and so no core tool
    },
    open_result=_open_result,
    never_run=wordings(
        r"Tool '[^']+' does not exist\. Available tools: ",
        _NOT_RUN + r'[^\n]*"status": "(?:blocked|disabled|pending_approval)"',
        _NOT_RUN + "Invalid command: ",
    ),
    refused=wordings(_NOT_RUN + "BLOCKED: (?:User denied this|Command denied by user)"),
    wrapper="tool_call",
    keeps_folder=True,
    before_appended=re.compile(
        rf"\{{.*\}}(?:{_LOOP_WARNING})?"
        r"(?=\n\n\[(?:OUT-OF-BAND USER MESSAGE|Subdirectory context discovered: ))"
    ),
    authors=(
        (wordings(r"\[ASYNC DELEGATION (?:BATCH )?COMPLETE"), Author.SUB_AGENT),
        (wordings(r"\[IMPORTANT: The user has invoked the "), Author.SKILL),
        (wordings(r"\[IMPORTANT: Background process ", r"\[System: "), Author.AGENT),
    ),
    folder=re.compile(r"\nUser home directory: .+\nCurrent working directory: (.+)"),
    ended_job=re.compile(r"\[IMPORTANT: Background process (\w+) [\w .]+ \(exit code "),
)
