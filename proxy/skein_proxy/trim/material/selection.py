"""What a cut has kept."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from msgspec import Struct

from skein_proxy.calls.record import Author
from skein_proxy.trim import markers
from skein_proxy.trim.conversation import Kind
from skein_proxy.trim.history.facts import Facts
from skein_proxy.trim.history.steps import Call, Item, Turn
from skein_proxy.trim.material.blocks import Block
from skein_proxy.trim.material.journal import Entry, entries_of
from skein_proxy.trim.material.recall import Recalled
from skein_proxy.trim.report import Edit, Reason
from skein_proxy.trim.size import Costs, Size, json_bytes


class ChangedFile(Struct, frozen=True):
    """A name in the list of changed files."""

    path: str


class Carrier(Struct, frozen=True):
    """The room for the call whose result will hold the entries of one stretch of folded work."""

    stretch: int


class Definition(Struct, frozen=True):
    """The whole description of a shortened tool, at the end of one of its results."""

    name: str
    host: Item


class Quoted(Struct, frozen=True):
    """A text at the start of the working set: the to-do list, or parts of a plan or a document."""

    heading: str
    text: str
    call: Call  # that it is from


class Focus(Struct, frozen=True):
    """It records which section of an order its kept parts were chosen for."""

    item: Item
    sentence: int | None


class Heading(Struct, frozen=True):
    """The room for the line that says which call some excerpts are from."""

    label: str
    kind: Kind


# What a cut can keep. A kept turn stands in the prompt as messages. A kept item is whole, unless it
# has an edit.
Thing = (
    Turn
    | Item
    | Entry
    | Block
    | Recalled
    | ChangedFile
    | Carrier
    | Heading
    | Definition
    | Quoted
    | Focus
)


class Keep(Struct, gc=False):
    what: Thing
    size: Size  # about what it adds to the prompt
    edit: Edit | None = None
    reason: Reason | None = None  # the driver gives it its pass's, if it has none


Kept = dict[Thing, Keep]


@dataclass
class Selection:
    facts: Facts
    costs: Costs
    definitions: Mapping[str, str]  # what was left out of each shortened tool, by its name
    kept: Kept = field(default_factory=dict)

    def entries_of(self, call: Call) -> list[Entry]:
        """Return a call's line in the journal, and then the quotations that may follow it."""
        return [entry for entry in entries_of(self.facts.turns[call.turn]) if entry.call is call]

    def kept_entries(self, item: Item) -> list[Entry]:
        entries = entries_of(self.facts.turns[item.turn])
        return [entry for entry in entries if entry.item is item and entry in self.kept]

    def size_of(self, item: Item) -> Size:
        """Return an item's size under the chat template, which may hide old reasoning."""
        return item.old_size if item.turn < self.facts.last_by_user else item.size

    def gap_markers(self, item: Item) -> tuple[str, str]:
        """Return the markers for a text's first gap and its others. The model's words get none."""
        turn = self.facts.turns[item.turn]
        if call := turn.call_of(item):
            return markers.FILE_MISSING if call.record.only_looks else markers.MISSING, markers.GAP
        if turn.is_the_models(item):
            return "", ""
        return markers.PASTE_MISSING if item.author is Author.USER else markers.MISSING, markers.GAP

    def without_media(self, item: Item) -> Edit:
        tokens = self.costs.of_marker(markers.MEDIA_REMOVED).tokens
        return edit_of(item, markers.MEDIA_REMOVED, tokens, Reason.OLD_MEDIA)


def edit_of(item: Item, text: str, tokens: int, reason: Reason) -> Edit:
    frame = markers.TEXT_PART_BYTES if item.kind is Kind.MEDIA else 0
    return Edit(
        text, Size(tokens, json_bytes(text) + frame if item.size.guard_bytes else 0), reason
    )
