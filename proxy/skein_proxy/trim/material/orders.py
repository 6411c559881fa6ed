"""The parts of an order that apply now, and the to-do list as one text."""

import math
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence

from msgspec import Struct

from skein_proxy.calls.headlines import clipped
from skein_proxy.calls.record import Task
from skein_proxy.trim import markers
from skein_proxy.trim.history.facts import Facts
from skein_proxy.trim.history.orders import Order
from skein_proxy.trim.history.steps import Turn, Voice
from skein_proxy.trim.material.outline import Sentence, outline
from skein_proxy.trim.policy import POLICY
from skein_proxy.trim.size import Size, bulk, json_bytes
from skein_proxy.trim.terms import terms_in
from skein_proxy.trim.text import GLANCE, Span, joined

_BINDS = re.compile(
    r"\b(?:never|always|must|do not|don't|only|required?|mandatory|forbidden|avoid|ensure"
    r"|make sure|critical|important|constraints?|rules|no \w+ may)\b",
    re.IGNORECASE,
)
# A numbered part of a plan, such as "Task 7" or "WP11".
_LABEL = re.compile(r"\b([^\W\d_]{2,12}) ?#?(\d{1,3})\b(?!\.\d)")
_OPEN, _DONE = re.compile(r"\s*[-*] \[ \]"), re.compile(r"\s*[-*] \[[xX]\]")
_BOX = re.compile(r"\n*[-*] \[.\]")
_FINISHED = ("completed", "done", "cancelled", "deleted")
_CUE_TURNS = 16
_CUE_FADING = 0.85  # for each turn
_GAP = Size(8, 16)


class Cues(Struct, frozen=True):
    """What the latest turns say about where the work stands."""

    terms: Mapping[str, float]
    labels: Sequence[tuple[str, str]]  # newest first

    @classmethod
    def of(cls, facts: Facts) -> "Cues":
        active = [task.title for task in facts.orders.to_do.values() if "progress" in task.state]
        terms: dict[str, float] = dict.fromkeys(terms_in(" ".join(active)), 1)
        turns = [*reversed(facts.turns[-_CUE_TURNS:]), *facts.latest]
        for age, turn in enumerate(turns):
            for term in turn.once(_terms_of):
                terms[term] = max(terms.get(term, 0), _CUE_FADING**age)
        said = (turn.text[-POLICY.long :] for turn in turns if turn.voice is not Voice.NOTE)
        return cls(terms, [each for text in (*active, *said) for each in _labels(text)[::-1]])


class Reading:
    """An order's sentences, in sections. It is worked out once for each order."""

    def __init__(self, order: Order) -> None:
        self.sentences = sentences = outline(order.text)
        self._terms = [terms_in(each.text) for each in sentences]
        spread = Counter(term for terms in self._terms for term in terms)
        self._rarity = {term: math.log(len(sentences) / count) for term, count in spread.items()}
        self._children: dict[int | None, list[int]] = {}
        for at, each in enumerate(sentences):
            self._children.setdefault(each.parent, []).append(at)

    @classmethod
    def of(cls, order: Order) -> "Reading":
        reading: Reading = order.made.get(cls) or order.made.setdefault(cls, cls(order))
        return reading

    def focus(self, cues: Cues) -> int | None:
        """Return the heading or the item that is being worked on, if anything tells.

        It is the one that was last named by its number, or else the first that is not ticked off.
        """
        starts = [at for at, each in enumerate(self.sentences) if each.level or each.is_item]
        starts.sort(key=lambda at: not self.sentences[at].level)
        named = {label: at for at in reversed(starts) for label in _own_label(self.sentences[at])}
        if (at := next((named[each] for each in cues.labels if each in named), None)) is not None:
            return at
        done = [at for at, each in enumerate(self.sentences) if _DONE.match(each.text)]
        rest = range(done[-1] if done else 0, len(self.sentences))
        item = next((at for at in rest if _OPEN.match(self.sentences[at].text)), None)
        # Where several sections have boxes, each section is one task.
        sections = {each.parent for each in self.sentences if _BOX.match(each.text)}
        return self.sentences[item].parent if item is not None and len(sections) > 1 else item

    def best_first(self, focus: int | None, cues: Cues) -> list[int]:
        sentences, worths = self.sentences, []
        siblings = self._children[sentences[focus].parent] if focus is not None else []
        following = next((at for at in siblings if focus is not None and at > focus), None)
        stands: list[float] = []  # of each sentence's section, before its own words count
        for at, each in enumerate(sentences):
            stand = 1.0 if each.parent is None else stands[each.parent]
            if at in (focus, following):
                stand = POLICY.in_focus if at == focus else math.sqrt(POLICY.in_focus)
            binds = bool(_BINDS.search(each.text, 0, GLANCE)) and not each.is_code
            stands.append(max(stand, POLICY.binding) if binds and each.leads_in else stand)
            near = sum(
                cues.terms.get(term, 0) * self._rarity[term] for term in sorted(self._terms[at])
            )
            worth = (stand + binds * POLICY.binding) * (1 + near / (len(self._terms[at]) + 4))
            worth *= POLICY.specific if each.is_item or "`" in each.text else 1
            worth += POLICY.in_focus if at in (0, len(sentences) - 1) else 0
            is_past = each.is_code or _DONE.match(each.text)
            worths.append(worth * POLICY.example if is_past else worth)
        # A lead-in comes only with what it leads to. A heading is worth knowing by itself.
        alone = (at for at, each in enumerate(sentences) if not self._is_lead_in(at))
        return sorted(alone, key=lambda at: -worths[at])

    def with_parents(self, at: int | None) -> Iterator[int]:
        while at is not None:
            yield at
            at = self.sentences[at].parent

    def _is_lead_in(self, at: int) -> bool:
        sentence = self.sentences[at]
        is_title = sentence.level and _own_label(sentence)
        return sentence.leads_in and at in self._children and not is_title


