"""The text of the journal, the working set and recalled passages, line by line."""

import re
import textwrap
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby, islice, pairwise
from os.path import commonprefix

from skein_proxy.calls.headlines import clipped
from skein_proxy.calls.paths import base_name, short_paths
from skein_proxy.calls.record import Author, Change
from skein_proxy.trim import markers
from skein_proxy.trim.conversation import Kind
from skein_proxy.trim.history.files import Event, State
from skein_proxy.trim.history.steps import Call, Item, Turn
from skein_proxy.trim.material.blocks import Block, Origin
from skein_proxy.trim.material.journal import Entry, Form, entries_of, source_of
from skein_proxy.trim.material.recall import Passage
from skein_proxy.trim.material.selection import Quoted, Selection
from skein_proxy.trim.size import bulk
from skein_proxy.trim.text import GLANCE, Span, joined

Line = tuple[str, int]  # a text, and about its tokens

_FLUSH_LEFT = re.compile(r"^\S", re.MULTILINE)
_EVENTS_LOOKED_AT = 64
_LONG_FOLDER = 24  # characters
_SOURCE_LABEL = 80
_LISTS = {
    State.CHANGED: markers.FILES_CHANGED,
    State.DELETED: markers.DELETED,
    State.PERHAPS_CHANGED: markers.PERHAPS_CHANGED,
}
_SPEAKERS = {Author.USER: markers.USER_SAID, Author.SUB_AGENT: markers.REPORTED}


