"""opencode 1.19.5. It gives no exit code, so most commands' status is unknown."""

import re

from skein_proxy.calls.agent import Agent, Result, Tool, wordings
from skein_proxy.calls.record import Author, Kind, Status

_FILE = re.compile(r"<path>.*?</path>\n<type>\w+</type>\n<(\w+)>\n(.*)</\1>\s*$", re.DOTALL)
_END_OF_FILE = re.compile(r"\n+\(End of file - total \d+ lines\)\n$")
_STOPPED = re.compile(
    r"<shell_metadata>\n.*?(exceeding timeout|User aborted).*\n</shell_metadata>$"
)
_REPORT = re.compile(r"<task_result>\n(.*)\n</task_result>", re.DOTALL)


def _open_result(tool: Tool, text: str) -> Result | None:
    if tool.kind is Kind.READ and (file := _FILE.match(text)):
        return Result(_END_OF_FILE.sub("", file[2]), Status.OK)
    if tool.kind is Kind.SUB_AGENT and (report := _REPORT.search(text)):
        return Result(report[1])
    if tool.command and (stopped := _STOPPED.search(text, max(len(text) - 1000, 0))):
        cause = "timed out" if "timeout" in stopped[1] else "stopped by the user"
        return Result(text[: stopped.start()], Status.FAILED, cause=cause)
    return Result("") if tool.command and text == "(no output)" else None


AGENT = Agent(
    "opencode",
    tools={
        "read": Tool(Kind.READ, "filePath"),
        "edit": Tool(Kind.EDIT, "filePath", "oldString", "newString", everywhere="replaceAll"),
        "write": Tool(Kind.EDIT, "filePath", whole="content"),
        "apply_patch": Tool(Kind.EDIT, patch="patchText"),
        "bash": Tool(Kind.COMMAND, command="command", folder="workdir"),
        "task": Tool(Kind.SUB_AGENT),
        "skill": Tool(Kind.LOAD),
        "todowrite": Tool(Kind.TODO, title="content", state="status"),
    },
    open_result=_open_result,
    edit_made=wordings(
        r"Edit applied successfully\.",
        r"Wrote file successfully\.",
        r"Success\. Updated the following files:",
    ),
    file_error=wordings(
        "File not found: ",
        r"File \S+ not found$",
        "Could not find oldString",
        "Found multiple matches for oldString",
        "apply_patch verification failed: ",
    ),
    never_run=wordings(
        r"The \w+ tool was called with invalid arguments",
        "The arguments provided to the tool are invalid",
        "The user has specified a rule which prevents you",
    ),
    refused=wordings("The user rejected permission to use this specific tool call"),
    mode_begins=wordings("Plan Mode - System Reminder"),
    mode_ends=wordings("Your operational mode has changed from plan to build"),
    authors=((wordings("<skill_content name="), Author.SKILL),),
    folder=re.compile(r"<env>\n *Working directory: (.+)"),
)
