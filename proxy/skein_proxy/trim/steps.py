"""Turns, with their texts and calls: what a cut keeps or folds."""

import math
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from enum import Enum, auto
from functools import cached_property
from operator import itemgetter
from typing import TYPE_CHECKING, Any

import msgspec

from skein_proxy.trim import markers
from skein_proxy.trim.actions import Act, Action, Arguments, action_of, written_call
from skein_proxy.trim.conversation import Kind, Place
from skein_proxy.trim.names import paths_in
from skein_proxy.trim.outcomes import Effect, Outcome, outcome_of, relayed_in
from skein_proxy.trim.policy import POLICY
from skein_proxy.trim.size import SLICE, Size, bulk, json_bytes, slices

if TYPE_CHECKING:
    from skein_proxy.trim.journal import Entry

TAGGED = re.compile(r"\s*<([\w-]+)>.*</\1>\s*", re.DOTALL)


class Voice(Enum):
    REQUEST = auto()  # one message of the user's
    REPLY = auto()  # an assistant turn without calls
    WORK = auto()  # an assistant turn with its calls and their results
    NOTE = auto()  # a system message after the first reply, or an agent's tagged reminder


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

    @cached_property
    def density(self) -> float:
        sample = self.counts[: POLICY.most_read // SLICE]
        return sum(sample) / max(bulk(self.text[: len(sample) * SLICE]), 1)

    def tokens_in(self, part: str) -> int:
        """Only whole slices are counted, so this is an estimate."""
        return math.ceil(bulk(part) * self.density)

    def with_earlier(self) -> "Item":
        """A note and the result that it points at, as one text. Any other item is itself."""
        if self.earlier is None:
            return self
        text = "\n".join([markers.REPEATED, self.earlier.text, markers.REPEATED_END, self.text])
        counts = [self.earlier.tokens_in(part) for part in slices(text)]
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

    @cached_property
    def action(self) -> Action:
        return action_of(*self.parsed())

    @cached_property
    def outcome(self) -> Outcome:
        is_error = any(item.is_error for item in self.results)
        return outcome_of(self.action, self.result, self.relayed, is_error)

    @cached_property
    def relayed(self) -> str:
        """The end of its result, if that seems to be the user's words."""
        return relayed_in(self.action, self.result)

    @cached_property
    def signature(self) -> int:
        """What two calls share if they do the same. Their arguments may be in another order."""
        name, arguments = self.parsed()
        meant = (pair for pair in arguments if pair[0] != "description")
        return hash((name, repr(sorted(meant, key=itemgetter(0)))))

    @cached_property
    def files_shown(self) -> Sequence[str]:
        """The files whose text it may hold: its own, or those that a search or a diff names."""
        own = paths_in(" ".join(self.action.files))
        if self.action.act is not Act.READ or own:
            return self.action.files
        return list(dict.fromkeys([*self.action.files, *paths_in(self.result[: POLICY.most_read])]))

    @property
    def is_as_written(self) -> bool:
        """Whether its files now have the text that it gave. The user may have altered an edit."""
        return self.outcome.effect is Effect.MADE and self.relayed[:1] in ("", "<")

    @property
    def is_from_user(self) -> bool:
        """Whether its relayed words are the user's. A tagged block may be the agent's own."""
        return not self.relayed.startswith("<") or "user" in self.relayed.lower()

    @property
    def main_result(self) -> Item | None:
        return max(self.results, key=lambda item: len(item.text), default=None)

    @property
    def result(self) -> str:
        return "\n".join(item.text for item in self.results)

    def parsed(self) -> tuple[str, Arguments]:
        """Its name, and every plain value in its arguments."""
        if self.given is None:
            return self.name, []
        if self.given.kind is Kind.TEXT:
            return written_call(self.given.text)[1:]
        is_json = self.given.kind is Kind.ARGUMENTS
        return self.name, arguments_in(self.given.text) if is_json else [("", self.given.text)]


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
    entries: "list[Entry] | None" = None  # for the journal, once they are made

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
        """Its texts, without the reminders that agents put beside the user's."""
        texts = [item for item in self.items if item.kind is Kind.TEXT]
        return [item for item in texts if not TAGGED.fullmatch(item.text)] or texts

    @property
    def is_short_request(self) -> bool:
        """Whether it is the user's, and has a short text or an image."""
        return self.voice is Voice.REQUEST and any(
            len(item.text) <= POLICY.short for item in self.items
        )

    @property
    def results(self) -> list[Item]:
        return [item for call in self.calls for item in call.results]

    @property
    def text(self) -> str:
        return "\n".join(item.text for item in self.items if item.kind is Kind.TEXT)


def arguments_in(text: str) -> Arguments:
    """Every plain value in a JSON text, or else the text itself."""
    with suppress(msgspec.MsgspecError, RecursionError):
        return list(_leaves("", msgspec.json.decode(text)))
    return [("", text)]


def _leaves(key: str, value: Any) -> Iterator[tuple[str, Any]]:
    if isinstance(value, dict):
        for inner_key, inner in value.items():
            yield from _leaves(inner_key, inner)
    elif isinstance(value, list):
        for inner in value:
            yield from _leaves(key, inner)
    else:
        yield key, value
