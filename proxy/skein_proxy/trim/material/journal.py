"""What the journal can be made of: sentences, a line for each call, and quotations, best first."""

import math
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from enum import Enum, auto

from msgspec import Struct

from skein_proxy.calls.headlines import clipped
from skein_proxy.calls.record import Change
from skein_proxy.calls.record import Kind as CallKind
from skein_proxy.trim import markers
from skein_proxy.trim.conversation import Kind
from skein_proxy.trim.history.facts import Facts
from skein_proxy.trim.history.steps import Call, Item, Turn, Voice
from skein_proxy.trim.policy import POLICY
from skein_proxy.trim.size import Size, json_bytes
from skein_proxy.trim.text import CODE, GLANCE, Span, is_code, prose

_HEADING = re.compile(r"\s*(?:#+ .*|\*\*.*\*\*|.*:)\s*")
_LISTED = re.compile(r"\s*(?:[-*+]|\d+[.)]) |\s*```")
# A name, a number, or a reason.
_SPECIFIC = re.compile(
    r"`|\d|[a-z][A-Z_]|\b(?:because|since|so|but|instead|cause|found|revert\w*)\b"
)
_NO_DIGITS = dict.fromkeys(b"0123456789")
_PLAIN_WORDS = re.compile(r"[^\W\d_]+ [^\W\d_]+ [^\W\d_]+|[^\x00-\x7f]{2}|\?$")
_DECLARES = re.compile(
    r"\+\s*(?:(?:export|pub|public|async) )*(?:def|fn|func|function|class|type|interface|struct) "
)
_MOST_SENTENCES = 2000  # of one text, half from each end
_ONE_WORD = 24  # characters
_CLOSING = 160  # characters at a reply's end
_CLOSING_TOKENS = 160  # in one sentence of that end
_LAST_SENTENCES = 100  # among which that end is looked for


class Form(Enum):
    SENTENCE = auto()  # of a message or of a sub-agent's report; a short block of code is one too
    RELAYED = auto()  # a sentence of the user's, inside a result
    LINE = auto()  # a call, and how it ended
    QUOTE = auto()  # lines of a result, or lines that an edit added


class Entry(Struct, frozen=True, gc=False, eq=False):
    form: Form
    item: Item  # where its text is from
    call: Call | None  # whose line it is, or stands under
    text: str
    size: Size
    worth: float  # of each of its tokens
    span: Span = (0, 0)  # of a sentence, in its item's text
    heading: "Entry | None" = None  # or its call's line, without which it could be misread
    change: Change | None = None  # the one whose lines it quotes


class Candidates(Struct, frozen=True):
    """The entries that a cut chooses from. They take one room, however long the history is."""

    turns: int = 0  # how many they were taken from
    entries: Sequence[Entry] = ()  # best first

    def with_turns(self, facts: Facts) -> "Candidates":
        """Add the new turns' entries, and drop the quotations that those turns made untrue."""
        turns = facts.turns[max(self.turns, len(facts.turns) - POLICY.furthest_turns) :]
        new = (each for turn in turns if turn.voice is not Voice.NOTE for each in entries_of(turn))
        true = [each for each in (*self.entries, *new) if each.worth and _is_true(facts, each)]
        # A sentence that is said again and again, with other numbers, tells less each time.
        times = Counter(each.text.translate(_NO_DIGITS) for each in true if each.call is None)
        best, tokens = list[Entry](), facts.room_in_tokens
        for entry in sorted(
            true,
            key=lambda entry: (
                -_worth_now(facts, entry) / math.sqrt(times[entry.text.translate(_NO_DIGITS)] or 1)
            ),
        ):
            if entry.size.tokens <= tokens:
                best.append(entry)
                tokens -= entry.size.tokens
        return Candidates(len(facts.turns), best)


def entries_of(turn: Turn) -> Sequence[Entry]:
    """Return a turn's entries, in the order in which they are shown."""
    return turn.once(_entries)


def source_of(form: Form, item: Item) -> str:
    """Return the text that a sentence's span refers to."""
    return item.text if form is Form.RELAYED else item.plain


def _entries(turn: Turn) -> Sequence[Entry]:
    worth = 1 if turn.voice is Voice.REPLY else POLICY.said
    edge = POLICY.asked if turn.voice is Voice.REQUEST else POLICY.edge
    entries: list[Entry] = []
    for item in (each for each in turn.items if each.kind is Kind.TEXT):
        end = turn.calls[0].start if turn.is_call(item) else len(item.text)
        entries += _sentences(Form.SENTENCE, item, None, (0, end), worth, edge)
    return entries + [entry for call in turn.calls for entry in _of_call(call, turn.items[0])]


def _is_true(facts: Facts, entry: Entry) -> bool:
    """Return False for a quotation with a line that a later edit replaced."""
    call, change = entry.call, entry.change
    if entry.form is not Form.QUOTE or not (call and call.places):
        return True
    rows = facts.files.replaced(call, change or entry.item)
    if change and rows:
        written = change.new.split("\n")
        rows = {row for row in rows if written[row].strip() in entry.text}
    return not (rows or facts.files.is_too_old(call))


