"""What became of each step of a conversation in one prompt."""

from collections import defaultdict
from collections.abc import Sequence, Set
from enum import Enum

from msgspec import Struct

from skein_proxy.trim.conversation import REASONING, Kind
from skein_proxy.trim.history.steps import Item, Turn, Voice
from skein_proxy.trim.render.shown import Held, Shown, Trace, Trim
from skein_proxy.trim.report import Reason


class Part(Enum):
    """A part of the window, with its title and description for the page."""

    SYSTEM = "System prompt", "The agent's own instructions."
    TOOLS = "Tools", "The definitions of the agent's tools, called or not."
    NOTES = "Agent's notes", "What the agent adds: project notes, lists of skills, reminders."
    ORDERS = "Orders", "Your task, and the skills, plans and to-do list that are in force."
    JOURNAL = (
        "Journal",
        "The story so far: your messages, what the model said, and a line for each old call.",
    )
    WORKING_SET = "Working set", "Old lines, and whole long results, that the model may need."
    RECENT = "Recent steps", "The newest steps. Until a cut is needed, that is all of them."
    FREE = "Free", "What the next steps can fill before the next cut."
    REPLY = "Room for the reply", "Kept for what the model writes."
    LEFT_OUT = "Left out", "Steps that did not reach the model."

    def __init__(self, title: str, about: str) -> None:
        self.title = title
        self.about = about


class StepFate(Enum):
    WHOLE = "Sent whole"
    WITHOUT_REASONING = "Sent without its reasoning"
    WITHOUT_MEDIA = "Sent without its image"
    SHORTENED = "Shortened"
    EXCERPTS = "Some lines sent"
    JOURNAL = "Summed up in the journal"
    NAMED = "Only named"
    LEFT_OUT = "Not sent"


class Step(Struct, frozen=True, gc=False):
    """One row of a request's view. It holds no text from the prompt but declared tools' names."""

    number: int  # from 1
    voice: Voice
    tools: tuple[str, ...]  # for each call; empty if the request did not declare that tool
    part: Part
    fate: StepFate
    reason: Reason | None
    tokens: int
    host: int | None  # for a dropped step, the number of the step that holds what is left of it


_BY_REASON = {
    Reason.STEERING: Part.ORDERS,
    Reason.LONG_TEXT: Part.WORKING_SET,
    Reason.RECENT: Part.RECENT,
    Reason.NEWEST: Part.RECENT,
}
BY_WHAT_IS_HELD = {  # the first that a step has decides
    Held.ORDER: (Part.ORDERS, StepFate.EXCERPTS),
    Held.EXCERPT: (Part.WORKING_SET, StepFate.EXCERPTS),
    Held.ENTRY: (Part.JOURNAL, StepFate.JOURNAL),
    Held.NAME: (Part.JOURNAL, StepFate.NAMED),
}


class Fates:
    """Reads a trim step by step."""

    def __init__(self, trim: Trim) -> None:
        self._trim = trim
        self._shown = {each.turn.number: each for each in trim.shown}
        self._traces: dict[int, list[tuple[Trace, Turn]]] = defaultdict(list)
        for shown in trim.shown:
            for trace in shown.traces:
                self._traces[trace.turn].append((trace, shown.turn))

    def steps(self, declared: Set[str]) -> list[Step]:
        """Return a row for each step.

        Only `declared` tool names are kept, since a model can put any text in a call's name.
        """
        return [self._step(turn, declared) for turn in self._trim.turns]

    def sent_for(self, turn: Turn) -> list[str]:
        """The texts that stand for a step in the prompt."""
        shown = self._shown.get(turn.number)
        own = [(shown.edits.get(item.place) or item).text for item in turn.items] if shown else []
        traces = [trace for trace, _ in self._traces[turn.number]]
        telling = [trace for trace in traces if trace.held is not Held.NAME]
        names = () if own or telling else (text for trace in traces for text in trace.texts)
        quoted = (text for trace in telling for text in trace.texts)
        return list(filter(None, [*own, *quoted, *dict.fromkeys(names)]))

    def is_edited(self, turn: Turn) -> bool:
        """Whether what stands for a step in the prompt differs from it, if only by a note."""
        shown = self._shown.get(turn.number)
        return not shown or bool(shown.edits)

    def _step(self, turn: Turn, declared: Set[str]) -> Step:
        tools = tuple(call.name if call.name in declared else "" for call in turn.calls)
        tokens = turn.frames.tokens + sum(item.size.tokens for item in turn.items)
        traces = self._traces.get(turn.number, [])
        if not traces and turn.number not in self._shown:  # as most of a long history is
            part, fate, why = Part.LEFT_OUT, StepFate.LEFT_OUT, why_dropped(turn, False)
            return Step(turn.number + 1, turn.voice, tools, part, fate, why, tokens, None)
        reason: Reason | None = why_dropped(turn, False)
        if shown := self._shown.get(turn.number):
            part, host = part_of(shown, self._trim), None
            fate, reason = _fate_of(shown, self.sent_for(turn))
        else:
            hosts = {trace.held: holder.number + 1 for trace, holder in traces}
            held = next(each for each in BY_WHAT_IS_HELD if each in hosts)
            (part, fate), host = BY_WHAT_IS_HELD[held], hosts[held]
        return Step(turn.number + 1, turn.voice, tools, part, fate, reason, tokens, host)


def part_of(shown: Shown, trim: Trim) -> Part:
    """Return the part that a step in view belongs to."""
    if shown.turn in trim.task:
        return Part.ORDERS
    if shown.turn.voice is Voice.NOTE:
        return Part.NOTES
    if trim.seam is None or shown.turn.number >= trim.seam:
        return Part.RECENT
    return _BY_REASON.get(shown.reason, Part.JOURNAL)


def why_dropped(turn: Turn, has_trace: bool) -> Reason:
    if turn.voice is Voice.WORK:
        return Reason.FOLDED if has_trace else Reason.OLD_STEP
    return Reason.OLD_NOTE if turn.voice is Voice.NOTE else Reason.OLD_TURN


def _fate_of(shown: Shown, sent: Sequence[str]) -> tuple[StepFate, Reason | None]:
    """Return what became of a kept step, and why.

    A text is whole if all of it was `sent`, whether beside a note or in the working set.
    """
    lost: Sequence[Item] = [
        item
        for item in shown.turn.items
        if item.place in shown.edits
        if item.kind is Kind.MEDIA or not _is_within(item.text, "\n".join(sent))
    ]
    if texts := [item for item in lost if item.kind not in (*REASONING, Kind.MEDIA)]:
        return StepFate.SHORTENED, shown.edits[texts[0].place].reason
    if any(item.kind is Kind.MEDIA for item in lost):
        return StepFate.WITHOUT_MEDIA, None
    return StepFate.WITHOUT_REASONING if lost else StepFate.WHOLE, None


def _is_within(text: str, edited: str) -> bool:
    """Return True if `edited` holds all of `text`.

    Spacing does not count, since a result that stands beside the journal is indented.
    """
    return len(text) <= 2 * len(edited) and " ".join(text.split()) in " ".join(edited.split())
