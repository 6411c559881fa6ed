"""pi 1.12.0. Its `bash` has opencode's name and arguments, so no exit code does not prove a 0."""

import re

from skein_proxy.calls.agent import Agent, Result, Tool, wordings
from skein_proxy.calls.record import Author, Kind, Status

_LAST_LINE = re.compile(
    r"Command (?:exited with code (-?\d+)|(timed out) after \d+ seconds|aborted)"
)


def _open_result(tool: Tool, text: str) -> Result | None:
    output, _, last = text.rpartition("\n")
    ending = _LAST_LINE.fullmatch(last) if tool.command else None
    if ending is None:
        return None
    body = "" if output.strip() == "(no output)" else output
    if ending[1]:
        return Result(body, exit_code=int(ending[1]))
    return Result(body, Status.FAILED, cause=ending[2] or "stopped by the user")


AGENT = Agent(
    "pi",
    tools={
        "read": Tool(Kind.READ, "path", first_line="offset"),
        "edit": Tool(Kind.EDIT, "path", "oldText", "newText"),
        "write": Tool(Kind.EDIT, "path", whole="content"),
        "bash": Tool(Kind.COMMAND, command="command"),
    },
    open_result=_open_result,
    edit_made=wordings("Successfully (?:replaced|wrote) "),
    file_error=wordings(
        r"E[A-Z]{3,}: [^\n]+'$",  # Node's errors
        "Could not find the exact text in ",
        r"Found \d+ occurrences of the text in ",
        "Could not edit file: ",
    ),
    never_run=wordings(
        'Validation failed for tool "', r"Tool \S+ not found$", "Tool execution was blocked"
    ),
    authors=((wordings("<skill name="), Author.SKILL),),
    folder=re.compile(r"<cwd>\n(.+)\n</cwd>"),
)