def parts_of(order: Order, focus: int | None, cues: Cues, budget: Size) -> list[Span]:
    """Return the best whole sentences that fit the budget, each under its headings."""
    reading, taken = Reading.of(order), set[int]()
    sentences = reading.sentences
    for best in reading.best_first(focus, cues):
        new = [at for at in reading.with_parents(best) if at not in taken]
        gaps = sum(1 - (each - 1 in taken or each - 1 in new) - (each + 1 in taken) for each in new)
        cost = sum((size_in(order, sentences[each].text) for each in new), _GAP * gaps)
        if cost.within(budget):
            budget -= cost
            taken.update(new)
    return joined(sentences[at].span for at in sorted(taken))


def with_gaps(order: Order, spans: Sequence[Span], first_gap: str, gap: str) -> str:
    """Write the parts with a marker for each gap. In a file, it says where the text goes on."""
    lines, done, line = [], 0, order.first_line
    for start, end in [*spans, (len(order.text), len(order.text))]:
        text = order.text[start:end]
        start += len(text) - len(text.lstrip("\n"))
        first, line = line, line + order.text.count("\n", done, start)
        if order.text[done:start].strip():
            last = line - (order.text[start - 1] == "\n")
            is_placed = order.path and order.first_line
            lines.append(markers.LINES_MISSING.format(first, last) if is_placed else first_gap)
            first_gap = gap
        lines.append(text.strip("\n").rstrip())
        done, line = end, line + order.text.count("\n", start, end)
    return "\n".join(filter(None, lines))


def size_in(order: Order, text: str) -> Size:
    return Size(order.item.tokens_in(text) + 1, json_bytes(text))


def to_do_lists(tasks: Iterable[Task]) -> Iterator[str]:
    """Yield the list in ever shorter forms. If all of it is done, there is none."""
    listed = [task for task in tasks if task.title]
    waiting = [task for task in listed if task.state not in _FINISHED]
    for shown, has_details in (
        ((listed, True), (listed, False), (waiting, False)) if waiting else ()
    ):
        yield "\n".join(_task_line(task, has_details and task in waiting) for task in shown)


def _task_line(task: Task, has_details: bool) -> str:
    about = f": {task.about}" if has_details and task.about else ""
    return clipped(
        f"{task.key}. ({task.state or markers.NOT_STARTED}) {task.title}{about}", POLICY.short
    )


def plain_size(text: str) -> Size:
    return Size(int(bulk(text)) + text.count("\n") + 1, json_bytes(text))


def _labels(text: str) -> list[tuple[str, str]]:
    return [(word.lower(), number) for word, number in _LABEL.findall(text)]


def _own_label(sentence: Sentence) -> list[tuple[str, str]]:
    """Return the label that a heading or an item begins with, if it has one."""
    start = sentence.text.lstrip("\n #*-+[]x")
    return _labels(start[:GLANCE])[:1] if _LABEL.match(start) else []


def _terms_of(turn: Turn) -> set[str]:
    texts = (text for call in turn.calls for text in call.record.texts)
    said = "" if turn.voice is Voice.NOTE else turn.text
    return terms_in(" ".join(text[: POLICY.long] for text in (said, *texts)))
