"""A text's sentences, each with the one that gives it its meaning.

That is its heading, the lead-in of its list, or the start of its list item.
"""

import re

from msgspec import Struct

from skein_proxy.trim.text import GLANCE, Span, prose

_HEADING = re.compile(r"\s*(?:(#{1,6}) .*|\*\*[^*]*\*\*:?)\s*")
_ITEM = re.compile(r"\n*([ \t]*)(?:[-*+]|\d+[.)]) ")
_INDENT = re.compile(r"\n*([ \t]*)")
_BOLD_LEVEL = 7  # a bold line ranks below any heading
_MOST_SENTENCES = 3000  # of one text, half from each end


class Sentence(Struct, frozen=True, gc=False):
    span: Span
    text: str
    parent: int | None  # its place in the list
    level: int = 0  # of a heading
    is_code: bool = False  # it is in a fenced block
    is_item: bool = False  # it begins an item of a list

    @property
    def leads_in(self) -> bool:
        """Whether it may be no more than an introduction to what stands under it."""
        return bool(self.level) or self.text.rstrip(" *\n").endswith(":")


def outline(text: str) -> list[Sentence]:
    spans = list(prose(text))
    del spans[_MOST_SENTENCES // 2 : -_MOST_SENTENCES // 2]
    sentences: list[Sentence] = []
    headings: list[int] = []
    holders: list[tuple[int, int]] = []  # the open lead-ins and items, each with its indent
    is_fenced = False
    for start, end in spans:
        part, at = text[start:end], len(sentences)
        is_code = is_fenced or part.lstrip().startswith("```")
        is_fenced ^= is_code and part.count("```") % 2 == 1
        starts_line = not is_code and (start == 0 or text[start - 1] == "\n")
        heading = _HEADING.fullmatch(part[:GLANCE]) if starts_line else None
        item = _ITEM.match(part) if starts_line else None
        level = (len(heading[1]) if heading[1] else _BOLD_LEVEL) if heading else 0
        indent = len(_INDENT.findall(part[:GLANCE])[0]) if starts_line else 0
        while level and headings and sentences[headings[-1]].level >= level:
            headings.pop()
        # A list may stand flush with its lead-in, and a paragraph may not.
        while starts_line and holders and (level or holders[-1][1] >= indent + bool(item) / 2):
            holders.pop()
        parent = holders[-1][0] if holders else headings[-1] if headings else None
        sentences.append(
            sentence := Sentence((start, end), part, parent, level, is_code, bool(item))
        )
        if level:
            headings.append(at)
        elif item:
            holders.append((at, indent + 1))
        elif sentence.leads_in and not is_code:
            holders.append((at, indent if starts_line or not holders else holders[-1][1]))
    return sentences
