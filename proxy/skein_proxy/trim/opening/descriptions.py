"""Cutting a description short, without losing its warnings or its lists of choices."""

import re
from collections.abc import Callable

_PARAGRAPH_END = re.compile(r"\n\s*\n")
_SENTENCE_END = re.compile(
    r"(?<=[.!?])(?<!e\.g\.)(?<!i\.e\.)\s|(?<=[\u3002\uff01\uff1f])|\n(?![a-z])"
)
_HARM = re.compile(
    r"overwrit|irreversib|permanent|destr[ou]|danger|unsafe|caution|data loss|\bwarning[:!*]"
    r"|(?:not|n't) be (?:undone|recovered|reversed|restored)|\b(?:deletes?|erases?|replaces?) all"
    r"|without (?:\w+ )?(?:asking|confirm|warning|prompt)|(?:will be|are|is) lost",
    re.IGNORECASE,
)
_ONLY_ON_REQUEST = re.compile(
    r"\b(?:only|never|unless|do not|don't)\b.*"
    r"\b(?:explicitly|user(?:'s)? (?:has )?(?:ask|request|opt|say|tell|told|instruct))",
    re.IGNORECASE,
)
# One choice of a list, such as "- explore: ..." or "<name>pdf</name>", or a sentence with them all.
_CHOICE = re.compile(
    r"""\s*(?:(?:[-*]|\d+\.) +[`*"']*[\w:./-]+[`*"']*(?::| [-\u2013\u2014(]|$)|<name>)"""
    r"|.*?\b(?:one of|available|valid|allowed|supported|choices|options)\b"
    r"[\w ]*(?::$|:.*,| are .*,)",
    re.IGNORECASE,
)


def first_paragraph(text: str) -> str:
    return _PARAGRAPH_END.split(text.strip(), maxsplit=1)[0]


def first_sentence(text: str) -> str:
    return _SENTENCE_END.split(first_paragraph(text), maxsplit=1)[0]


def cut_after(start_of: Callable[[str], str], text: str, keeps_choices: bool) -> str:
    """Return the start of a description, and each later sentence that warns of harm,
    or says to wait until the user asks.

    With `keeps_choices`, later sentences that list allowed values are kept too.
    """
    start = start_of(text)
    kept = [
        sentence.strip()
        for sentence in _SENTENCE_END.split(text.strip()[len(start) :])
        if _HARM.search(sentence)
        or _ONLY_ON_REQUEST.search(sentence)
        or (keeps_choices and _CHOICE.match(sentence))
    ]
    while kept and kept[-1].endswith(":"):  # its list did not stay
        kept.pop()
    return "\n".join(filter(None, [start, *kept])) if start != text.strip() else text


def start_within(length: int, text: str) -> str:
    """Return the sentences that fit in that many characters, or else the words."""
    if len(text) <= length:
        return text
    ends = [end.start() for end in _SENTENCE_END.finditer(text, 0, length + 1)]
    return text[: ends[-1]] if ends else f"{text[:length].rpartition(' ')[0]} ..."
