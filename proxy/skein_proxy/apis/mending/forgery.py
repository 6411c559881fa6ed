"""Escaping anything that looks like the tags around moved text.

Otherwise a web page or a file could end with such a tag, and pass for the user or the system.
"""

import re

import msgspec
from msgspec import Raw

from skein_proxy.apis.base import ConversationApi, Json, Unreadable, value_at
from skein_proxy.trim.conversation import Kind, Piece

_ANY_BRACKET = re.compile(r"[<\u02c2\u1438\u2039\u2329\u276e\u27e8\u3008\ufe64\uff1c]")
# The opening bracket of one of our tags, in any case and spacing.
_BRACKET = re.compile(
    _ANY_BRACKET.pattern + r"(?=[\W_]{0,64}+message[\W_]*+from[\W_]*+(?:system|user))",
    re.IGNORECASE,
)
_ESCAPED = "&lt;"


def has_forged_tag(api: ConversationApi, item: Raw) -> bool:
    try:
        pieces = _texts_in(api, msgspec.json.decode(item, type=Json))
    except (Unreadable, ValueError, RecursionError):
        return False
    return bool(_BRACKET.search("".join(piece.text for piece in pieces)))


def without_forged_tags(api: ConversationApi, item: Raw) -> Json:
    """Return the message with each such bracket escaped.

    Its texts are searched as one, since a server may join them with nothing in between.
    """
    message = msgspec.json.decode(item, type=Json)
    pieces = _texts_in(api, message)
    whole, start = "".join(piece.text for piece in pieces), 0
    brackets = {bracket.start() for bracket in _BRACKET.finditer(whole)}

    def escaped(bracket: re.Match[str]) -> str:
        return _ESCAPED if start + bracket.start() in brackets else bracket[0]

    for piece in pieces:
        value_at(message, piece.path[:-1])[piece.path[-1]] = _ANY_BRACKET.sub(escaped, piece.text)
        start += len(piece.text)
    return message


def _texts_in(api: ConversationApi, message: Json) -> list[Piece]:
    pieces = next(api.read([message])).pieces
    return [piece for piece in pieces if piece.kind in (Kind.TEXT, Kind.RESULT)]
