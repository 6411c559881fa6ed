"""Replacing images and sounds that the model cannot take.

A server fails the whole request for one of them, and the client sends it again on every later turn.
"""

import re
from collections.abc import Set

import msgspec
from msgspec import Raw
from xxhash import xxh3_64_intdigest as digest

from skein_proxy.apis.base import ConversationApi, Json, Unreadable
from skein_proxy.apis.prompt import Prompt
from skein_proxy.trim.conversation import Kind

IN_RESULTS = "results"  # stands for any media inside a tool result
NOTE = (
    "[Attached {media} removed: this model cannot take it, so you have not seen it. "
    "Tell the user if you need it.]"
)

_MAY_HAVE_MEDIA = re.compile(rb'(?:image|audio|video|file|document)(?:s|_url)?"')


def without_media(
    api: ConversationApi, prompt: Prompt, refused: Set[str], sound: set[int]
) -> tuple[list[Raw | Json], int]:
    """Return the messages with a note for each part of a `refused` kind, and the note count.

    `sound` holds the hashes of messages with no media, so that a turn searches only its new ones.
    """
    items: list[Raw | Json] = list(prompt.items)
    notes = 0
    for index, raw in enumerate(prompt.items):
        key = digest(raw, seed=1)  # unlike the keys of `repair`, which shares the set
        if key in sound or not _MAY_HAVE_MEDIA.search(raw):
            sound.add(key)
            continue
        try:
            message = msgspec.json.decode(raw, type=Json)
            pieces = next(api.read([message])).pieces
        except (Unreadable, ValueError, RecursionError):
            continue
        for piece in (each for each in reversed(pieces) if each.kind is Kind.MEDIA):
            media = api.media_at(message, piece.path)
            if media in refused or (piece.call and IN_RESULTS in refused):
                api.replace_media(message, piece.path, NOTE.format(media=media))
                items[index], notes = message, notes + 1
    return items, notes
