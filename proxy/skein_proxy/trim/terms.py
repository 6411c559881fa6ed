"""The words of a text in a form that matches their other inflections, in any language."""

import re
import unicodedata
from functools import lru_cache

import Stemmer

from skein_proxy.trim.names import names_in
from skein_proxy.trim.policy import POLICY

# These scripts put no space between words, so pairs of characters count.
_PAIRED = "\u3040-\u30ff\u3400-\u9fff"
# Korean joins particles and endings to a word, so its first two syllables count, or its only one.
_HANGUL = "\uac00-\ud7af"
_PARTICLES = "\uc740\ub294\uc774\uac00\uc744\ub97c\uc758\uc5d0\ub3c4\ub85c\uc640\uacfc\ub9cc"
_KOREAN = re.compile(
    rf"(?<![{_HANGUL}\w])[{_HANGUL}](?:(?![{_PARTICLES}](?:\uc11c|\ub294)?\b)[{_HANGUL}])?"
)
_PAIR = re.compile(f"(?=([{_PAIRED}]{{2}}))")
_WORD = re.compile(
    rf"[A-Z]?[a-z]{{3,}}(?![^\W_A-Z])|(?:[^\W_{_PAIRED}{_HANGUL}]|[\u0900-\u0963]){{3,}}"
)
_LANGUAGES = {"CYRILLIC": "russian", "GREEK": "greek", "ARABIC": "arabic", "DEVANAGARI": "hindi"}
_FILLER = """
    about again ahead all also and any are back but can carry continue could did does done earlier
    for from going good great had has have her him his how into its just keep know let like look
    make many more much next not now off okay once one our out please proceed remember remind said
    say she should some sure tell than thank that the their them then there these they thing this
    those told try use very want was were what when where which who why will with would yeah yes
    you your
"""


def terms_in(text: str) -> set[str]:
    """Return the stems of the words that say something about a subject, and whole names."""
    stems = set(map(_stem, set(_WORD.findall(text)))) - _FILLER_STEMS
    stems.update(map(str.lower, names_in(text)))
    return stems if text.isascii() else stems.union(_PAIR.findall(text), _KOREAN.findall(text))


@lru_cache(1 << 15)
def _stem(word: str) -> str:
    """Endings that the script's commonest language does not have are cut off by length."""
    if not word.isalpha() and word.isascii():
        return word.lower()  # a number or an id, of which every character counts
    script = unicodedata.name(word[0], "").partition(" ")[0]
    stem: str = Stemmer.Stemmer(_LANGUAGES.get(script, "english"), 0).stemWord(word.lower())
    return stem[: POLICY.stem]


_FILLER_STEMS = set(map(_stem, _FILLER.split()))
