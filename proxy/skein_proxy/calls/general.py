"""The rules for any other agent. A call's kind comes from its tool's and its arguments' names."""

import re
from collections.abc import Set

from skein_proxy.calls import envelopes
from skein_proxy.calls.agent import Agent, Result, Tool, wordings
from skein_proxy.calls.arguments import Arguments
from skein_proxy.calls.record import Author, Kind

# Words in a tool's name. The first row that has one decides.
_KINDS = {
    Kind.TODO: {"todo", "todos", "todowrite"},
    Kind.LOAD: {"skill"},
    Kind.EDIT: {"edit", "editor", "write", "patch", "replace", "insert", "diff"},
    Kind.READ: {"read", "view", "cat"},
    Kind.SEARCH: {"grep", "glob", "search", "find", "ls", "list", "fetch"},
}
_MAKES_A_FILE = {"create", "save", "update"}  # beside "file"
# The words in the name of a tool whose result is what the user said.
_ASKS = {"ask", "question", "attempt", "user", "clarify"}
_ANSWERS = {*_ASKS, "followup", "completion", "request", "input"}
_TITLES = ("content", "title", "text", "description", "todos")  # of the items on a to-do list
_NAME_PART = re.compile(r"[A-Z]?[a-z]+")
_KEYS = {
    "path": re.compile(r"(?:\w*path|file|filename|target_file)s?", re.IGNORECASE),
    "command": re.compile(r"commands?|cmd", re.IGNORECASE),
    "folder": re.compile(r"workdir|cwd|directory"),
    "old": re.compile(r"old.*|search|find", re.IGNORECASE),
    "new": re.compile(r"new.*|replace|replacement|insert_text", re.IGNORECASE),
    "whole": re.compile(r"contents?|(?:file_)?text", re.IGNORECASE),
    "patch": re.compile(r"patch\w*|diff|input|", re.IGNORECASE),
}
_RETURN_CODE = re.compile(
    r"<returncode>(-?\d+)</returncode>\s*(?:<output>\n?(.*?)(?:</output>\s*)?$|(.*))", re.DOTALL
)
# A line that gives nothing but an exit code, at the start or the end of a command's result.
_EXIT_CODE = re.compile(
    r"\W*(?:(?:process|command) )?exit(?:ed with)?[ _](?:code|status)\W{1,3}?(-?\d+)\W*", re.I
)

POINTS_BACK = re.compile(
    r"^\W*(?:file )?unchanged|(?:unchanged|not (?:changed|modified)|no changes?) since|see above",
    re.IGNORECASE,
)
TAGGED = re.compile(r"\s*<([\w-]+)(?: [^<>\n]*)?>(.*)</\1>\s*", re.DOTALL)
TAG_AT_END = re.compile(
    r"</([\w-]*(?:remind|steer|user|feedback|answer|rule|instruct|todo)[\w-]*)>\s*$"
)


def tool_for(name: str, arguments: Arguments) -> Tool:
    words = words_of(name)
    given = [key for key, value in arguments if isinstance(value, str)]
    keys = {role: next(filter(form.fullmatch, given), None) for role, form in _KEYS.items()}
    path, old, new, whole = (keys[role] or "" for role in ("path", "old", "new", "whole"))
    kind = next((kind for kind, names in _KINDS.items() if names & words), Kind.OTHER)
    if path and ("command", "view") in arguments:
        return Tool(Kind.READ, path)
    if keys["command"] and not path:
        return Tool(Kind.COMMAND, command=keys["command"], folder=keys["folder"] or "")
    if words & {"task", "agent", "subagent"} and "prompt" in given:
        return Tool(Kind.SUB_AGENT)
    if kind is Kind.TODO:
        title = next((key for key in _TITLES if key in given), "")
        return Tool(kind, title=title, state="status")
    if path and whole and not (old or new) and (kind is Kind.EDIT or _makes_a_file(words)):
        return Tool(Kind.EDIT, path, whole=whole)
    if kind is Kind.EDIT and path and new:
        return Tool(kind, path, old, new)
    if kind is Kind.EDIT:  # an edit of no file, such as of an issue, is another kind of call
        is_patch = keys["patch"] is not None and (path or "patch" in words)
        return (
            Tool(kind, path, patch=keys["patch"] or "patch")
            if is_patch or path
            else Tool(Kind.OTHER)
        )
    sends = any(key == "method" and str(value).upper() != "GET" for key, value in arguments)
    return Tool(Kind.OTHER) if sends else Tool(kind, path)


def words_of(name: str) -> Set[str]:
    return {word.lower() for word in _NAME_PART.findall(name)}


def is_a_question(name: str) -> bool:
    words = words_of(name)
    return words <= _ANSWERS and bool(words & _ASKS)


def untagged(text: str) -> str:
    """Return a text without the one element that is around all of it."""
    tagged = TAGGED.fullmatch(text)
    return tagged[2].strip("\n") if tagged else text


def _makes_a_file(words: Set[str]) -> bool:
    return bool(_MAKES_A_FILE & words) and ("file" in words or len(words) == 1)


def _open_result(tool: Tool, text: str) -> Result:
    """JSON that a command printed, or that a file holds, is data, unless it is an envelope."""
    value = envelopes.parsed(text)
    opened = envelopes.open_envelope(value)
    if tool.kind is Kind.COMMAND:
        return opened if opened and opened.exit_code is not None else _of_command(text)
    if tool.kind is Kind.READ:
        fields = value if isinstance(value, dict) else {}
        if fields.keys() == {"error"}:
            return envelopes.open_record(value)
        if isinstance(content := fields.get("content"), str) and (opened or "\n" in content):
            return opened or Result(content)
        return Result(text)
    return opened or (Result(text) if value is None else envelopes.open_record(value))


def _of_command(text: str) -> Result:
    if tagged := _RETURN_CODE.match(text):
        return Result(tagged[2] or tagged[3] or "", exit_code=int(tagged[1]))
    first, _, rest = text.partition("\n")
    start, _, last = text.rstrip().rpartition("\n")
    for line, body in ((first, rest), (last, start)):
        if code := _EXIT_CODE.fullmatch(line[:80]):
            return Result(body, exit_code=int(code[1]), is_bare=True)
    return Result(text)


GENERAL = Agent(
    "any other",
    tools={},
    open_result=_open_result,
    edit_made=re.compile(
        r"\W*(?:ok|done|edited|written|wrote|created|updated|applied|saved|success(?:ful)?(?:ly)?"
        r"|(?:the )?(?:file|edit|patch) (?:(?!not |never )\S+ )?(?:has been |was )?"
        r"(?:edited|written|created|updated|applied|saved))\b(?!.*\b(?:0|no) \w+s\b)",
        re.IGNORECASE,
    ),
    refused=re.compile(
        r"(?=.{0,600}\Z).{0,60}?(?:\buser (?:has )?(?:declined|denied|refused|rejected)"
        r"|(?:declined|denied|refused|rejected) by (?:the )?user)",
        re.IGNORECASE | re.DOTALL,
    ),
    authors=((wordings(r"\s*<\w*(?:user|query|task|feedback|answer)\w*[ >]"), Author.USER),),
)
