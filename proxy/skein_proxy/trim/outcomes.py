"""How a call ended, as far as its result tells. Any sign of failure beats any sign of success."""

import re
from collections.abc import Sequence
from enum import Enum, auto

from msgspec import Struct

from skein_proxy.trim import markers
from skein_proxy.trim.actions import Act, Action
from skein_proxy.trim.policy import POLICY
from skein_proxy.trim.text import clipped, is_code, lines

# Only where a tool reports one: a commit's subject or a test's name may speak of an exit code too.
_EXIT_CODE = re.compile(
    r"(?:^[\W_]*(?:(?:process|command|script|the|error|finished|failed|completed|with)\W+)*"
    r"|[{,] ?\"|failed with |non-zero |(?=exited with))"
    r"(?:exit(?:ed)?(?: with)?(?: exit)?[ _]?(?:code|status)|return[ _]?code)\W{0,3}?(-?\d+)",
    re.IGNORECASE | re.MULTILINE,
)
# Signs of failure that no later sign of success can undo.
_FAILURE = re.compile(
    r"(?<!task )(?<!item )(?<!step )(?<!job )(?<!attempt )(?<!request )"  # such a number is a name
    r"(?:(?<=found )|(?![45]0\d error))"  # and this is a status
    r"(?<![\w.:#-])[1-9]\d* (?:(?:test|spec|check|suite|file|type)s? )?"
    r"(?:fail(?:ed|ing|ures?)?|errors?)\b"
    r"|\b(?:fail(?:ed|ures)|errors)[:=] *[1-9]\d*+(?! \|(?! [A-Za-z]+:))|^\W*fail [1-9]"
    r"|^Killed$|^CONFLICT |threshold.* not met|BUILD FAIL|\"(?:success|ok)\": ?false"
    r"|\berror(?: TS\d+|\[E\d+\]):|^panic: |^make\S*: \*\*\* |\.{4}Failed$"
    r"|^\W*(?:command|user) aborted|^aborted by user|terminated command",
    re.IGNORECASE,
)
ERROR = re.compile(
    r"^\W*(?:Traceback|panic:|[Ff]atal(?: error)?:|npm (?:ERR|error)|not ok|Error\b"
    r"|[\u2715-\u2718\xd7] )"
    r"|\b(?:FAIL(?:ED|URE)?|ERROR|FATAL)\b|(?:Error|Exception|\berror)(?:\[\w+\]| [A-Z]+\d+)?:"
    r"|: \*\*\*|command not found|No such file|Permission denied|Segmentation fault|timed out"
    r"|undefined reference|[1-9] failed|^(?:vet: )?\S+\.go:\d+:\d+: |^HTTP/[\d.]+ [45]"
)
_FAIL = re.compile(r'(?<![="])FAIL')  # as a verdict, not as a value in a log
_PASSED = re.compile(r"\d+ (?:tests? )?pass|^OK\b|^ok\s|^PASS|^Passed!|BUILD SUCCESS|\b0 fail")
_TALLY = re.compile(
    r"\d+ (?:tests? )?(?:pass|files? changed|warning)|^Ran \d+|^\[[\w/.-]+ [0-9a-f]{7,}\]|https?://"
)
# A test's name, a commit's subject or a field in source code may speak of failures.
_HARMLESS = re.compile(
    r"^\s*(?:[\u2713\u2714\u221a] |--- PASS|=== RUN|\(pass\)|\[[\w/. ()-]+ [0-9a-f]{7,}\])"
    r"|::\S+ PASSED|^\W*(?:[a-z]+E|e)rror\??: [^:]*[;,]$"
    r"|^(?:HEAD is now at |Saved working .*: |\W*)(?=\d*[a-f])[0-9a-f]{7,12} "
    r"|^\W*(?:except|catch) |^\s*// |fixed, 0 remaining"
)
# How a tool says that it could not read.
_READ_ERROR = re.compile(
    r"^\W*(?:tool_use_)?error\b|No such file|^(?!\S*[./]\w+:).*(?:does not exist|not found)",
    re.IGNORECASE,
)
# How a shell, or a program that writes files, says that it could not.
_WRITE_ERROR = re.compile(
    r"(?:sed|perl|cat|tee|cp|mv|rm|patch|\S*sh): (?!warning)|apply_patch.* failed"
)
# The first such word in an edit's result says whether it was made.
_VERDICT = re.compile(
    r"\b(?:(?P<not_applied>errors?(?!\W+(?:null|false|found))|fail\w*|no(?! errors)"
    r"|0 (?:occurrence|replacement|change|edit)s|nothing|not|cannot|unable|denied|invalid|must"
    r"|(?:reject|refus|cancel|abort|skip)\w*|\w+n't"
    r"|since|again|matches|success\W+false|(?-i:E[A-Z]{3,}(?=:)))"
    r"|(?:success\w*|updated|created|applied|edited|wrote|written|replaced|saved|done"
    r"|(?:file has|LSP) errors)(?!.*\b0 (?:occurrence|replacement|change|edit)s))\b",
    re.IGNORECASE,
)
_COLOUR = re.compile(r"\x1b\[[\d;]*m")
_PATH = re.compile(r"\S*\w[/.]\w\S*")
_HANDLE = re.compile(
    r"(?:running|started|background)\b.*?\b(?:id|pid|job|session)\W+(?:id\W+)?([\w-]*\d[\w-]*)"
    r"|(?:running|background)\b.*?\bID: ([\w-]+)"
    r"|^\W*(?:(?:session|job|shell|process|task)[ _]?id|pid)\W+([\w-]+)",
    re.IGNORECASE | re.MULTILINE,
)
_ENVELOPE = re.compile(
    r"(?:Chunk ID|Wall time|Original token count): .*|Output:|Process exited with code -?\d+"
    r"|</?(?:output|content|tool_response)>|EXECUTION RESULT of .*|<(returncode|path|type)>.*</\1>"
    r"|\[\w+(?: for .*)?\] Result:"
)
# The user's words, where an agent delivers them inside a result.
_RELAYED = re.compile(
    r"\buser (?:has |have )?(?:aborted|answered|approved|cancell?ed|chose|declined|denied"
    r"|d\w+ ?n.t (?:want|allow)|interrupted|made the|modified|provided|refused|rejected"
    r"|replied|responded|said|says|selected|sent)"
    r"|(?:aborted|blocked|cancell?ed|declined|denied|interrupted|refused|rejected) by (?:the )?user"
    r"|permission to use.* denied|\bnot approved|\"status\": ?\"denied",
    re.IGNORECASE,
)
_REFUSED = re.compile(
    r"declined|denied|n.t (?:want|allow|approved)|refused|rejected|cancel|abort|block|interrupt",
    re.IGNORECASE,
)
_INTERRUPTED = re.compile(r"abort|interrupt", re.IGNORECASE)  # so it may have begun
_LOG_LEVEL = re.compile(r"\b(?:DEBUG|INFO|WARN|WARNING)\b")
_TAG_AT_END = re.compile(
    r"</(\w*(?:remind|steer|user|feedback|answer|rule|instruct)[\w-]*|(?!tool_)\w+[_-][\w-]+)>\s*$"
)
_POINTER = re.compile(
    r"^\W*(?:file )?unchanged|(?:unchanged|not (?:changed|modified)|no changes?) since|see above"
    r"|same (?:\w+ )?as (?:above|before|earlier|the (?:last|previous))|already (?:been )?read"
    r"|(?:earlier|previous) (?:tool.)?(?:result|read|output)",
    re.IGNORECASE,
)


