"""The lines of a result that say most about how a call ended."""

import re
from collections.abc import Sequence

from msgspec import Struct

from skein_proxy.calls.record import Kind, Status
from skein_proxy.calls.verdicts import BARE_FAILURE, ERROR

LINE = 160  # characters of a label or a headline
NO_OUTPUT = "no output"

_SHORT = 600  # characters of a result that is quoted whole,
_SHORT_DOCUMENT = 320  # or of a file or a search's matches
_DETAILS = 4  # lines
_ENDS = 50_000  # characters that are looked at, from each end of a result
_COLOUR = re.compile(r"\x1b\[[\d;]*m|\x08+")
_TALLY = re.compile(r"\d+ (?:files? changed|warning)|^Ran \d+|https?://")
_COMMIT = re.compile(r"\[[\w/.-]+ [0-9a-f]{7,}\] ")


class Headline(Struct, frozen=True, gc=False):
    text: str = ""
    details: Sequence[str] = ()
    is_whole: bool = False


def said_in(body: str) -> list[str]:
    """Return the lines that are not blank, without colours. Of a huge text, only its ends'."""
    ends = body if len(body) <= 2 * _ENDS else f"{body[:_ENDS]}\n{body[-_ENDS:]}"
    return [line.rstrip() for line in _COLOUR.sub("", ends).splitlines() if line.strip()]


def headline_of(
    kind: Kind, status: Status, said: Sequence[str], verdicts: Sequence[str]
) -> Headline:
    """`verdicts` are the lines in which a test runner or a compiler gave its own."""
    has_failed = status is Status.FAILED
    is_document = kind in (Kind.READ, Kind.SEARCH, Kind.LOAD) and not has_failed
    is_short = sum(map(len, said)) <= (_SHORT_DOCUMENT if is_document else _SHORT)
    if is_short and len(said) <= 1 and not is_document and len("".join(said)) <= LINE:
        return Headline("".join(said).strip(), is_whole=True)
    best: list[str] = []
    if has_failed:
        best = _causes(said, verdicts)
    elif kind is Kind.COMMAND:
        errors = [] if status is Status.OK else _errors(said)
        tallies = [line for line in said if _TALLY.search(line[:_SHORT])]
        commits = [line for line in said if _COMMIT.match(line)]
        best = [*commits[-1:], *verdicts[-1:], *errors[:1], *tallies[:-3:-1], *errors[-1:]]
    headline, *details = dict.fromkeys(clipped(line.strip("= ")) for line in best or [""])
    if _COMMIT.match(headline):
        return Headline(headline)
    if is_short:
        return Headline(headline if has_failed or verdicts else "", said, is_whole=True)
    return Headline(headline, details[:_DETAILS])


def _causes(said: Sequence[str], verdicts: Sequence[str]) -> list[str]:
    """Return the lines that may say why a call failed, best first."""
    telling = [line for line in verdicts if not BARE_FAILURE.match(line[:LINE])]
    errors = _errors(said)
    # With no line that looks like an error, a program's complaint is at its start or its end.
    return [*telling[-1:], *errors[:1], *errors[-1:], *verdicts[-1:]] or [*said[:1], *said[-2:]]


def _errors(said: Sequence[str]) -> list[str]:
    return [line for line in said if ERROR.search(line[:_SHORT])]


def clipped(text: str, length: int = LINE) -> str:
    """Return the start of a text on one line, with dots if that is not all of it."""
    start = text[: length * 8]
    line = " ".join(start.split())
    if len(line) <= length and start == text:
        return line
    words, _, last = line[:length].rpartition(" ")
    is_encoded = len(last) > length // 2 and last.isascii() and "/" not in last[:24]
    return f"{words if len(words) > length // 2 or is_encoded else line[:length]} ...".lstrip()
