"""Claude Code 2.1.358. It flags every failure with the API's `is_error`."""

import re
import textwrap

from skein_proxy.calls.agent import Agent, Result, Tool, wordings
from skein_proxy.calls.record import Author, Job, Kind, Status

_EXIT_CODE = re.compile(r"Exit code (-?\d+)(?:\n|$)")
_NO_OUTPUT = re.compile(r"\(Bash completed with no output\)$")
_IN_BACKGROUND = re.compile(
    r"(?:^Command running in background with ID: |^Async agent launched.*\nagentId: "
    r"|^Command did not complete within its \w+ timeout and was moved to the background \(ID: )"
    r"(\w+)",
    re.MULTILINE,
)
_JOB_OUTPUT = re.compile(
    r"<retrieval_status>.*?(?:<exit_code>(-?\d+)</exit_code>\s*)?<output>\n(.*)</output>", re.DOTALL
)
_BEFORE_REPORT = re.compile(r"\[Subagent hand-back\].*?follows:\n", re.DOTALL)
_NEW_TASK = re.compile(r"Task #(\w+) created successfully")
_ERROR = re.compile(r"<tool_use_error>(.*)</tool_use_error>", re.DOTALL)
_ALTERED = "The user modified your proposed changes"
_NOTIFICATION = r"(?:\s*<system-reminder>\s*)?(?:\[SYSTEM NOTIFICATION.*?)?\s*<task-notification>"


def _open_result(tool: Tool, text: str) -> Result | None:
    if error := _ERROR.match(text):
        return Result(error[1], Status.FAILED, was_run=False)
    if tool.kind is Kind.EDIT:
        return Result(text, is_altered=_ALTERED in text)
    if tool.kind in (Kind.COMMAND, Kind.SUB_AGENT) and (job := _IN_BACKGROUND.search(text)):
        cause = f"running in the background with ID {job[1]}"
        return Result(text[: job.start()], cause=cause, job=Job(job[1]))
    if tool.command:
        if code := _EXIT_CODE.match(text):
            return Result(text[code.end() :], exit_code=int(code[1]))
        return Result("" if _NO_OUTPUT.match(text) else text, Status.OK)
    if output := _JOB_OUTPUT.match(text):
        return Result(output[2], exit_code=int(output[1]) if output[1] else None)
    if tool.kind is Kind.SUB_AGENT:
        report = text[start.end() :] if (start := _BEFORE_REPORT.match(text)) else text
        return Result(textwrap.dedent(report.rpartition("\nagentId: ")[0] or report))
    task = _NEW_TASK.match(text)
    return Result(text, task=task[1] if task else "")


AGENT = Agent(
    "claude-code",
    tools={
        "Read": Tool(Kind.READ, "file_path"),
        "Grep": Tool(Kind.SEARCH),
        "Glob": Tool(Kind.SEARCH),
        "Edit": Tool(Kind.EDIT, "file_path", "old_string", "new_string", everywhere="replace_all"),
        "Write": Tool(Kind.EDIT, "file_path", whole="content"),
        "Bash": Tool(Kind.COMMAND, command="command"),
        "TaskOutput": Tool(Kind.COMMAND, job="task_id"),
        "TaskStop": Tool(Kind.OTHER, job="task_id", stops_job=True),
        "KillShell": Tool(Kind.OTHER, job="shell_id", stops_job=True),
        "Agent": Tool(Kind.SUB_AGENT),
        "Task": Tool(Kind.SUB_AGENT),
        "Skill": Tool(Kind.LOAD),
        "ToolSearch": Tool(Kind.LOAD),
        "TodoWrite": Tool(Kind.TODO, title="content", state="status"),
        "TaskCreate": Tool(Kind.TODO, title="subject", about="description"),
        "TaskUpdate": Tool(Kind.TODO, title="subject", state="status", task="taskId"),
        "AskUserQuestion": Tool(Kind.OTHER),
        "ExitPlanMode": Tool(Kind.OTHER, plan="plan"),
    },
    open_result=_open_result,
    edit_made=wordings(r"The file .+ has been updated", "File created successfully at: "),
    file_error=wordings(r"File does not exist\."),
    never_run=wordings(
        "<tool_use_error>(?:InputValidationError|Error: No such tool)",
        r"Claude requested permissions to [^\n]+, but you haven't granted it",
        r"[^\n]{1,300} needs approval\. [^\n]*Claude Code ",
        r"Permission to use [^\n]+ has been denied",
    ),
    refused=wordings("The user doesn't want to proceed with this tool use"),
    mode_begins=wordings("Plan mode (?:is|still) active", "^Entered plan mode"),
    mode_ends=wordings("You have exited plan mode", "^User has approved (?:your plan|exiting)"),
    project_notes=wordings(r"Contents of \S+\.md\b"),
    keeps_folder=True,
    authors=(
        # Qwen Code's notifications have this form too, and give a shell job a result.
        (wordings(_NOTIFICATION + r"(?!.*<kind>shell).*?<result>"), Author.SUB_AGENT),
        (wordings(_NOTIFICATION), Author.AGENT),
        (wordings("Base directory for this skill: "), Author.SKILL),
        (
            wordings(r"<command-(?:name|message)>", r".{0,20}The user sent a new message"),
            Author.USER,
        ),
        (wordings(r"\w+ hook feedback:", "This session is being continued from a"), Author.AGENT),
        (wordings(r"\[Request interrupted by user[^\n]*\]$", r"Tool loaded\.$"), Author.AGENT),
    ),
    folder=re.compile(r"Primary working directory: (.+)"),
    report=re.compile(r"\n<result>(.*)</result>", re.DOTALL),
    listing=re.compile(
        r"^(?:The following skills are available for use with the Skill tool"
        r"|Available agent types for the Agent tool):\n+((?:.+\n?)+)",
        re.MULTILINE,
    ),
    ended_job=re.compile(r"<task-notification>\s*<task-id>([\w-]+)</task-id>"),
    changed_file=re.compile(r"(?<![^\s>])([^\s>]+) changed on disk since you last read it"),
)