class Effect(Enum):
    """Whether a call made the changes to files that it asked for."""

    MADE = auto()
    UNSURE = auto()
    NONE = auto()


class Outcome(Struct, frozen=True, gc=False):
    failed: bool
    headline: str  # its most telling line
    details: Sequence[str] = ()  # the next most telling ones, or a short result's own
    effect: Effect = Effect.MADE
    is_whole: bool = False  # the headline and details leave out nothing that the result said


def outcome_of(action: Action, result: str, words: str, is_error: bool) -> Outcome:
    """`words` are what `relayed_in` found in the result. `is_error` is the API's own flag."""
    # In what a read gives, an exit code or an error past the first line is only the file's text.
    is_read = action.act is Act.READ
    ends = (
        result[: POLICY.line].partition("\n")[0]
        if is_read and not action.shell
        else _ends_of(result)
    )
    codes = _EXIT_CODE.findall(ends)
    code = next((f"exit code {each}" for each in codes if each.strip("-0")), "")
    refusal = not words.startswith("<") and _RELAYED.search(words, 0, POLICY.line)
    is_refused = bool(refusal and _REFUSED.search(refusal[0]))
    failed = is_error or is_refused or bool(code)
    if is_read and len(result) > POLICY.long and not failed:
        return Outcome(False, "")
    result = result.rstrip().removesuffix(words)  # they get entries of their own
    parts = (_COLOUR.sub("", result[start:end]).strip("\r\n") for start, end in lines(result))
    said = [line for line in parts if line.strip() and not is_envelope(line)]
    if not said:
        effect = _effect(action, failed, has_run=False, is_stopped=is_refused)
        effect = Effect.NONE if is_refused and not _INTERRUPTED.search(words) else effect
        return Outcome(failed, code or ("" if words else markers.NO_OUTPUT), (), effect, True)
    if action.act is Act.EDIT and not failed and (made := _of_edit(said)):
        return made
    is_unwritten = bool(action.changes and _WRITE_ERROR.match(said[0]))
    failed = failed or is_unwritten or action.act is Act.EDIT
    is_prose = is_read or action.act in (Act.DELEGATE, Act.ASK)
    signs = [] if is_prose and (len(said) > 2 or codes) else said[: 1 if is_prose else None]
    signs = [line for line in signs if not _HARMLESS.search(line)]
    counts = [] if is_prose else list(filter(_FAILURE.search, signs))
    errors = list(filter((_READ_ERROR if is_read else ERROR).search, signs))
    has_code = bool(codes) and not (action.shell and action.shell.hides_exit_code)
    failed = failed or bool(counts or (errors and (is_read or _ends_badly(said, errors, has_code))))
    effect = _effect(action, failed, has_run=bool(code or counts), is_stopped=is_unwritten)
    # A log ends with its verdict, and data starts with what it is.
    last = said[0] if is_prose or "\n" not in result[-POLICY.short :] else said[-1]
    tallies = [] if is_prose else list(filter(_TALLY.search, said))[::-1]
    handles = filter(_HANDLE.search, said[: POLICY.few])
    best = [*counts[-1:], *handles, *errors[:1], *tallies[:2], *errors[-1:], last]
    headline, *details = dict.fromkeys(map(clipped, best))
    is_whole = sum(map(len, said)) <= (POLICY.passage if is_read else POLICY.short)
    if is_read and not (is_whole or failed):
        return Outcome(False, "")
    if is_whole and (len(said) > 1 or len(said[0]) > POLICY.line or (is_read and not failed)):
        headline, details = headline if failed and (counts or errors) else "", said
    headline = ", ".join(filter(None, ["" if _EXIT_CODE.search(headline) else code, headline]))
    details = details if is_whole else details[: POLICY.quoted]
    return Outcome(failed, headline, details, effect, is_whole)


