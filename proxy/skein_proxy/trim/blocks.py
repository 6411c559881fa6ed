"""Old work in blocks, which are what an excerpt is made of: a line, or part of a very long one."""

import re
from collections.abc import Iterator, Sequence

from msgspec import Struct

from skein_proxy.trim.conversation import Kind
from skein_proxy.trim.names import files_in, names_in
from skein_proxy.trim.shorten import start_of
from skein_proxy.trim.steps import SHORT, Call, Item, Turn, Voice
from skein_proxy.trim.topic import Section, talk_of, words_in, words_of_file

OUTCOME = 80  # characters; a result this short is whole in its line of the record
_LONGEST_BLOCK = 2000  # characters; a longer one is no text in lines, and is split between words
_FRAGMENT = 240  # characters in each part of it
_SECTION = 16  # blocks
_TELLING_LINE = 24  # characters; a model can write a shorter line without having seen it

_LINE = re.compile(r"\s*\S.*\n?")  # with the blank lines before it
# A line without its line number, search prefix or diff mark.
_BARE_LINE = re.compile(
    rf"^(?:[\w./-]++[:-](?=\d))?(?: *+Line)?[\s\d:|\u2192+-]*+(.{{{_TELLING_LINE},}})", re.MULTILINE
)
_DECLARES = re.compile(
    r"\b(?:def|fn|func|function|class|type|interface|struct|const|export|import) "
)
_INDENTED = re.compile(r"\n*(?: *\d+[\t:\u2192]|[+-])?[ \t]")
_BLANK = re.compile(r"[\s\"',]")
_REPLACED = re.compile(r"old|search|find", re.IGNORECASE)  # keys of the text that an edit removes


class Block(Struct, frozen=True, gc=False, eq=False):
    turn: int  # its turn's number
    call: Call
    item: Item
    position: int  # among its call's blocks; neighbours in one text are 1 apart
    text: str
    tokens: int
    names: tuple[str, ...]  # the garbage collector need not walk a tuple of texts
    lines: tuple[str, ...]  # bare, as the model would write them
    section: Section
    is_indented: bool
    declares: bool
    is_first: bool
    is_last: bool


def digest(turn: Turn) -> tuple[list[Block], set[str], set[str]]:
    """A turn's blocks, the names and lines that it wrote, and its words for the topic."""
    blocks: list[Block] = []
    written = set(names_in(turn.text) if turn.voice is not Voice.NOTE else ())
    arguments: list[str] = []
    for call in turn.calls:
        texts = _texts(call)
        about = subjects([text for _, text in texts])
        arguments += [text for _, text in texts] + about
        sources = []
        for key, text in texts:
            if call.given and len(text) > OUTCOME and not _REPLACED.match(key):
                sources.append((call.given, text))
            else:
                written.update(names_in(text))
        sources += [(item, item.text) for item in call.results if len(item.text) > OUTCOME]
        for block in _blocks(turn, call, sources, about):
            blocks.append(block)
            if block.item.kind is not Kind.RESULT:
                written.update(block.names, block.lines)
    return blocks, written, talk_of(turn, arguments)


def subjects(arguments: Sequence[str]) -> list[str]:
    """The files that a call is about: those in its short arguments, or else the first named."""
    short = [text for text in arguments if len(text) <= SHORT and "\n" not in text]
    files = files_in(" ".join(short)) or files_in(" ".join(arguments))
    return list(dict.fromkeys(files))[:4]


def file_of(call: Call) -> str | None:
    return next(iter(subjects([text for _, text in _texts(call)])), None)


def is_edit(call: Call) -> bool:
    """Whether it gives lines to write, or text to replace."""
    return any("\n" in text or _REPLACED.match(key) for key, text in _texts(call))


def _texts(call: Call) -> list[tuple[str, str]]:
    return [(key, value) for key, value in call.arguments() if isinstance(value, str)]


def _blocks(
    turn: Turn, call: Call, sources: Sequence[tuple[Item, str]], files: Sequence[str]
) -> Iterator[Block]:
    position = 0
    file_words = list(map(words_of_file, files))
    for item, source in sources:
        parts = list(_parts(source))
        for number, text in enumerate(parts):
            if number % _SECTION == 0:
                words = words_in("".join(parts[number : number + _SECTION]))
                section = Section(turn.number, words, file_words, len(source))
            yield Block(
                turn.number,
                call,
                item,
                position + number,
                text,
                item.tokens_in(text),
                tuple(names_in(text)),
                tuple(_BARE_LINE.findall(text)),
                section,
                bool(_INDENTED.match(text)),
                bool(_DECLARES.search(text)),
                number == 0,
                number == len(parts) - 1,
            )
        position += len(parts) + 1


def _parts(text: str) -> Iterator[str]:
    for block in _LINE.findall(text.rstrip()):
        if len(block) <= _LONGEST_BLOCK:
            yield block
        else:
            yield from fragments(block, _FRAGMENT)


def fragments(text: str, length: int) -> Iterator[str]:
    """`text` in parts of about that length, cut between lines or else words."""
    start = 0
    while start < len(text):
        part = start_of(text[start : start + 2 * length], length)
        end = start + len(part)
        if not part:  # it starts with base64, which stays in one piece
            blank = _BLANK.search(text, start + 1)
            end = blank.start() if blank else len(text)
        end += text[end : end + 1].isspace()
        yield text[start:end]
        start = end
