"""Cline 3.0.76. A result is one line of JSON, with an object for each file or command."""

import re

from skein_proxy.calls import envelopes
from skein_proxy.calls.agent import Agent, Result, Tool, wordings
from skein_proxy.calls.record import Author, Kind, Status

_EXIT_CODE = re.compile(r"\[Command exited with code (-?\d+)\]\n*")
_TIMED_OUT = "Command timed out after"


def _open_result(tool: Tool, text: str) -> Result | None:
    value = envelopes.parsed(text)
    parts = value if isinstance(value, list) else [value]
    if not (parts and all(isinstance(part, dict) and "query" in part for part in parts)):
        return None
    result, bodies = Result("", Status.OK), []
    for part in parts:
        body, error = str(part.get("result") or ""), str(part.get("error") or "")
        if code := _EXIT_CODE.match(body):
            body, result.exit_code = body[code.end() :], int(code[1])
        elif _TIMED_OUT in error:
            result.status, result.cause = Status.FAILED, "timed out"
        elif part.get("success") is not True:
            result.status, body = Status.FAILED, "\n".join(filter(None, [body, error]))
        bodies.append(f"{part['query']}:\n{body}" if len(parts) > 1 else body)
    result.body = "\n".join(bodies)
    return result


AGENT = Agent(
    "cline",
    tools={
        "read_files": Tool(Kind.READ, "path"),
        "search_codebase": Tool(Kind.SEARCH),
        "editor": Tool(Kind.EDIT, "path", "old_text", "new_text"),
        "run_commands": Tool(Kind.COMMAND, command="commands"),
        "spawn_agent": Tool(Kind.SUB_AGENT),
    },
    open_result=_open_result,
    never_run=wordings(
        r'\{"error":"(?:Tool call \S+ was rejected before execution|Tool \S+ requires approval)',
        r'\{"error":"\u2716 Invalid input',
    ),
    refused=wordings(r'\{"error":"[^\n]{0,200}was rejected by the user and not executed'),
    authors=((wordings("<user_input[ >]"), Author.USER),),
    folder=re.compile(r"\d\. Working Directory: (.+)\n</env>"),
)
