"""Turns, with their texts and calls: what a cut keeps or folds."""

import math
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence, Set
from dataclasses import dataclass, field
from enum import Enum, auto
from functools import cached_property
from typing import Any, TypeVar

from skein_proxy.calls.arguments import arguments_in
from skein_proxy.calls.lines import lines_of
from skein_proxy.calls.paths import base_name, resolved, with_folders
from skein_proxy.calls.reading import read_call
from skein_proxy.calls.record import Author, Record
from skein_proxy.calls.record import Kind as CallKind
from skein_proxy.calls.written import without_heading, written_call
from skein_proxy.trim import markers
from skein_proxy.trim.conversation import Kind, Place
from skein_proxy.trim.policy import POLICY
from skein_proxy.trim.size import SLICE, Size, bulk, json_bytes, slices

T = TypeVar("T")


class Voice(Enum):
    REQUEST = auto()  # one message of the user's
    REPLY = auto()  # an assistant turn without calls
    WORK = auto()  # an assistant turn with its calls and their results
    NOTE = auto()  # a system message after the first reply, or what the agent added after a result


@dataclass(eq=False)
class Item:
    """A piece in its place, with its size."""

    place: Place
    kind: Kind
    text: str
    counts: Sequence[int]  # the tokens in each slice of the text
    size: Size
    old_size: Size  # once a user message follows, after which templates may hide reasoning
    call: str | None = None
    is_error: bool = False  # by the API's own flag
    turn: int = 0  # its turn's number
    earlier: "Item | None" = None  # the result that this one, a short note, may point at
    author: Author = Author.USER  # of a text in a user or system message
    body: str | None = None  # of a result: its text without the envelope, where that differs

    @property
    def plain(self) -> str:
        """The text to quote from."""
        return self.text if self.body is None else self.body

    @cached_property
    def density(self) -> float:
        sample = self.counts[: POLICY.most_read // SLICE]
        return sum(sample) / max(bulk(self.text[: len(sample) * SLICE]), 1)

    def tokens_in(self, part: str) -> int:
        """Only whole slices are counted, so this is an estimate."""
        return math.ceil(bulk(part) * self.density)

    def opened(self) -> "Item":
        """Return the item as it is shortened: without its envelope, or with what it points at."""
        if self.earlier is None:
            return self if self.body is None else self.with_text(self.body)
        text = "\n".join([markers.REPEATED, self.earlier.plain, markers.REPEATED_END, self.text])
        return self.with_text(text, self.earlier)

    def with_text(self, text: str, like: "Item | None" = None) -> "Item":
        counts = [(like or self).tokens_in(part) for part in slices(text)]
        size = Size(sum(counts), json_bytes(text) if self.size.guard_bytes else 0)
        return Item(self.place, Kind.RESULT, text, counts, size, size)


@dataclass(eq=False)
class Call:
    """One action and what came of it."""

    name: str  # empty for an action that is written in the reply's text
    given: Item | None  # its arguments
    results: list[Item] = field(default_factory=list)
    turn: int = 0  # its turn's number
    number: int = 0  # its place among all calls
    folder: str = ""  # the working folder that its relative paths are in, if that is known
    repeats: "Call | None" = None  # the first of a silent run of calls with this same line
    start: int = 0  # where a written call begins in the reply's text
    # For each of its texts, the rows that some later edits replaced. See `files`.
    replaced: dict[object, tuple[object, Set[int]]] = field(default_factory=dict)

    @cached_property
    def record(self) -> Record:
        given, text = self.given, "\n".join(item.text for item in self.results)
        if given and given.kind is Kind.TEXT:
            written = written_call(given.text, text)
            self.start, name, arguments = written.start, written.name, written.arguments
            text = without_heading(text)
        elif given and given.kind is Kind.INPUT:
            name, arguments = self.name, [("input", given.text)]
        else:
            name, arguments = self.name, arguments_in(given.text) if given else []
        record = read_call(
            name, arguments, text, any(item.is_error for item in self.results), self.folder
        )
        if len(self.results) == 1 and not record.user_words and record.body != self.results[0].text:
            self.results[0].body = record.body
        return record

    @cached_property
    def places(self) -> Mapping[str, Set[str]]:
        """The files whose text it holds, and the folders that they are in, by base name."""
        record = self.record
        paths = {*record.files.read, *(change.path for change in record.files.changed)}
        if record.kind is CallKind.SEARCH:
            paths.update(line.path for line in lines_of(record, record.body[: POLICY.most_read]))
        places = defaultdict(set)
        for path in paths if record.kind is not CallKind.COMMAND else ():
            for place in with_folders(resolved(path, self.folder)):
                places[base_name(place)].add(place)
        return places

    @property
    def relayed(self) -> str:
        """The part of its result that may be the user's words."""
        return self.record.user_words or self.record.appended

    @property
    def is_from_user(self) -> bool:
        """Whether its relayed words are the user's. A tagged block may be the agent's own."""
        return bool(self.record.user_words) or "user" in self.record.appended.lower()

    @property
    def main_result(self) -> Item | None:
        return max(self.results, key=lambda item: len(item.text), default=None)


@dataclass(eq=False, slots=True)
class Turn:
    voice: Voice
    messages: list[int]
    items: list[Item]
    frames: Size  # what its messages cost beside the items
    calls: Sequence[Call] = ()
    by_user: bool = False  # the template sees a user message in it
    is_part: bool = False  # it is one call of a step that has more parallel calls than fit
    number: int = 0  # its place in the history
    calls_before: int = 0  # how many calls the earlier turns made
    stretch: int = 0  # the number of the first turn in its unbroken run of work
    lead: "Turn | None" = None  # the turn that must stand before it for roles to alternate
    _made: dict[object, Any] = field(default_factory=dict)

    def once(self, make: Callable[["Turn"], T]) -> T:
        """Return what `make` gives for this turn. It is made only the first time."""
        if make not in self._made:
            self._made[make] = make(self)
        made: T = self._made[make]
        return made

    def is_call(self, item: Item) -> bool:
        """Where the action is written in the reply's text, that text is the call."""
        is_action = bool(self.calls) and self.calls[0].given is item
        return is_action or item.kind in (Kind.ARGUMENTS, Kind.INPUT)

    def is_always_whole(self, item: Item) -> bool:
        """Wherever the turn stands, its calls are whole, and so are the user's short texts."""
        is_words = item.kind is Kind.TEXT and self.voice is Voice.REQUEST
        return (
            self.is_call(item)
            or item.kind is Kind.NAME
            or (is_words and len(item.text) <= POLICY.short)
        )

    def is_the_models(self, item: Item) -> bool:
        return item.kind is Kind.TEXT and self.voice in (Voice.REPLY, Voice.WORK)

    def call_of(self, result: Item) -> Call | None:
        is_result = result.kind is Kind.RESULT
        return next((call for call in self.calls if is_result and result in call.results), None)

    def own_words(self) -> list[Item]:
        """The texts of a request that the user wrote, and not the agent, a skill or a sub-agent."""
        return [
            item for item in self.items if item.kind is Kind.TEXT and item.author is Author.USER
        ]

    @property
    def is_short_request(self) -> bool:
        """Whether it is the user's, and has a short text or an image."""
        return self.voice is Voice.REQUEST and any(
            len(item.text) <= POLICY.short and item.author is Author.USER for item in self.items
        )

    @property
    def interrupts(self) -> bool:
        """Whether it follows a tool's result, and so its images may be that tool's."""
        return self.lead is not None and self.lead.voice is Voice.WORK

    @property
    def results(self) -> list[Item]:
        return [item for call in self.calls for item in call.results]

    @property
    def text(self) -> str:
        return "\n".join(item.text for item in self.items if item.kind is Kind.TEXT)
