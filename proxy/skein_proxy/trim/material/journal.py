"""What the journal can be made of: sentences, a line for each call, and quotations, best first."""

import math
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from enum import Enum, auto

from msgspec import Struct

from skein_proxy.calls.authors import report_in
from skein_proxy.calls.headlines import clipped
from skein_proxy.calls.record import Author, Change, Milestone
from skein_proxy.calls.record import Kind as CallKind
from skein_proxy.trim import markers
from skein_proxy.trim.conversation import Kind
from skein_proxy.trim.history.facts import Facts
from skein_proxy.trim.history.steps import Call, Item, Turn, Voice
from skein_proxy.trim.material.outline import Sentence, outline
from skein_proxy.trim.policy import POLICY
from skein_proxy.trim.size import Size, json_bytes
from skein_proxy.trim.text import CODE, DECLARES, GLANCE, Span, is_code

_FINDING = re.compile(r"\b(?:because|since|but|instead|cause|found|revert\w*)\b")
_SPECIFIC = re.compile(rf"`|\d|[a-z][A-Z_]|\bso\b|{_FINDING.pattern}")  # a name, number or reason
_ANNOUNCES = re.compile(
    r"\s*(?:\w+: )?(?:(?:now|next|first|ok|okay|good|great|perfect)[,.!]? ?)*"
    r"(?:(?:let me|let['\u2019]s|I(?:['\u2019](?:ll|m)| will| am| need to)) (?:also |now |first )?"
    r"(?:read|check|look|see|run|verify|search|find|inspect|examin|start|locat|trac)|\s*$)",
    re.IGNORECASE,
)
_NO_DIGITS = dict.fromkeys(b"0123456789")
_PLAIN_WORDS = re.compile(r"[^\W\d_]+ [^\W\d_]+ [^\W\d_]+|[^\x00-\x7f]{2}|\?$")
_SAMPLED_LINES = 2000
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
        if item.author is Author.SUB_AGENT:
            entries += _sentences(Form.SENTENCE, item, None, report_in(item.text), 1)
        elif item.author is Author.USER:
            entries += _sentences(Form.SENTENCE, item, None, (0, end), worth, edge)
        else:
            entries += _sentences(Form.SENTENCE, item, None, (0, end), POLICY.noted, 1)
    return entries + [entry for call in turn.calls for entry in _of_call(call, turn.items[0])]


def _is_true(facts: Facts, entry: Entry) -> bool:
    """Return False for a quotation with a line that a later edit replaced."""
    call, change = entry.call, entry.change
    if entry.item in facts.orders.ended:
        return False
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
    lead_ins = {entry.heading for entry in entries if "```" in entry.text}
    said = [each for each in entries if "```" not in each.text and each not in lead_ins] or entries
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
    worth = POLICY.milestone if record.milestone in (Milestone.COMMIT, Milestone.PUSH) else worth
    worth = POLICY.failure if record.has_failed else worth
    # The to-do list and the skills are kept as orders.
    is_kept_elsewhere = record.kind in (CallKind.TODO, CallKind.LOAD)
    text = f"{record.label}: {ending_of(call)}".removesuffix(": ")
    # A path's short words take more tokens than their letters suggest, and an estimate that is
    # too low costs a second plan.
    size = Size() if call.repeats else _size(given, text) + Size(1)
    worth = 0 if is_kept_elsewhere or call.repeats else worth
    yield (line := Entry(Form.LINE, result, call, text, size, worth))
    worth = POLICY.quote * (POLICY.failure if record.has_failed else not is_kept_elsewhere)
    if record.kind is CallKind.SUB_AGENT and not (record.is_whole or record.has_failed):
        yield from _sentences(Form.SENTENCE, result, line, (0, len(result.plain)), 1)
    elif text := "\n".join(record.details):
        yield Entry(Form.QUOTE, result, call, text, _size(result, text), worth, heading=line)
    # A small edit is quoted whole, and a large one by what it declares.
    for change in record.files.changed:
        added = ["+ " + each for each in change.added()]
        declared = map(clipped, filter(DECLARES.match, added))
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
) -> list[Entry]:
    """Return an entry for each sentence in a span. In a result, `line` is its call's entry.

    A heading or a lead-in has no worth of its own. It comes with what stands under it.
    """
    offset, text = span[0], source_of(form, item)[span[0] : span[1]].rstrip()
    sentences, is_source = outline(text), is_code(text.split("\n", _SAMPLED_LINES))
    worth *= max(len(text) / POLICY.short, 1) ** POLICY.length_power
    parents, entries = {each.parent for each in sentences}, list[Entry]()
    passed_on = 0.0  # by a lead-in, to the sentence after it
    for at, sentence in enumerate(sentences):
        (start, end), part = sentence.span, sentence.text
        factor = POLICY.specific if _SPECIFIC.search(part) else 1
        factor *= edge if start == 0 or end == len(text) else 1
        if sentence.is_code or CODE.search(part) or (len(text) < _ONE_WORD and " " not in text):
            factor = POLICY.code
        if is_source and "```" not in part and not _PLAIN_WORDS.search(part, 0, GLANCE):
            factor = 0  # a lone line from a file tells nothing
        if line is None and _ANNOUNCES.match(part) and not _FINDING.search(part):
            factor = min(factor, POLICY.announcing)
        factor, passed_on = max(factor, passed_on), 0
        if sentence.leads_in and at in parents:
            factor, passed_on = 0, 0 if sentence.level else factor
        heading = line if (parent := _needed(sentences, at)) is None else entries[parent]
        call, span = line.call if line else None, (offset + start, offset + end)
        entries.append(
            Entry(form, item, call, part, _size(item, part), worth * factor, span, heading)
        )
    return entries


def _needed(sentences: Sequence[Sentence], at: int) -> int | None:
    """Return a sentence's parent, unless that is a heading far above a paragraph or a heading."""
    sentence, parent = sentences[at], sentences[at].parent
    is_listed = sentence.is_item or sentence.is_code or (parent == at - 1 and not sentence.level)
    return parent if parent is None or is_listed or not sentences[parent].level else None


def _size(item: Item, text: str) -> Size:
    return Size(item.tokens_in(text) + text.count("\n") + 1, json_bytes(text))
