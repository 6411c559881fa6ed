"""Replacing images and sounds that the model cannot take.

A server fails the whole request for one of them, and the client sends it again on every later turn.
"""

import re
from collections.abc import Set
from itertools import compress

import msgspec
from msgspec import Raw

from skein_proxy.apis.base import ConversationApi, Json, Unreadable
from skein_proxy.apis.mending.patient import Patient
from skein_proxy.trim.conversation import Kind

IN_RESULTS = "results"  # stands for any media inside a tool result
NOTE = (
    "[Attached {media} removed: this model cannot take it, so you have not seen it. "
    "Tell the user if you need it.]"
)

_MAY_HAVE_MEDIA = re.compile(rb'(?:image|audio|video|file|document)(?:s|_url)?"')


def replace_media(patient: Patient, refused: Set[str]) -> int:
    """Put a note in the place of each part of a `refused` kind."""
    api, notes = patient.api, 0
    items: list[Raw | Json] = list(patient.prompt.items)
    for index in compress(range(len(items)), patient.ask(_may_have_media) if refused else ()):
        try:
            message = msgspec.json.decode(patient.prompt.items[index], type=Json)
            pieces = next(api.read([message])).pieces
        except (Unreadable, ValueError, RecursionError):
            continue
        for piece in (each for each in reversed(pieces) if each.kind is Kind.MEDIA):
            media = api.media_at(message, piece.path)
            if media in refused or (piece.call and IN_RESULTS in refused):
                api.replace_media(message, piece.path, NOTE.format(media=media))
                items[index], notes = message, notes + 1
    if notes:
        patient.rewrite(items)
    return notes


def _may_have_media(api: ConversationApi, item: Raw) -> bool:
    return bool(_MAY_HAVE_MEDIA.search(item))