def closing_of(reply: Turn) -> list[Entry]:
    """A reply's last sentences: the question that "yes" answers, or the "done" of a task."""
    entries = [
        each for each in entries_of(reply)[-_LAST_SENTENCES:] if each.size.tokens <= _CLOSING_TOKENS
    ]
    said = [entry for entry in entries if "```" not in entry.text] or entries
    return [
        each for each in said if each is said[-1] or 0 < said[-1].span[1] - each.span[0] <= _CLOSING
    ]


def ending_of(call: Call) -> str:
    """How a call ended, in one line."""
    verdict = markers.FAILED if call.record.has_failed else ""
    return ", ".join(filter(None, [verdict, call.record.headline]))


def _worth_now(facts: Facts, entry: Entry) -> float:
    is_outdated = entry.call and entry.form is not Form.RELAYED and facts.is_outdated(entry.call)
    age = len(facts.turns) - entry.item.turn
    return entry.worth * (POLICY.repeated if is_outdated else 1) / (1 + age / POLICY.half_life)


def _of_call(call: Call, first: Item) -> Iterator[Entry]:
    """Yield a call's line and quotations. `first` stands in if it has no arguments or result."""
    record, given = call.record, call.given or first
    result = call.main_result or given
    worth = POLICY.changing if record.written_paths else POLICY.looking if record.only_looks else 1
    worth = POLICY.failure if record.has_failed else worth
    text = f"{record.label}: {ending_of(call)}".removesuffix(": ")
    # A path's short words take more tokens than their letters suggest, and an estimate that is
    # too low costs a second plan.
    yield (line := Entry(Form.LINE, result, call, text, _size(given, text) + Size(1), worth))
    worth = POLICY.quote * (POLICY.failure if record.has_failed else 1)
    if record.kind is CallKind.SUB_AGENT and not (record.is_whole or record.has_failed):
        yield from _sentences(Form.SENTENCE, result, line, (0, len(result.plain)), 1)
    elif text := "\n".join(record.details):
        yield Entry(Form.QUOTE, result, call, text, _size(result, text), worth, heading=line)
    # A small edit is quoted whole, and a large one by what it declares.
    for change in record.files.changed:
        added = ["+ " + each for each in change.added()]
        declared = map(clipped, filter(_DECLARES.match, added))
        texts = ["\n".join(added)] if sum(map(len, added)) <= POLICY.small_edit else declared
        for text in filter(None, texts):
            size = _size(given, text)
            yield Entry(Form.QUOTE, given, call, text, size, worth, heading=line, change=change)
    # A tagged block is often the agent's own boilerplate, so only `relayed_words` proposes it.
    for item in call.results if call.relayed else ():
        is_tagged = not record.user_words
        if (start := item.text.rfind(call.relayed) if is_tagged else 0) >= 0:
            yield from _sentences(
                Form.RELAYED, item, line, (start, len(item.text)), 0 if is_tagged else POLICY.said
            )


def _sentences(
    form: Form, item: Item, line: Entry | None, span: Span, worth: float, edge: float = POLICY.edge
) -> Iterator[Entry]:
    """Yield an entry for each sentence in a span. In a result, `line` is its call's entry.

    A heading holds for the sentence after it, and for a list or a block of code after that.
    """
    offset, text = span[0], source_of(form, item)[span[0] : span[1]].rstrip()
    spans, is_source = list(prose(text)), is_code(text.split("\n", _MOST_SENTENCES))
    del spans[_MOST_SENTENCES // 2 : -_MOST_SENTENCES // 2]
    worth *= max(len(text) / POLICY.short, 1) ** POLICY.length_power
    heading, call = line, line.call if line else None
    for start, end in spans:
        part, span = text[start:end], (offset + start, offset + end)
        is_listed, is_heading = _LISTED.match(part), _HEADING.fullmatch(part[:GLANCE])
        is_past = heading and heading.span[1] < span[0] and text[start - 1] == "\n"
        heading = line if (is_past or is_heading) and not is_listed else heading
        factor = POLICY.specific if _SPECIFIC.search(part) else 1
        factor *= edge if start == 0 or end == len(text) else 1
        if "```" in part or CODE.search(part) or (len(text) < _ONE_WORD and " " not in text):
            factor = POLICY.code
        if is_source and "```" not in part and not _PLAIN_WORDS.search(part, 0, GLANCE):
            factor = 0  # a lone line from a file tells nothing
        yield (
            entry := Entry(form, item, call, part, _size(item, part), worth * factor, span, heading)
        )
        heading = entry if is_heading and not is_listed else heading


def _size(item: Item, text: str) -> Size:
    return Size(item.tokens_in(text) + text.count("\n") + 1, json_bytes(text))