def is_envelope(line: str) -> bool:
    """Whether it is one of the lines that an agent wraps around every result."""
    return bool(_ENVELOPE.fullmatch(line.strip()))


def handle_in(result: str) -> str | None:
    """The id of a job that the call left running."""
    found = _HANDLE.search(result, 0, POLICY.passage)
    return found and found[found.lastindex or 0]


def has_exit_code(result: str) -> bool:
    return bool(_EXIT_CODE.search(_ends_of(result)))


def relayed_in(action: Action, result: str) -> str:
    """What seems to be the user's words: a refusal, an answer, or a tagged block at the end."""
    is_file = action.act is Act.READ and (len(result) > POLICY.long or "\n" in result.strip())
    found = _RELAYED.search(result, 0, POLICY.passage if action.act is Act.EDIT else POLICY.line)
    found = None if found and _LOG_LEVEL.search(result, 0, found.start()) else found
    if action.act is Act.ASK or (found and not (is_file and found.start() > POLICY.few)):
        return result.strip()
    end = len(result)
    for _ in range(POLICY.quoted):  # an agent may add several
        tag = _TAG_AT_END.search(result, max(end - POLICY.line, 0), end)
        end = start if tag and (start := result.rfind(f"<{tag[1]}", 0, end)) > 0 else end
    return result[end:].strip()


def points_back(result: str) -> bool:
    """Whether a result only says that an earlier one still holds."""
    return len(result) <= POLICY.short and bool(_POINTER.search(result))


def _effect(action: Action, failed: bool, has_run: bool, is_stopped: bool) -> Effect:
    """A shell command that failed may have written first, as in `sed -i ... && pytest`.

    `is_stopped` says that the user, or an error of the program that writes, ended it.
    """
    shell = action.shell
    if not failed or (shell and shell.writes_first and has_run and not is_stopped):
        return Effect.MADE
    is_unmade = action.act is Act.EDIT or (shell and shell.is_one_program and is_stopped)
    return Effect.NONE if is_unmade else Effect.UNSURE


def _of_edit(said: Sequence[str]) -> Outcome | None:
    """None if these lines say that the edit was not made."""
    verdict = _VERDICT.search(first := _PATH.sub("", said[0][: POLICY.short]))
    errors = [] if is_code(said) else list(map(clipped, filter(ERROR.search, said[1:])))
    is_echo = verdict and (first != said[0] or len(said) > 1)  # of the path or the new text
    headline = markers.DONE if is_echo else clipped(said[0])
    effect = Effect.MADE if verdict or len(first) < POLICY.telling else Effect.UNSURE
    made = Outcome(False, headline, errors[: POLICY.quoted], effect, is_whole=len(said) == 1)
    return None if verdict and verdict["not_applied"] else made


def _ends_of(result: str) -> str:
    """Where agents put an exit code."""
    return f"{result[: POLICY.passage]}\n{result[-POLICY.passage :]}"


def _ends_badly(said: Sequence[str], errors: Sequence[str], has_code: bool) -> bool:
    """Tests that pass may log errors, so those count only if no sign of success follows."""
    last = next((line for line in reversed(said) if ERROR.search(line) or _PASSED.search(line)), "")
    return any(map(_FAIL.search, errors)) or (last in errors and not has_code)
