"""A cut in the making, as the passes see it: what is kept so far, and what keeping more takes.

A proposal includes whatever else the prompt needs to stay whole and true. For example, a sentence
needs its message, and a quotation needs its call's line. No method here changes anything.
"""

from collections.abc import Container, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

from skein_proxy.calls.record import Kind as CallKind
from skein_proxy.trim import markers
from skein_proxy.trim.conversation import REASONING, Kind
from skein_proxy.trim.history.steps import Call, Item, Turn, Voice
from skein_proxy.trim.material.blocks import Block
from skein_proxy.trim.material.journal import Candidates, Entry, Form, closing_of
from skein_proxy.trim.material.numbers import (
    NUMBER_TOKENS,
    NUMBERS_SHARE,
    with_some_numbers,
    without_numbers,
)
from skein_proxy.trim.material.rank import Ranking, Stock
from skein_proxy.trim.material.recall import Library
from skein_proxy.trim.material.selection import Carrier, Keep, Quoted, Selection, Thing, edit_of
from skein_proxy.trim.material.shorten import shorten_arguments, shorten_text
from skein_proxy.trim.report import Edit, Reason
from skein_proxy.trim.size import UNLIMITED, Size, bulk

Proposal = list[Keep]
Proposals = Iterator[Proposal]

_CARRIER_BYTES = 160  # of the guard's, for a carrier's two messages
_REQUEST_END = 320  # characters


