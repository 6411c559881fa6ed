"""Qwen Code 0.35.1. A command's result is labelled lines."""

import re

from skein_proxy.calls.agent import Agent, Result, Tool, wordings
from skein_proxy.calls.record import Job, Kind, Status

_COMMAND = re.compile(
    r"(?:Command: .*?\n)?Directory: [^\n]*\nOutput[^\n:]*: (.*)\n(?:Execution )?Error: (.*?)\n"
    r"Exit Code: (\S+)\nSignal: (\S+)\n",
    re.DOTALL,
)
_STOPPED = re.compile(r"Command (timed out|was cancelled)[^\n]*\n?")
_JOB = re.compile(r"Background shell started\.\nid: (\w+)")
_NONE = ("(none)", "(empty)")
_ALTERED = "User modified the "


def _open_result(tool: Tool, text: str) -> Result | None:
    if tool.kind is Kind.EDIT:
        return Result(text, is_altered=_ALTERED in text)
    if not tool.command:
        return None
    if stopped := _STOPPED.match(text):
        return Result(text[stopped.end() :], Status.FAILED, cause=stopped[1])
    if job := _JOB.match(text):
        return Result("", cause=f"running in the background with ID {job[1]}", job=Job(job[1]))
    if (command := _COMMAND.match(text)) is None:
        return None
    output, error, code, signal = command.groups()
    body = "\n".join(each for each in (output, error) if each not in _NONE)
    if code.isdecimal():
        return Result(body, exit_code=int(code))
    return (
        Result(body, Status.FAILED, cause=f"signal {signal}")
        if signal not in _NONE
        else Result(body)
    )


AGENT = Agent(
    "qwen-code",
    tools={
        "read_file": Tool(Kind.READ, "file_path"),
        "edit": Tool(Kind.EDIT, "file_path", "old_string", "new_string", everywhere="replace_all"),
        "write_file": Tool(Kind.EDIT, "file_path", whole="content"),
        "run_shell_command": Tool(Kind.COMMAND, command="command", folder="directory"),
        "task_stop": Tool(Kind.OTHER, job="task_id", stops_job=True),
        "agent": Tool(Kind.SUB_AGENT),
        "exit_plan_mode": Tool(Kind.OTHER, plan="plan"),
        "skill": Tool(Kind.LOAD),
        "tool_search": Tool(Kind.LOAD),
    },
    open_result=_open_result,
    edit_made=wordings(r"The file: .+ has been updated\.", "Successfully (?:created|overwrote) "),
    file_error=wordings(
        r"File not found: [^\n]+$",
        "Failed to edit[,.] ",
        r"Could not stat \S+ to verify prior read",
    ),
    never_run=wordings(
        r"params(?:/\S+)? must ",
        r'Tool "[^"]+" (?:not found in registry|was not run: )',
        r'Qwen Code requires permission to use "[^"]+", but that permission was declined',
        "spawn bash ENOENT",
    ),
    refused=wordings(r"\[Operation Cancelled\] Reason: "),
    mode_ends=wordings(r"^User approved\.", "approval mode changed outside the approved"),
    wrapper="tool_call",
    listing=re.compile(r"Skill tool\.\n\n(<available_skills>.*</available_skills>)", re.DOTALL),
    folder=re.compile(r"I'm currently working in the directory: (.+)"),
)
