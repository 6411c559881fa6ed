"""What the work is about now, and how near each section of old text is to that.

The topic is the words in what the user and the model said lately, and in short arguments such as a
path or a search. Names count by their parts, so "the read model" is near to `read-model.ts` and to
`ReadModel` before any call has named them.
"""

import math
import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from itertools import chain

from msgspec import Struct

from skein_proxy.trim.history.steps import Turn, Voice
from skein_proxy.trim.names import files_in
from skein_proxy.trim.policy import POLICY

_WORD = re.compile(r"[A-Z]?[a-z]{3,}|[A-Z]{3,}(?![a-z])")
_FOLDERS = re.compile(r"(?<!\S)\S*/")  # every path has the same ones
_TALK = 4000  # characters at the end of a message
_SMOOTHING = 8  # words that every section is taken to have beside its own


class Section(Struct, frozen=True, gc=False, eq=False):
    """Some neighbouring lines. One line has too few words to tell what it is about."""

    turn: int
    words: Sequence[str]
    files: Sequence[Sequence[str]]  # the words in the name of each file that its call is about
    length: int  # of the whole text that it is part of


class Topic:
    """A weight for each word, from `talk`, which counts the turns that had it.

    A word that few sections have weighs more.
    """

    def __init__(self, talk: Mapping[str, float], sections: Sequence[Section]) -> None:
        spread = Counter(chain.from_iterable(section.words for section in sections))
        most = math.log(len(sections) + 1)
        rarities = {word: most - math.log(count + 1) for word, count in spread.items()}
        self._weights = dict.fromkeys(spread, 0.0) | {
            word: min(count, 2) * rarities.get(word, most) for word, count in talk.items()
        }

    def in_text(self, section: Section) -> float:
        """Return the mean weight of a section's words, lowered if it has only a few."""
        weight = sum(map(self._weights.__getitem__, section.words))
        return weight / (len(section.words) + _SMOOTHING)

    def in_file_name(self, section: Section) -> float:
        return max(map(self.in_words, section.files), default=0)

    def in_words(self, words: Sequence[str]) -> float:
        """Return the mean weight of the words in one name."""
        return sum(self._weights.get(word, 0) for word in words) / (len(words) + 1 / 2)


def talk_of(turn: Turn, arguments: Iterable[str]) -> set[str]:
    """What a turn adds to the topic."""
    said = "" if turn.voice is Voice.NOTE else turn.text[-_TALK:]
    short = (text for text in arguments if len(text) <= POLICY.short and "\n" not in text)
    given = _FOLDERS.sub("", " ".join(short))
    return {*words_in(given), *words_in(said), *files_in(f"{given} {said}")}


def words_of_file(name: str) -> tuple[str, ...]:
    """Return the words in a file's name.

    Words do not tell db.go from io.go, or step_1.sql from step_2.sql, so such a name is a word too.
    """
    stem = name.rpartition(".")[0]
    words = words_in(stem)
    return words if words and not any(map(str.isdigit, stem)) else (*words, name)


def words_in(text: str) -> tuple[str, ...]:
    """Return the distinct words in order, so that sums over them are alike in every process."""
    return tuple(dict.fromkeys(word.lower().rstrip("s") for word in _WORD.findall(text)))