@dataclass
class Draft(Selection):
    library: Library = field(default_factory=Library)  # for recall
    candidates: Candidates = field(default_factory=Candidates)  # for the journal
    stock: Stock = field(default_factory=Stock)  # for the working set
    previous: Mapping[Thing, Keep] = field(default_factory=dict)  # kept before this cut
    pushed_out: Sequence[Turn] = ()  # by an oversized step just before this one
    is_squeeze: bool = False  # the prompt fits, and is cut only to leave the reply more room
    left: Size = field(default_factory=Size)  # what the running pass may still spend

    def cost(self, proposal: Proposal, paid: Container[Thing] = ()) -> Size:
        """What a proposal adds to what is kept, and to what is `paid` for."""
        new = {k.what: k.size for k in proposal if k.what not in self.kept and k.what not in paid}
        return sum(new.values(), Size())

    def fits(self, proposal: Proposal) -> bool:
        return self.cost(proposal).within(self.left)

    def minimal(self, turn: Turn) -> Proposal:
        """Propose the smallest form in which a turn can stay in the prompt as messages.

        A reply and the user's answer to it stay or go together, so that roles alternate. Work that
        the user interrupted stays with their words if it is small.
        """
        if turn in self.kept:
            return []
        answer = self.facts.request_after(turn) if turn.voice is Voice.REPLY else None
        other = self._least(answer) if answer and answer.lead is turn else []
        if turn.lead:
            other = self._least(turn.lead, Reason.LEAD)
            is_needed = turn.lead.voice is Voice.REPLY or self.facts.is_small(self.cost(other))
            other = other if is_needed else []
        return self._least(turn) + other

    def whole(self, turn: Turn, items: Iterable[Item] | None = None) -> Proposal:
        """Propose a turn with these items whole; by default, all but its reasoning."""
        said = (item for item in turn.items if item.kind not in REASONING)
        return self.minimal(turn) + list(map(self.item, said if items is None else items))

    def item(self, item: Item) -> Keep:
        """Keep an item whole. If it points at a result that is out of view, that comes too."""
        told = sum((entry.size for entry in self.kept_entries(item)), self._least_size(item))
        if item.earlier is None or self._shows(item.earlier):
            return Keep(item, self.size_of(item) - told)
        both = item.opened()
        return Keep(item, both.size - told, Edit(both.text, both.size, Reason.REPEAT))

    def fitted(self, item: Item, extra: Size) -> Keep:
        """Keep an item whole, or else shortened to add at most `extra` to its smallest form."""
        if (whole := self.item(item)).size.within(extra):
            return whole
        least = self._least_size(item)
        wanted = (least + extra).at_least(Size(0, 0 if item.size.guard_bytes else UNLIMITED))
        if item.kind is Kind.ARGUMENTS:
            text = shorten_arguments(item.text, item.counts, wanted)
            tokens = min(max(wanted.tokens, int(bulk(text))), len(text.encode()))
        else:
            text, tokens = self._shortened(item, wanted)
        edit = edit_of(item, text, tokens, Reason.TOO_LARGE)
        return (
            whole if whole.size.within(edit.size - least) else Keep(item, edit.size - least, edit)
        )

    def entries(self, entries: Iterable[Entry]) -> Proposal:
        return [keep for entry in entries for keep in self.entry(entry)]

    def entry(self, entry: Entry, has_sequels: bool = True) -> Proposal:
        """Propose a journal entry, with its heading, and with its message or its call's line."""
        turn = self.facts.turns[entry.item.turn]
        if entry.item in self.kept or (entry.form is Form.LINE and turn in self.kept):
            return []
        proposal = [Keep(entry, entry.size), *(self.entry(entry.heading) if entry.heading else ())]
        if turn.voice is not Voice.WORK:
            return proposal + self.minimal(turn)
        if entry.form is Form.LINE and entry.call and entry.call.repeats:
            proposal += self.entry(self.entries_of(entry.call.repeats)[0], has_sequels=False)
        call = entry.call if has_sequels and entry.form is Form.LINE else None
        if call and not call.record.only_looks:
            proposal += self._sequels(call)
        return (
            proposal
            if turn in self.kept
            else [*proposal, Keep(Carrier(turn.stretch), self._carrier)]
        )

    @cached_property
    def ranking(self) -> Ranking:
        """The ranking of the blocks that are out of view when this is first read."""
        quoted = (each.text for each in self.kept if isinstance(each, Entry) and each.call)
        return Ranking(self.stock, self.blocks_in_view(), "\n".join(quoted))

    def blocks_in_view(self) -> set[Block]:
        """Return the blocks of the texts that are in the prompt, and those kept as excerpts."""
        items = {each.earlier or each for each in self.kept if isinstance(each, Item)}
        turns = (each for each in self.kept if isinstance(each, Turn))
        items.update(call.given for turn in turns for call in turn.calls if call.given)
        quoted = {each.call for each in self.kept if isinstance(each, Quoted)}
        return {
            each
            for each in self.stock.blocks
            if each.source.item in items or each in self.kept or each.source.call in quoted
        }

    def _shortened(self, item: Item, size: Size) -> tuple[str, int]:
        """Return a text cut down to a size, and its tokens. A file loses its numbers first."""
        source, call = item.opened(), self.facts.call_of(item)
        gaps = [(gap, self.costs.of_marker(gap)) for gap in self.gap_markers(item)]
        is_file = call and call.record.kind is CallKind.READ and not item.earlier
        first_line = call.record.first_line if call and is_file else 0
        if not (is_file and (plain := without_numbers(source.text))):
            return shorten_text(source.text, source.counts, size, gaps, self._request, first_line)
        source, note = source.with_text(plain[0]), self.costs.of_marker(markers.FEWER_NUMBERS)
        size = (size - note) * (1 - NUMBERS_SHARE)
        text, tokens = shorten_text(source.text, source.counts, size, gaps, self._request, plain[1])
        numbered, count = with_some_numbers(text, plain[1])
        return f"{markers.FEWER_NUMBERS}\n{numbered}", tokens + note.tokens + count * NUMBER_TOKENS

    def _sequels(self, call: Call) -> Proposal:
        """Propose the lines without which this call's outcome would pass for the last word.

        Those are its last rerun, and for a failed command the next one that did not fail.
        """
        last = self.facts.last_run(call)
        later = [
            last if last.turn > call.turn else None,
            *map(self.facts.next_success.get, (call, last)),
        ]
        lines = (self.entries_of(each)[0] for each in dict.fromkeys(later) if each)
        return [keep for line in lines for keep in self.entry(line, has_sequels=False)]

    def _least(self, turn: Turn, reason: Reason | None = None) -> Proposal:
        """Keep a turn's calls, a user's short texts or a reply's end, with markers for the rest."""
        closing = closing_of(turn) if turn.voice is Voice.REPLY else []
        size = sum(map(self._least_size, turn.items), turn.frames)
        return [Keep(turn, size, reason=reason), *(Keep(each, each.size) for each in closing)]

    def _least_size(self, item: Item) -> Size:
        turn = self.facts.turns[item.turn]
        if turn.is_always_whole(item):
            return item.size
        if item.kind is Kind.MEDIA:
            return self.without_media(item).size
        if item.kind in REASONING or turn.is_the_models(item):
            return Size()
        return self.costs.of_marker(self.gap_markers(item)[0]).at_most(item.size)

    def _shows(self, result: Item) -> bool:
        """Return True if a result is whole in the prompt, in its own place or at a repeat."""
        return any(
            keep.edit.reason is Reason.REPEAT and item.earlier is result
            if keep.edit
            else item is result
            for item, keep in self.kept.items()
            if isinstance(item, Item)
        )

    @cached_property
    def _carrier(self) -> Size:
        template, of_marker = self.costs.template, self.costs.of_marker
        frames = Size(template.assistant + 2 * template.call, _CARRIER_BYTES)
        return frames + of_marker(markers.LATER_STEPS) + of_marker(markers.MISSING)

    @cached_property
    def _request(self) -> str:
        """What was last asked. A long request asks it at its start or at its end."""
        text = " ".join(item.text for turn in self.facts.latest for item in turn.own_words()[-1:])
        return f"{text[:_REQUEST_END]} {text[-_REQUEST_END:]}"
