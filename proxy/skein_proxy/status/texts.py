"""The text of one request, for `--inspect`: what each step said, what was sent, and a search."""

import re
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property

from msgspec import Struct

from skein_proxy.apis.document import Document
from skein_proxy.calls.headlines import clipped
from skein_proxy.calls.record import Kind as CallKind
from skein_proxy.http.record import Sight
from skein_proxy.status.planned import planned
from skein_proxy.status.search import Haystack, forms_sought
from skein_proxy.status.steps import Fates
from skein_proxy.trim.conversation import Kind, Piece
from skein_proxy.trim.history.steps import Call, Item, Turn

_LONGEST_LABEL = 120
_LONGEST_EXCERPT = 240
_KINDS = {Kind.MEDIA: "an image or attachment", Kind.REASONING: "reasoning", Kind.NAME: "call"}

Written = list[tuple[str, str]]  # each text, after the name of its kind where that needs saying


class Found(Struct, frozen=True):
    """The answer to a search."""

    was_sent: bool  # all of it, in one place
    in_original: bool
    steps: dict[int, bool]  # those that had the text, by number, and whether each still has it
    runs: Sequence[tuple[bool, str]] = ()  # if it was not sent whole: which of its parts were

    @property
    def share(self) -> float:
        seen = sum(len(text) for is_seen, text in self.runs if is_seen)
        return seen / max(sum(len(text) for _, text in self.runs), 1)


class Texts:
    """One request's text, as it came and as it was sent. Raises `Unreadable`.

    It parses both bodies, so use it off the event loop.
    """

    def __init__(self, sight: Sight) -> None:
        self._sight = sight
        self.planned = planned(sight)
        self.trim = self.planned.trim
        self.fates = Fates(self.trim)

    @cached_property
    def sent(self) -> Document:
        return Document(self._sight.api, self._sight.sent.body, self._sight.sent.prompt, None)

    def label(self, turn: Turn) -> str:
        """Return a step's files or commands, or its first words. A long label loses its middle."""
        label = "; ".join(map(_subject, turn.calls)) or clipped(turn.text, _LONGEST_LABEL)
        half = _LONGEST_LABEL // 2
        return (
            label
            if len(label) <= _LONGEST_LABEL + half
            else f"{label[:half]} ... {label[-_LONGEST_LABEL:]}"
        )

    def said_in(self, turn: Turn) -> Written:
        return _written(turn.items)

    def prompt(self) -> Iterator[tuple[str, Written]]:
        """Each message that was sent, with its role."""
        conversation = self.sent.conversation
        if conversation.system:
            yield "system", [("", conversation.system)]
        for message in conversation.messages:
            yield message.role.name.lower(), _written(message.pieces)

    def instead(self, turn: Turn, wanted: str = "") -> str:
        """Return the start of what was sent for a dropped step, or the part with a wanted text."""
        text = "\n".join(each.strip() for each in self.fates.sent_for(turn))
        first = re.escape(wanted.strip().partition("\n")[0].strip()[:_LONGEST_LABEL])
        found = re.search(first, text, re.IGNORECASE)
        start = text.rfind("\n", 0, found.start()) + 1 if found else 0
        return text[start : start + _LONGEST_EXCERPT] + " ..." * (
            len(text) > start + _LONGEST_EXCERPT
        )

    def search(self, text: str) -> Found:
        original, forms = self._sight.original, forms_sought(text)
        sent = Haystack(_texts_in(self.sent))
        was_sent = sent.has(forms)
        steps = {
            turn.number + 1: was_sent
            and Haystack(["\n".join(self.fates.sent_for(turn))]).has(forms)
            for turn in self.trim.turns
            if Haystack(["\n".join(item.text for item in turn.items)]).has(forms)
        }
        in_original = bool(steps) or Haystack(
            _texts_in(Document(self._sight.api, original.body, original.prompt, None))
        ).has(forms)
        return Found(was_sent, in_original, steps, () if was_sent else sent.runs(text))


def _texts_in(document: Document) -> Iterator[str]:
    yield from (document.conversation.system, document.tools.text.decode())
    for message in document.conversation.messages:
        yield "\n".join(piece.text for piece in message.pieces)


def _subject(call: Call) -> str:
    record = call.record
    if record.paths and record.kind in (CallKind.READ, CallKind.EDIT):
        return ", ".join(record.paths)
    return record.label.removeprefix(call.name).strip()


def _written(pieces: Iterable[Piece | Item]) -> Written:
    shown = (piece for piece in pieces if piece.text or piece.kind is Kind.MEDIA)
    return [(_KINDS.get(piece.kind, ""), piece.text) for piece in shown]