class Wording:
    """Writes the lines that a cut adds to the prompt. `seam` is a turn's number."""

    def __init__(self, selection: Selection, seam: int) -> None:
        self._selection, self._facts, self._seam = selection, selection.facts, seam

    def marker(self, marker: str) -> Line:
        return marker, self._selection.costs.of_marker(marker).tokens

    def journal(self, turns: Iterable[Turn]) -> Iterator[Line]:
        """The kept entries of these turns."""
        kept = (
            entry for turn in turns for entry in entries_of(turn) if entry in self._selection.kept
        )
        for (call, item), group in groupby(kept, lambda entry: (entry.call, entry.item)):
            own = list(group)
            if call is None:
                text, tokens = together(
                    [
                        self.marker(markers.SAID),
                        *self.sentences(item, [each.span for each in own], markers.GAP),
                    ],
                    " ",
                )
                yield text.replace("\n", "\n" + markers.INDENT), tokens
            else:
                lines = (each for each in own if each.form is Form.LINE and not call.repeats)
                yield from ((each.text, each.size.tokens) for each in lines)
                yield from self.quotations(item, own)
                yield from self._note_on_quotations(call, own)

    def names_only(self, turns: Iterable[Turn]) -> list[Line]:
        """For a user message: the names of the tools and files, and nothing of their output."""
        names = dict.fromkeys(_name_of(call) for turn in turns for call in turn.calls)
        return [self.marker(markers.STEPS_MISSING), *map(_plain, map(short_paths, names))]

    def quotations(self, item: Item, entries: Sequence[Entry]) -> list[Line]:
        texts = [entry.text for entry in entries if entry.form is Form.QUOTE]
        for form in (Form.SENTENCE, Form.RELAYED):
            spans = [entry.span for entry in entries if entry.form is form]
            runs = self.sentences(item, spans, markers.GAP, whole=source_of(form, item))
            texts += [text for text, _ in runs]
        return [quoted(item, text) for text in texts]

    def change_note(self, events: Iterable[Event], changed: str, perhaps: str) -> str:
        """Return the one of these two notes that the events call for, or none."""
        states = {event.state for event in islice(events, _EVENTS_LOOKED_AT)}
        return changed if states - {State.PERHAPS_CHANGED} else perhaps if states else ""

    def _note_on_quotations(self, call: Call, entries: Sequence[Entry]) -> list[Line]:
        """An edit's replaced lines are left out, but what else changed a file cannot be told."""
        if not any(entry.form is Form.QUOTE for entry in entries):
            return []
        events = (each for each in self._since(call) if not (each.change and entries[-1].change))
        note = self.change_note(events, markers.CHANGED_SINCE, markers.PERHAPS_CHANGED_SINCE)
        return [(markers.INDENT + note, self.marker(note)[1])] if note else []

    def _since(self, call: Call) -> Iterator[Event]:
        events = islice(self._facts.files.since(call), _EVENTS_LOOKED_AT)
        return (event for event in events if event.turn <= self._seam)

    def sentences(
        self, item: Item, parts: Iterable[Span], gap: str, first_gap: str = "", whole: str = ""
    ) -> Iterator[Line]:
        """Runs of neighbouring sentences, with a marker between them.

        With `first_gap`, text that is missing at the start or at the end is marked too.
        """
        spans, marker, whole = joined(parts), first_gap or gap, whole or item.plain
        spans = [(0, 0), *spans, (len(whole), len(whole))] if first_gap else spans
        for (_, done), (start, end) in pairwise([(0, spans[0][0] if spans else 0), *spans]):
            if gap and whole[done : min(start, done + GLANCE)].strip():
                yield self.marker(marker)
                marker = gap
            if text := whole[start:end].strip("\n").rstrip():
                yield text, item.tokens_in(text) + 1

    def changed_files(self, paths: Sequence[str]) -> Iterator[Line]:
        """List the files by what happened to them. A long common folder is named once."""
        files = self._facts.files
        for state, heading in _LISTS.items():
            own = sorted(path for path in paths if files.written[path].state is state)
            own = [path.removeprefix(f"{files.folder}/") if files.folder else path for path in own]
            folder = commonprefix(own).rpartition("/")[0] + "/"  # noqa: RUF071
            folder = folder if len(own) > 1 and len(folder) > _LONG_FOLDER else ""
            place = f"in {folder}: " if folder else ""
            if own:
                yield _plain(
                    f"{heading} {place}{', '.join(path.removeprefix(folder) for path in own)}]"
                )

    def excerpts(self, blocks: Iterable[Block]) -> Iterator[Line]:
        """Write the excerpts together by file, with the file that was last in use at the end.

        Edits of one file that follow each other share a heading.
        """
        by_source: dict[Origin, list[Block]] = defaultdict(list)
        for block in sorted(blocks, key=lambda each: (each.source.call.number, each.position)):
            by_source[block.source].append(block)
        newest = {_subject(source.call): source.call.number for source in by_source}
        sources = sorted(by_source, key=lambda each: newest[_subject(each.call)])
        if sources:
            yield self.marker(markers.EXCERPTS)
        for heading, group in groupby(
            sources, lambda each: self._source(each.call, each.item, each.change)
        ):
            yield heading
            yield from self._runs([block for source in group for block in by_source[source]])

    def _runs(self, blocks: Sequence[Block]) -> Iterator[Line]:
        """Each run of neighbouring blocks, with a mark wherever text is missing."""
        gap = markers.INDENT + markers.GAP, self.marker(markers.GAP)[1]
        places = {block: (block.source, block.position - at) for at, block in enumerate(blocks)}
        for _, (first, *rest) in groupby(blocks, places.get):
            if first.position or first is not blocks[0]:
                at_line = markers.INDENT + markers.AT_LINE.format(first.line)
                yield _plain(at_line) if first.line else gap
            yield quoted(first.source.item, "".join(block.text for block in (first, *rest)))
        if blocks[-1].position < blocks[-1].source.length - 1:
            yield gap

    def recalled(self, passages: Iterable[Passage]) -> Iterator[Line]:
        """Write recalled passages in their order, each under its source."""
        yield self.marker(markers.RECALLED)
        in_order = sorted(passages, key=lambda each: (each.item.place, each.start))
        for item, group in groupby(in_order, lambda each: each.item):
            call = self._facts.call_of(item)
            is_the_models = self._facts.turns[item.turn].is_the_models(item)
            speaker = markers.SAID if is_the_models else _SPEAKERS.get(item.author, markers.NOTED)
            yield self._source(call, item) if call else self.marker(speaker)
            spans = [(each.start, each.end) for each in group]
            yield from (quoted(item, text) for text, _ in self.sentences(item, spans, markers.GAP))
        yield self.marker(markers.RECALLED_END)

    def quoted_order(self, order: Quoted) -> list[Line]:
        """The model's own edits are in its text, so only other changes need a note."""
        events = (event for event in self._since(order.call) if not event.change)
        note = self.change_note(events, markers.CHANGED_SINCE, markers.PERHAPS_CHANGED_SINCE)
        text = textwrap.indent("\n".join(order.text.splitlines()), markers.INDENT)
        tokens = self._selection.kept[order].size.tokens
        return [(f"{order.heading} {note}".rstrip(), len(note.split())), (text, tokens)]

    def definition(self, name: str) -> list[Line]:
        text = self._selection.definitions[name]
        return [_plain(markers.DEFINITION.format(name)), self.marker(text)]

    def _source(self, call: Call, item: Item, change: Change | None = None) -> Line:
        """Where a quoted text is from, and whether it may be out of date."""
        record, is_result = call.record, item.kind is Kind.RESULT
        source = markers.OUTPUT_OF if is_result else markers.GIVEN_TO
        source = source.format(clipped(record.label, _SOURCE_LABEL))
        if change:
            path = change.path.removeprefix(f"{self._facts.files.folder}/")
            source = markers.WRITTEN_TO.format(clipped(short_paths(path)))
        note = self.change_note(
            self._since(call), markers.CHANGED_SINCE, markers.PERHAPS_CHANGED_SINCE
        )
        return _plain(f"{source} {note}".rstrip() + ":")


def quoted(item: Item, text: str) -> Line:
    """Indent a text, so that it cannot pass for the model's words or for a step's line."""
    lines = [line and markers.INDENT + line for line in text.strip("\n").splitlines()]
    # The indent is a token of its own only where the line had none.
    return "\n".join(lines), item.tokens_in(text) + len(_FLUSH_LEFT.findall(text))


def together(lines: Sequence[Line], between: str = "\n") -> Line:
    return between.join(text for text, _ in lines), sum(tokens for _, tokens in lines)


def _plain(text: str) -> Line:
    """Our own wording around names that others chose, kept to one line."""
    return " ".join(text.splitlines()), int(bulk(text)) + 1


def _name_of(call: Call) -> str:
    record = call.record
    if record.files.changed:
        return markers.EDITED.format(", ".join(record.paths))
    failure = f": {markers.FAILED}" if record.has_failed else ""
    return " ".join([call.name, *record.paths[:1]]).strip() + failure


def _subject(call: Call) -> str:
    return base_name(call.record.paths[0]) if call.record.paths else call.record.label
