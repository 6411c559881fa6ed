"""From a call and its result to one record."""

import re
from collections.abc import Iterable, Sequence
from operator import itemgetter

from msgspec.structs import astuple

from skein_proxy.calls import general, verdicts
from skein_proxy.calls.agent import Agent, Result, Tool
from skein_proxy.calls.agents import AGENTS
from skein_proxy.calls.arguments import (
    Arguments,
    Asked,
    read_arguments,
    texts_under,
    texts_under_any,
)
from skein_proxy.calls.authors import mode_in
from skein_proxy.calls.general import GENERAL
from skein_proxy.calls.headlines import LINE, NO_OUTPUT, Headline, clipped, headline_of, said_in
from skein_proxy.calls.patches import is_shown
from skein_proxy.calls.paths import base_name, short_paths
from skein_proxy.calls.record import Files, Job, Kind, Milestone, Mode, Record, Status, Task

DONE, NO_MATCH = "done", "no match"

_LONGEST_LABEL = 1000  # characters, before its paths are shortened
_LONGEST_FOLDER = 24
_LONGEST_POINTER = 600
_START = 4000  # characters of a result that is no command's, which are enough for its headline
_SETTING = 40  # characters of an argument that is no text worth quoting
_LONGEST_NUMBER = 10  # digits
_MOST_APPENDED = 4  # blocks
_LONGEST_COMMAND = 20_000
_COMMIT = re.compile(
    r'(?:^git add [^&]+&& )?git commit -m "'
    r'(?:\$\(cat <<\S+\n(.+)(?s:.*?)\n\s*\)|([^\n"]+)[^"]*)"'
)
_NOT_IN_LABELS = ("workdir", "cwd", "timeout", "yield", "max_", "output_mode", "activeForm", "plan")


def read_call(
    name: str, arguments: Arguments, text: str, is_error: bool = False, folder: str = ""
) -> Record:
    """`text` is the result, `is_error` the API's own flag, and `folder` the working folder."""
    name, arguments = _unwrapped(name, arguments)
    agents, tool = _described(name, arguments)
    asked = read_arguments(tool, arguments)
    text, appended = _without_appended(text)
    words = _user_words(agents, name, asked, text)
    result = _opened(agents, tool, asked, text)
    said = (
        []
        if words
        else said_in(result.body if asked.kind is Kind.COMMAND else result.body[:_START])
    )
    status, headline, is_tested = _outcome(asked, result, said, is_error)
    label = _label(name, asked, arguments, folder)
    texts = texts_under_any(arguments)
    is_repeated = words and texts and len(texts[0]) > _SETTING and texts[0] in words
    label = name if is_repeated else label  # the answer has the question in it
    files = _files(asked, result, status, is_silent=not said)
    tasks = _tasks(tool, arguments, result) if status is not Status.FAILED else []
    meant = sorted((pair for pair in arguments if pair[0] != "description"), key=itemgetter(0))
    shell = asked.shell
    seems_to_point = len(text) <= _LONGEST_POINTER and bool(general.POINTS_BACK.search(text))
    mode = mode_in(text) if asked.kind is Kind.OTHER and not name.startswith("mcp") else None
    return Record(
        asked.kind,
        label,
        "" if words else result.body,
        status,
        "" if words else headline.text,
        headline.details,
        headline.is_whole,
        files,
        user_words=words,
        appended=appended,
        job=_job(tool, arguments, result, status),
        milestone=(shell and shell.milestone) or (Milestone.TESTS if is_tested else None),
        points_back=result.points_back or seems_to_point,
        tasks=tasks,
        is_whole_list=bool(tasks) and not (tool.task or result.task),
        mode=mode,
        plan=_approved_plan(tool, arguments, text) if mode is Mode.ENDS else "",
        first_line=shell.first_line if shell else _first_line(tool, arguments),
        texts=texts,
        quotable=_quotable(asked, files, result, texts, label),
        signature=hash((name, repr(meant))),
        leaves_folder=bool(shell and shell.changes_folder and agents[0].keeps_folder),
    )


def is_core_tool(name: str, parameters: Iterable[str]) -> bool:
    """Return True if a tool with these parameters reads, searches, edits or runs commands."""
    arguments = [(key, "") for key in parameters]
    known = next((each.tools[name] for each in AGENTS if name in each.tools), None)
    tool = known or general.tool_for(name, arguments)
    is_certain = known or tool.main or {"pattern", "query"} & dict(arguments).keys()
    return bool(is_certain) and tool.kind in (Kind.READ, Kind.SEARCH, Kind.EDIT, Kind.COMMAND)


def _unwrapped(name: str, arguments: Arguments) -> tuple[str, Arguments]:
    inner = (
        texts_under("name", arguments)[:1] if any(name == each.wrapper for each in AGENTS) else []
    )
    return (
        (inner[0], [pair for pair in arguments if pair != ("name", inner[0])])
        if inner
        else (name, arguments)
    )


