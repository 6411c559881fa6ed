"""The text of the journal, the working set and recalled passages, line by line."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby, pairwise
from os.path import commonprefix

from skein_proxy.trim import markers
from skein_proxy.trim.blocks import Block, Origin
from skein_proxy.trim.conversation import Kind
from skein_proxy.trim.draft import Draft
from skein_proxy.trim.journal import Entry, Form, entries_of
from skein_proxy.trim.names import base_name, short_paths
from skein_proxy.trim.policy import POLICY
from skein_proxy.trim.recall import Passage
from skein_proxy.trim.size import bulk
from skein_proxy.trim.steps import Call, Item, Turn, Voice
from skein_proxy.trim.text import Span, clipped, joined

Line = tuple[str, int]  # a text, and about its tokens

_FLUSH_LEFT = re.compile(r"^\S", re.MULTILINE)


class Wording:
    """Writes the lines that a cut adds to the prompt. `seam` is a turn's number."""

    def __init__(self, draft: Draft, seam: int) -> None:
        self._draft, self._facts, self._seam = draft, draft.facts, seam

    def marker(self, marker: str) -> Line:
        return marker, self._draft.costs.of_marker(marker).tokens

    def journal(self, turns: Iterable[Turn]) -> Iterator[Line]:
        """The kept entries of these turns."""
        kept = (entry for turn in turns for entry in entries_of(turn) if entry in self._draft.kept)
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
                yield from ((each.text, each.size.tokens) for each in own if each.form is Form.LINE)
                yield from self.quotations(item, own)

    def names_only(self, turns: Iterable[Turn]) -> list[Line]:
        """For a user message: the names of the tools and files, and nothing of their output."""
        names = dict.fromkeys(
            " ".join([call.name, *call.action.files[:1]])
            + (f": {markers.FAILED}" if call.outcome.failed else "")
            for turn in turns
            for call in turn.calls
        )
        return [self.marker(markers.STEPS_MISSING), *map(_plain, map(short_paths, names))]

    def quotations(self, item: Item, entries: Sequence[Entry]) -> list[Line]:
        said = [entry.span for entry in entries if entry.form in (Form.SENTENCE, Form.RELAYED)]
        texts = [entry.text for entry in entries if entry.form is Form.QUOTE]
        texts += [text for text, _ in self.sentences(item, said, markers.GAP)]
        return [quoted(item, text) for text in texts]

    def sentences(
        self, item: Item, parts: Iterable[Span], gap: str, first_gap: str = ""
    ) -> Iterator[Line]:
        """Runs of neighbouring sentences, with a marker between them.

        With `first_gap`, text that is missing at the start or at the end is marked too.
        """
        spans, marker = joined(parts), first_gap or gap
        spans = [(0, 0), *spans, (len(item.text), len(item.text))] if first_gap else spans
        for (_, done), (start, end) in pairwise([(0, spans[0][0] if spans else 0), *spans]):
            if gap and item.text[done : min(start, done + POLICY.short)].strip():
                yield self.marker(marker)
                marker = gap
            if text := item.text[start:end].strip("\n").rstrip():
                yield text, item.tokens_in(text) + 1

    def changed_files(self, paths: Sequence[str]) -> Line:
        """List the changed files. A long folder that they are all in is named once."""
        folder = commonprefix(paths).rpartition("/")[0] + "/"  # noqa: RUF071
        folder = folder if len(paths) > 1 and len(folder) > POLICY.telling else ""
        names = ", ".join(path.removeprefix(folder) for path in sorted(paths))
        place = f"in {folder}: " if folder else ""
        return _plain(f"{markers.FILES_CHANGED} {place}{names}]")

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
        for heading, group in groupby(sources, lambda each: self._source(each.call, each.item)):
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
            is_users = self._facts.turns[item.turn].voice is Voice.REQUEST
            speaker = self.marker(markers.USER_SAID if is_users else markers.SAID)
            yield self._source(call, item) if call else speaker
            spans = [(each.start, each.end) for each in group]
            yield from (quoted(item, text) for text, _ in self.sentences(item, spans, markers.GAP))
        yield self.marker(markers.RECALLED_END)

    def _source(self, call: Call, item: Item) -> Line:
        """Where a quoted text is from, and whether it may be out of date."""
        action, is_result = call.action, item.kind is Kind.RESULT
        source = markers.OUTPUT_OF if is_result else markers.GIVEN_TO
        source = source.format(clipped(action.label, POLICY.line // 2))
        if action.changes and not is_result:
            source = markers.WRITTEN_TO.format(clipped(short_paths(", ".join(action.files))))
        is_changed = any(
            edit.turn < self._seam for edit, _ in self._facts.files.changes_after(call)
        )
        return _plain(f"{source} {markers.CHANGED_SINCE}:" if is_changed else f"{source}:")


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


def _subject(call: Call) -> str:
    return base_name(call.action.files[0]) if call.action.files else call.action.label
