"""A folded call's line in the record: the tool, its short arguments, and how it ended."""

import re

from skein_proxy.trim.blocks import OUTCOME, subjects
from skein_proxy.trim.names import files_in
from skein_proxy.trim.shorten import end_of, start_of
from skein_proxy.trim.steps import Call

_ARGUMENTS = 100  # characters, in a line
_ENDS = 300  # characters at each end of a result that are searched for a verdict

# The start of a deep path, up to its last two dozen characters or so.
_DEEP_PATH = re.compile(r"(?<![\w./-])[\w.~-]*+(?:/[\w.@-]++){2,}(?=/(?:[\w.@/-]){21,}/[\w.@-]+)")
_EXIT = r"(?i:exit(?:ed with)?|return)[ _]?(?:code|status)\W{0,3}"
_EXIT_CODE = re.compile(_EXIT + r"(\d+)")
_OUTCOME_LINE = r"^\W*(?:(?:\w*[Ee]rror|ERROR|[Ff]atal):|FAIL|Traceback|\d+ (?:pass|fail)).*"
_VERDICT = re.compile(rf"{_OUTCOME_LINE}|{_EXIT}\d+", re.MULTILINE)
_LAST_FENCE = re.compile(r"```\w*\n((?:(?!```).)*)```\s*$", re.DOTALL)


def line_of(call: Call) -> tuple[str, int]:
    """The line and its tokens."""
    if call.line is None:
        arguments = _arguments(call)
        text = f"* {call.name} {arguments}".replace("*  ", "* ").rstrip()
        text += f" -> {_outcome(call, arguments)}"
        items = filter(None, [call.given, *call.results])
        call.line = text, max((item.tokens_in(text) for item in items), default=len(text))
    return call.line


def _arguments(call: Call) -> str:
    values = [value for _, value in call.arguments()]
    texts = [value for value in values if isinstance(value, str) and value.strip()]
    if not call.name and texts:  # the action is the end of the reply
        fenced = _LAST_FENCE.search(texts[0], max(texts[0].rfind("```", 0, -8), 0))
        texts = [fenced[1].strip() if fenced else " ".join(texts[0][-_ARGUMENTS:].split())]
    short = [text for text in texts if "\n" not in text]
    if texts and "\n" in texts[0] and not any(map(files_in, short)):
        # A script or a patch: its first line, and the files that it is about.
        first = texts[0].strip().partition("\n")[0]
        short = [first + " ...", *(file for file in subjects(texts) if file not in first)]
    chosen = short[:1] + [text for text in short[1:] if files_in(text) or len(text) < 16]
    numbers = [f"{key}={value}" for key, value in call.arguments() if type(value) is int]
    if len(texts) <= 1:  # such as the lines of a file, or the number of a task
        chosen += numbers[: 2 if texts else 1]
    return _clipped(" ".join(chosen), _ARGUMENTS)


def _outcome(call: Call, arguments: str) -> str:
    text = "\n".join(item.text for item in call.results).strip()
    lines = text.count("\n") + 1
    if lines <= 3 and len(text) <= _ENDS and not (len(text) > OUTCOME and verdict_of(text)):
        # Tools like to say the path again.
        words = text.split()
        repeated = set(files_in(arguments))
        told = (word for word in words if "/" not in word or repeated.isdisjoint(files_in(word)))
        return _clipped(" ".join(told), OUTCOME) or "no output"
    return verdict_of(text) or (f"{lines} lines" if lines > 1 else f"{len(text)} characters")


def verdict_of(result: str) -> str:
    """The line near either end of a result that says whether the call worked, if there is one."""
    verdicts = _VERDICT.findall(result[:_ENDS]) or _VERDICT.findall(end_of(result, _ENDS))
    verdict = verdicts[-1].strip() if verdicts else ""
    code = _EXIT_CODE.fullmatch(verdict)
    return (
        ("ok" if code[1] == "0" else f"exit code {code[1]}") if code else _clipped(verdict, OUTCOME)
    )


def _clipped(text: str, length: int) -> str:
    text = _DEEP_PATH.sub("...", text[: 8 * length])
    return text if len(text) <= length else start_of(text, length) + " ..."