def _described(name: str, arguments: Arguments) -> tuple[Sequence[Agent], Tool]:
    """Return the agents that this call may be from, and its tool. The last is always `GENERAL`."""
    keys = {key for key, _ in arguments}
    known = [each for each in AGENTS if name in each.tools and each.tools[name].takes(keys)]
    # The best is the one that knows most of the call's arguments.
    known.sort(key=lambda each: -len(keys.intersection(astuple(each.tools[name])) - {""}))
    tool = known[0].tools[name] if known else None
    # Many clients name their to-do lists alike, and differ in what they call an item's title.
    if not tool or (tool.title and not tool.task and tool.title not in keys):
        tool = general.tool_for(name, arguments)
    return [*known, GENERAL], tool


def _without_appended(text: str) -> tuple[str, str]:
    own = next(filter(None, (each.before_appended.match(text) for each in AGENTS)), None)
    end = own.end() if own else len(text)
    for _ in range(_MOST_APPENDED):
        tag = general.TAG_AT_END.search(text, max(end - LINE, 0), end)
        end = start if tag and (start := text.rfind(f"<{tag[1]}", 0, end)) > 0 else end
    return (text[:end].rstrip(), text[end:].strip()) if end < len(text) else (text, "")


def _user_words(agents: Sequence[Agent], name: str, asked: Asked, text: str) -> str:
    return text.strip() if general.is_a_question(name) or _is_refusal(agents, asked, text) else ""


def _is_refusal(agents: Sequence[Agent], asked: Asked, text: str) -> bool:
    """The general wording is not looked for in a file, in matches or in a sub-agent's report."""
    is_printed = asked.kind in (Kind.READ, Kind.SEARCH) and (asked.shell or "\n" in text.strip())
    general_too = [] if is_printed or asked.kind is Kind.SUB_AGENT else [GENERAL]
    return any(each.refused.match(text) for each in (*AGENTS, *general_too))


def _opened(agents: Sequence[Agent], tool: Tool, asked: Asked, text: str) -> Result:
    """Open the result as the first agent whose form it has. Several share some tools' names."""
    # Another agent's wording counts too, unless the result may be a file's text.
    speakers = agents[:-1] if asked.kind in (Kind.READ, Kind.SEARCH) and agents[:-1] else AGENTS
    is_blocked = any(each.never_run.match(text) for each in speakers)
    if is_blocked or _is_refusal(agents, asked, text):
        stated = GENERAL.open_result(Tool(Kind.OTHER), text)
        return Result(
            general.untagged(stated.body if stated else text), Status.FAILED, was_run=False
        )
    result = next(filter(None, (each.open_result(tool, text) for each in agents)))
    if not result.covers_all and len(asked.files.changed) > 1:
        return Result(result.body)
    if result.diff and not all(is_shown(change, result.diff) for change in asked.files.changed):
        result.is_altered = True
    if result.status is Status.UNKNOWN and asked.kind in (Kind.READ, Kind.EDIT):
        if any(each.file_error.match(result.body) for each in agents):
            result.status = Status.FAILED
        elif asked.kind is Kind.EDIT and any(each.edit_made.match(result.body) for each in agents):
            result.status = Status.OK
    return result


def _outcome(
    asked: Asked, result: Result, said: Sequence[str], is_error: bool
) -> tuple[Status, Headline, bool]:
    """Return the status and the headline, and whether tests or a compiler gave a verdict."""
    shell, code, status = asked.shell, result.exit_code, result.status
    is_data = shell.prints_data if shell else asked.kind is not Kind.COMMAND
    if shell and asked.kind is not Kind.COMMAND and result.is_bare and said:
        code = None
    own = [] if is_data else _outside_diffs(said)
    failures = [line for line in own if verdicts.FAILURE.match(line[:LINE])]
    passes = [line for line in own if verdicts.PASS.match(line[:LINE])]
    if shell and shell.may_not_match and code == 1 and not failures:
        is_certain = asked.kind is Kind.SEARCH and not said
        status = Status.OK if is_certain else Status.UNKNOWN
        cause = NO_MATCH if is_certain else "exit code 1"
    else:
        cause = result.cause or (f"exit code {code}" if code else "")
        if is_error or code or failures or status is Status.FAILED:
            status = Status.FAILED
        elif result.job and not result.job.has_ended:
            status = Status.UNKNOWN
        elif passes or code == 0 or status is Status.OK:
            is_hidden = shell and shell.hides_exit_code and not (passes or is_data)
            status = Status.UNKNOWN if is_hidden else Status.OK
    if asked.kind is Kind.EDIT and status is Status.OK:
        problems = [
            clipped(line) for line in _outside_diffs(said)[1:] if verdicts.ERROR.match(line)
        ]
        return status, Headline(DONE, problems[:1], is_whole=not problems), False
    headline = headline_of(
        asked.kind, status, said, failures if status is Status.FAILED else passes
    )
    text = ", ".join(filter(None, [cause, headline.text])) or ("" if said else NO_OUTPUT)
    return status, Headline(text, headline.details, headline.is_whole), bool(failures or passes)


