"""Old work in blocks, which are what the working set is made of: a line, or part of a long one."""

import re
from collections.abc import Iterator, Sequence

from msgspec import Struct

from skein_proxy.trim.actions import is_replaced_text
from skein_proxy.trim.conversation import Kind
from skein_proxy.trim.names import files_in, names_in, short_paths
from skein_proxy.trim.outcomes import is_envelope
from skein_proxy.trim.policy import POLICY
from skein_proxy.trim.steps import Call, Item, Turn, Voice
from skein_proxy.trim.text import lines
from skein_proxy.trim.topic import Section, talk_of, words_in, words_of_file

# A line without its line number, search prefix or diff mark.
_BARE_LINE = re.compile(
    rf"^(?:[\w./-]++[:-](?=\d))?(?: *+Line)?[\s\d:|\u2192+-]*+(.{{{POLICY.telling},}})",
    re.MULTILINE,
)
_NUMBERED = re.compile(r" *(\d+)(?:[\t\u2192]|: | \| )")


class Origin(Struct, frozen=True, gc=False, eq=False):
    """One result, or one long argument."""

    call: Call
    item: Item
    length: int  # in blocks


class Block(Struct, frozen=True, gc=False, eq=False):
    source: Origin
    position: int  # among its source's blocks; neighbours are 1 apart
    line: str  # its number in the file, if the result gave one; it is not in `text`
    text: str
    tokens: int
    names: tuple[str, ...]  # the garbage collector need not walk a tuple of texts
    lines: tuple[str, ...]  # bare, as the model would write them
    section: Section


def digest(turn: Turn) -> tuple[list[Block], set[str], set[str]]:
    """A turn's blocks, the names and lines that it wrote, and its words for the topic."""
    blocks: list[Block] = []
    written = set(names_in(turn.text[: POLICY.most_read]) if turn.voice is not Voice.NOTE else ())
    arguments: list[str] = []
    for call in turn.calls:
        texts = [(key, value) for key, value in call.parsed()[1] if isinstance(value, str)]
        about = files_in(" ".join(call.action.files))[: POLICY.quoted]
        arguments += [text for _, text in texts] + about
        for key, text in texts:
            written.update(names_in(text[: POLICY.most_read]))
            # The call's line in the journal shows its main arguments.
            is_in_label = short_paths(text[: POLICY.long]) in call.action.label
            is_shown = is_in_label or is_replaced_text(key)
            # What an edit would have written, had it been made, is in no file.
            if call.given and not is_shown and (call.is_as_written or not call.action.changes):
                own = list(_blocks(call, call.given, text, about))
                written.update(line for block in own for line in block.lines)
                blocks += own
        for item in call.results:
            text = item.text.rstrip().removesuffix(call.relayed)
            if len(text) > POLICY.line // 2:
                blocks += _blocks(call, item, text, about)
    return blocks, written, talk_of(turn, arguments)


def _blocks(call: Call, item: Item, text: str, files: Sequence[str]) -> Iterator[Block]:
    spans = list(lines(text))
    parts = [text[start:end] for start, end in spans]
    source, file_words = Origin(call, item, len(parts)), list(map(words_of_file, files))
    is_patch = item.kind is not Kind.RESULT and any(change.old for change in call.action.changes)
    position, end = -1, 0
    is_numbered = sum(bool(_NUMBERED.match(part)) for part in parts) * 2 > len(parts)
    for number, part in enumerate(parts):
        if number % POLICY.section == 0:
            words = words_in("".join(parts[number : number + POLICY.section]))
            section = Section(call.turn, words, file_words, min(len(text), POLICY.most_read))
        position, end = position + 1 + (spans[number][0] != end), spans[number][1]
        is_removed = is_patch and part.lstrip("\n").startswith(("-", "+++", "***", "@@"))
        numbered = _NUMBERED.match(part) if is_numbered else None
        part = part[numbered.end() :] if numbered else part
        if not (is_removed or (number < POLICY.few and is_envelope(part))):
            yield Block(
                source,
                position,
                numbered[1] if numbered else "",
                part,
                item.tokens_in(part),
                tuple(names_in(part)),
                tuple(_BARE_LINE.findall(part)),
                section,
            )
