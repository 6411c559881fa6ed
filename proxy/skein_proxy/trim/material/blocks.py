"""Old work in blocks, which are what the working set is made of: a line, or part of a long one."""

import re
from collections.abc import Iterator, Sequence

from msgspec import Struct
from msgspec.structs import replace

from skein_proxy.calls.lines import FILE_HEADING, NUMBER, is_numbered
from skein_proxy.calls.paths import base_name
from skein_proxy.calls.record import Change, Kind
from skein_proxy.trim.history.steps import Call, Item, Turn, Voice
from skein_proxy.trim.material.topic import Section, talk_of, words_in, words_of_file
from skein_proxy.trim.names import names_in
from skein_proxy.trim.policy import POLICY
from skein_proxy.trim.text import DECLARES, lines

# A line without its line number, search prefix or diff mark.
_BARE_LINE = re.compile(
    rf"^(?:[\w./-]++[:-](?=\d))?(?: *+Line)?[\s\d:|\u2192+-]*+(.{{{POLICY.telling},}})",
    re.MULTILINE,
)
_LONG_LINE = 100  # characters, which say enough by themselves
_FILES_NAMED = 4  # of a call's files, for the topic
_SHORTEST_RESULT = 80  # characters. The call's line in the journal has a shorter one.


class Origin(Struct, frozen=True, gc=False, eq=False):
    """One result, or one long argument."""

    call: Call
    item: Item
    length: int  # in blocks
    change: Change | None = None  # the one that wrote it


class Block(Struct, frozen=True, gc=False, eq=False):
    source: Origin
    position: int  # among its source's blocks; neighbours are 1 apart
    row: int  # the line of its source's text that it is in
    line: str  # its number in the file, if the result gave one; it is not in `text`
    text: str
    tokens: int
    names: tuple[str, ...]  # the garbage collector need not walk a tuple of texts
    lines: tuple[str, ...]  # bare, as the model would write them
    section: Section
    stands_alone: bool  # it is of use without its neighbours, as a declaration or a match is
    heading: "Block | None"  # the line that says which file it is from, in a diff or a search


def digest(turn: Turn) -> tuple[list[Block], set[str], set[str]]:
    """A turn's blocks, the names and lines that it wrote, and its words for the topic."""
    blocks: list[Block] = []
    written = set(names_in(turn.text[: POLICY.most_read]) if turn.voice is not Voice.NOTE else ())
    arguments: list[str] = []
    for call in turn.calls:
        record = call.record
        about = list(map(base_name, record.paths[:_FILES_NAMED]))
        arguments += [*record.texts, *about]
        for text in record.texts:
            written.update(names_in(text[: POLICY.most_read]))
        changes = {change.new: change for change in record.files.changed}
        for text in record.quotable if call.given else ():
            own = list(
                _blocks(
                    Origin(call, call.given or turn.items[0], 0, changes.get(text)), text, about
                )
            )
            written.update(line for block in own for line in block.lines)
            blocks += own
        for item in call.results if not record.user_words else ():
            if len(text := item.plain.rstrip().removesuffix(record.appended)) > _SHORTEST_RESULT:
                blocks += _blocks(Origin(call, item, 0), text, about)
    return blocks, written, talk_of(turn, arguments)


def _blocks(origin: Origin, text: str, files: Sequence[str]) -> Iterator[Block]:
    spans = list(lines(text))
    parts = [text[start:end] for start, end in spans]
    source, file_words = replace(origin, length=len(parts)), list(map(words_of_file, files))
    position, row, counted, end, has_numbers = -1, 0, 0, 0, is_numbered(parts)
    record, heading = origin.call.record, None
    is_by_line = record.kind in (Kind.SEARCH, Kind.COMMAND) and "\n@@ -" not in text
    for number, part in enumerate(parts):
        if number % POLICY.section == 0:
            words = words_in("".join(parts[number : number + POLICY.section]))
            section = Section(source.call.turn, words, file_words, min(len(text), POLICY.most_read))
        position, end = position + 1 + (spans[number][0] != end), spans[number][1]
        row, counted = row + text.count("\n", counted, end - 1), end - 1
        numbered = NUMBER.match(part) if has_numbers else None
        part = part[numbered.end() :] if numbered else part
        is_heading = record.kind is not Kind.READ and FILE_HEADING.match(part.strip())
        block = Block(
            source,
            position,
            row,
            numbered[1] if numbered else "",
            part,
            source.item.tokens_in(part),
            tuple(names_in(part)),
            tuple(_BARE_LINE.findall(part)),
            section,
            is_by_line or bool(DECLARES.match(part)) or len(part) > _LONG_LINE,
            None if is_heading else heading,
        )
        yield block
        heading = block if is_heading else heading
