"""The text of one request, for `--inspect`: what each step said, what was sent, and a search."""

from collections.abc import Iterable, Iterator
from functools import cached_property

from msgspec import Struct

from skein_proxy.apis.document import Document
from skein_proxy.backends.estimate import at_most
from skein_proxy.calls.arguments import arguments_in
from skein_proxy.calls.headlines import clipped
from skein_proxy.calls.record import Kind as CallKind
from skein_proxy.http.record import Sight
from skein_proxy.status.steps import Fates
from skein_proxy.trim.conversation import Conversation, Kind, Piece
from skein_proxy.trim.history.steps import Call, Item, Turn
from skein_proxy.trim.markers import texts_to_count
from skein_proxy.trim.plan import plan
from skein_proxy.trim.render.shown import Trim
from skein_proxy.trim.size import UNLIMITED, Costs, Size, Template, slices

_LONGEST_LABEL = 120


class Found(Struct, frozen=True):
    """The answer to a search."""

    was_sent: bool
    in_original: bool
    steps: dict[int, bool]  # those that had the text, by number, and whether each still has it


class Texts:
    """One request's text, as it came and as it was sent. Raises `Unreadable`.

    It parses both bodies, so create it off the event loop.
    """

    def __init__(self, sight: Sight) -> None:
        self._sight = sight
        self.original = Document(sight.api, sight.original.body, sight.original.prompt, None)
        self.costs = sight.sent.costs or _estimated(self.original.conversation)
        self.trim = sight.sent.trim or _whole(self.original.conversation, self.costs)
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

    def said_in(self, turn: Turn) -> str:
        return _written(turn.items)

    def prompt(self) -> Iterator[tuple[str, str]]:
        """Each message that was sent, with its role."""
        conversation = self.sent.conversation
        if conversation.system:
            yield "system", conversation.system
        for message in conversation.messages:
            yield message.role.name.lower(), _written(message.pieces)

    def search(self, text: str) -> Found:
        """Find a text in the original and the sent prompt.

        Case and spacing do not count, since the journal indents what it quotes.
        """
        wanted = _plain(text)

        def has(texts: Iterable[str]) -> bool:
            return any(wanted in _plain(form) for each in texts for form in _forms(each))

        def is_in(document: Document) -> bool:
            messages = document.conversation.messages
            beside = document.conversation.system, document.tools.text.decode()
            return has(beside) or has(piece.text for each in messages for piece in each.pieces)

        def is_kept(turn: Turn) -> bool:
            parts = self.fates.sent_for(turn)
            return has([*parts, "\n".join(parts)])  # the text may span several excerpts

        was_sent = is_in(self.sent)
        steps = {
            turn.number + 1: was_sent and is_kept(turn)
            for turn in self.trim.turns
            if has(item.text for item in turn.items)
        }
        return Found(was_sent, bool(steps) or is_in(self.original), steps)


def _estimated(conversation: Conversation) -> Costs:
    texts = texts_to_count(conversation)
    return Costs(Template(), {text: list(map(at_most, slices(text))) for text in texts}, image=0)


def _whole(conversation: Conversation, costs: Costs) -> Trim:
    """A prompt that went as it came, in the form of a trim."""
    trim = plan(conversation, costs, Size(UNLIMITED, UNLIMITED))
    assert isinstance(trim, Trim)
    return trim


def _subject(call: Call) -> str:
    record = call.record
    if record.paths and record.kind in (CallKind.READ, CallKind.EDIT):
        return ", ".join(record.paths)
    return record.label.removeprefix(call.name).strip()


def _written(pieces: Iterable[Piece | Item]) -> str:
    notes = {
        Kind.MEDIA: "(an image or attachment)",
        Kind.REASONING: "(reasoning) ",
        Kind.NAME: "(call) ",
    }
    shown = (piece for piece in pieces if piece.text or piece.kind is Kind.MEDIA)
    return "\n".join(notes.get(piece.kind, "") + piece.text for piece in shown)


def _forms(text: str) -> Iterator[str]:
    """A text, and if it is JSON, as a call's arguments are, the texts inside it."""
    yield text
    if text.startswith(("{", "[")):
        yield from (value for _, value in arguments_in(text) if isinstance(value, str))


def _plain(text: str) -> str:
    return " ".join(text.casefold().split())