def _outside_diffs(said: Sequence[str]) -> list[str]:
    own, is_in_hunk = [], False
    for line in said:
        is_in_hunk = line.startswith("@@ -") or (is_in_hunk and line[0] in "+- \\")
        own += [] if is_in_hunk else [line]
    return own


def _files(asked: Asked, result: Result, status: Status, is_silent: bool) -> Files:
    """Return what is known to have happened to the files that the call asked to change."""
    files, shell = asked.files, asked.shell
    if not result.was_run or (status is Status.FAILED and not (shell or result.is_altered)):
        return Files()
    if shell:
        # rm and mv print their errors, which tells where an agent gives no exit code.
        is_quiet = status is Status.UNKNOWN and is_silent and not result.job
        if status is Status.OK or is_quiet:
            return files
        read = () if status is Status.FAILED else files.read
        return Files(read, (), (), [*files.deleted, *files.perhaps_changed], files.given)
    if asked.kind is not Kind.EDIT or (status is Status.OK and not result.is_altered):
        return files
    paths = [*(change.path for change in files.changed), *files.deleted]
    return Files(perhaps_changed=list(dict.fromkeys(paths)))


def _label(name: str, asked: Asked, arguments: Arguments, working_folder: str) -> str:
    files, shell, place = asked.files, asked.shell, ""
    if shell:
        # The same command in two folders must not read as one that was run again.
        shown, folder = [_without_ceremony(shell.command)], base_name(shell.folder.rstrip("/"))
        is_placed = folder not in ("", ".") and asked.kind is Kind.COMMAND
        place = f" (in {clipped(folder, _LONGEST_FOLDER)})" if is_placed else ""
    elif files.changed or files.deleted:
        shown = list(dict.fromkeys([*(change.path for change in files.changed), *files.deleted]))
    else:
        given = [pair for pair in arguments if pair[1] and not pair[0].startswith(_NOT_IN_LABELS)]
        shown = [value if isinstance(value, str) else f"{key}={value}" for key, value in given]
    label = " ".join([name, *shown])[:_LONGEST_LABEL]
    label = label.replace(f" {working_folder}/", " ") if working_folder and not shell else label
    return clipped(short_paths(label)) + place


def _without_ceremony(command: str) -> str:
    """Return a commit with only its subject, and without the list of files that it adds."""
    return _COMMIT.sub(r'git commit -m "\1\2"', command[:_LONGEST_COMMAND])


def _quotable(
    asked: Asked, files: Files, result: Result, texts: Sequence[str], label: str
) -> Sequence[str]:
    if asked.kind is Kind.EDIT:
        return [change.new for change in files.changed if change.new]
    is_in_label = (short_paths(text[:_LONGEST_LABEL]) in label for text in texts)
    unseen = [text for text, is_seen in zip(texts, is_in_label, strict=True) if not is_seen]
    unseen = [text for text in unseen if len(text) > _SETTING]
    return unseen if result.was_run else ()


def _approved_plan(tool: Tool, arguments: Arguments, text: str) -> str:
    """The result's own copy comes first, since the user may have edited the plan."""
    _, heading, copy = text.partition("\n## Approved Plan")
    return copy.partition("\n")[2] if heading else "".join(texts_under(tool.plan, arguments))


def _first_line(tool: Tool, arguments: Arguments) -> int:
    if given := "".join(texts_under(tool.first_line, arguments)[:1]):
        return max(int(given), 1) if given.isdecimal() and len(given) < _LONGEST_NUMBER else 0
    return int(all(key in (tool.path, "limit") for key, _ in arguments))


def _job(tool: Tool, arguments: Arguments, result: Result, status: Status) -> Job | None:
    handle = "".join(texts_under(tool.job, arguments)[:1])
    has_ended = result.exit_code is not None or (tool.stops_job and status is not Status.FAILED)
    return Job(handle, has_ended=True) if handle and has_ended else result.job


def _tasks(tool: Tool, arguments: Arguments, result: Result) -> list[Task]:
    if result.tasks:
        return list(result.tasks)
    titles, states = texts_under(tool.title, arguments), texts_under(tool.state, arguments)
    if key := result.task or "".join(texts_under(tool.task, arguments)[:1]):
        about = "".join(texts_under(tool.about, arguments)[:1])
        return [Task(key, "".join(titles[:1]), "".join(states[:1]), about)]
    titles = titles[0].splitlines() if len(titles) == 1 else titles  # a list that is one text
    states = states if len(states) == len(titles) else [""] * len(titles)
    return [Task(str(n), *pair) for n, pair in enumerate(zip(titles, states, strict=True), 1)]
