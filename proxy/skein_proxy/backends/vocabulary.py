"""A model's tokenizer, rebuilt from the vocabulary in its GGUF file.

The common vocabularies are all byte-pair encodings: text is split into words, and within a word the
two neighbours that make the best-ranked token are joined, again and again. The file has the tokens,
but only a name for the rule that splits words. Tokens were learned inside words, so they imply most
of that rule, and a few patterns serve for every model.
"""

from collections.abc import Iterable, Sequence

from msgspec import Struct

_NORMAL, _CONTROL, _ADDED = 1, 3, 4  # types of token

# The older rule keeps a line break with the indentation after it. The newer one keeps it with the
# marks before it, and lets one mark begin a word.
_OLDER_WORDS = r"'(?:[sdmt]|ll|ve|re)| ?\p{L}+|\p{N}| ?[^\s\p{L}\p{N}]+|\s+(?![^\s\p{N}])|\s+"
_NEWER_WORDS = (
    r"'(?i:[sdmt]|ll|ve|re)|[^\r\n\p{L}\p{N}]?[\p{L}\p{M}]+|\p{N}{1,3}"
    r"| ?[^\s\p{L}\p{M}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)
_OLDER_FAMILIES = ("smollm", "starcoder", "refact", "command-r", "exaone")
_LINES = r"[^\n]+|\n+"  # SentencePiece has no words

_CHUNK = 8192  # characters at a time, since the library gives up on a word of a megabyte

# A byte-level vocabulary spells the bytes that are not printable as the characters from 256 on.
_UNPRINTABLE = [*range(33), *range(127, 161), 173]
_TO_LATIN_1 = {256 + number: byte for number, byte in enumerate(_UNPRINTABLE)}


class Vocabulary(Struct, rename=lambda name: f"tokenizer.ggml.{name}"):
    """The `tokenizer.ggml.*` keys of a GGUF file."""

    model: str = ""
    pre: str = ""
    tokens: list[str] | None = None
    token_type: list[int] | None = None
    scores: list[float] | None = None


class LocalTokenizer:
    """Counts tokens in this process. Raises `ValueError` for a vocabulary it cannot rebuild."""

    def __init__(self, vocabulary: Vocabulary) -> None:
        import tiktoken  # here, so that it costs nothing in front of other servers

        listed = zip(vocabulary.tokens or (), vocabulary.token_type or (), strict=True)
        # Some vocabularies add runs of blanks, which join like any other token.
        typed = [(text, kind if text.strip("\u2581 \n\t") else _NORMAL) for text, kind in listed]
        if not typed or vocabulary.model not in ("gpt2", "llama", "gemma4"):
            raise ValueError("not a byte-pair vocabulary")
        if vocabulary.model == "gpt2":
            words = _OLDER_WORDS if vocabulary.pre in _OLDER_FAMILIES else _NEWER_WORDS
            halves, tokens = [], _byte_level(typed)
        else:
            words, tokens = _LINES, _sentence_pieces(typed, vocabulary.scores)
            halves = _halves(tokens)
        ranked = dict.fromkeys([*halves, *filter(None, tokens), *(bytes([n]) for n in range(256))])
        ranks = {token: rank for rank, token in enumerate(ranked)}
        special = dict.fromkeys(text for text, kind in typed if kind in (_CONTROL, _ADDED))
        self._encoding = tiktoken.Encoding(
            "model",
            pat_str=words,
            mergeable_ranks=ranks,
            special_tokens={text: rank for rank, text in enumerate(special, len(ranks))},
        )
        self._extra = {rank: len(half) - 1 for rank, half in enumerate(halves)}

    def count(self, texts: Sequence[str]) -> list[int]:
        return [
            sum(self._count(text[at : at + _CHUNK]) for at in range(0, len(text), _CHUNK))
            for text in texts
        ]

    def _count(self, text: str) -> int:
        tokens = self._encoding.encode(text, allowed_special="all")
        return len(tokens) + sum(self._extra.get(token, 0) for token in tokens)


def _byte_level(typed: Iterable[tuple[str, int]]) -> list[bytes]:
    """Return the bytes of a byte-level vocabulary's tokens, which it lists in order of rank."""
    normal = (text.translate(_TO_LATIN_1) for text, kind in typed if kind == _NORMAL)
    return [text.encode("latin-1", errors="replace") for text in normal]


def _sentence_pieces(
    typed: Sequence[tuple[str, int]], scores: Sequence[float] | None
) -> list[bytes]:
    """Return the tokens in order of rank: single characters first, then the rest by score.

    SentencePiece starts from single characters, so their bytes must be joined before all else.
    """
    scored = zip(typed, scores or [0] * len(typed), strict=True)
    score_of = {text: score for (text, kind), score in scored if kind == _NORMAL}
    order = sorted(score_of, key=lambda text: (len(text) > 1, -score_of[text]))
    return [text.replace("\u2581", " ").encode() for text in order]


def _halves(tokens: Iterable[bytes]) -> list[bytes]:
    """Return the leading bytes of each multi-byte character, as steps for joining its bytes.

    They are not tokens of the model. One that is left unjoined counts as a token for each byte.
    """
    wide = (token for token in tokens if len(token) > 2 and len(token.decode()) == 1)
    return sorted({token[:end] for token in wide for end in range(2, len(token))})
