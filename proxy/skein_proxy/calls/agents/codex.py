"""Codex 0.177.4. It reads and searches with the shell, and edits with `apply_patch`."""

import re

from skein_proxy.calls import envelopes
from skein_proxy.calls.agent import Agent, Result, Tool, wordings
from skein_proxy.calls.record import Author, Job, Kind, Status

# A patch's result has two such headers.
_HEADER = re.compile(
    r"(?:(?:(?:Chunk ID|Wall time|Original token count|Exit code): .*\n|Process .*\n)+"
    r"Output:\n?){1,2}"
)
_EXIT_CODE = re.compile(r"(?:Process exited with code|Exit code:) (-?\d+)")
_SESSION = re.compile(r"Process running with session ID (\d+)")


def _open_result(tool: Tool, text: str) -> Result | None:
    header = _HEADER.match(text)
    if header is None:
        return envelopes.open_envelope(envelopes.parsed(text)) if tool.patch else None
    body = text[header.end() :]
    if session := _SESSION.search(header[0]):
        return Result(body, cause=f"still running, as session {session[1]}", job=Job(session[1]))
    code = _EXIT_CODE.search(header[0])
    # A patch that failed while it was writing may have changed its first files.
    is_partial = body.startswith("Failed to write file")
    status = Status.FAILED if is_partial else Status.UNKNOWN
    return Result(body, status, exit_code=int(code[1]) if code else None, is_altered=is_partial)


AGENT = Agent(
    "codex",
    tools={
        "exec_command": Tool(Kind.COMMAND, command="cmd", folder="workdir"),
        "write_stdin": Tool(Kind.COMMAND, job="session_id"),
        "apply_patch": Tool(Kind.EDIT, patch="input"),
        "update_plan": Tool(Kind.TODO, title="step", state="status"),
    },
    open_result=_open_result,
    edit_made=wordings(r"Success\. Updated the following files:"),
    never_run=wordings(
        "apply_patch verification failed: ",
        "patch rejected: ",
        "approval request failed",
        "exec_command failed: CreateProcess",
        "unsupported call: ",
        "failed to parse function arguments: ",
    ),
    authors=(
        (wordings("<subagent_notification>"), Author.SUB_AGENT),
        (wordings("<skill>"), Author.SKILL),
        (wordings(r"# AGENTS\.md instructions", "<user_shell_command>"), Author.AGENT),
    ),
    project_notes=wordings(r"^# AGENTS\.md instructions"),
    listing=re.compile(r"### Available skills\n((?:- .+\n)+)"),
    folder=re.compile(r"<environment_context>\s*<cwd>(.+)</cwd>"),
)
