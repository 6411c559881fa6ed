"""Changes to a conversation without which the server would fail it, whatever its size."""

from collections.abc import Set

from msgspec import Struct

from skein_proxy.apis.base import ConversationApi
from skein_proxy.apis.media import without_media
from skein_proxy.apis.prompt import Prompt, read_prompt, with_fields
from skein_proxy.apis.repair import repair


class Mended(Struct):
    body: bytes
    prompt: Prompt
    calls: int = 0  # tool calls that had been cut off
    is_recent: bool = False  # the model has not replied since the last such call
    media: int = 0  # parts that the model cannot take


def mend(
    api: ConversationApi, body: bytes, prompt: Prompt, refused_media: Set[str], sound: set[int]
) -> Mended:
    """Repair tool calls that were cut off, and replace media that the model cannot take.

    `sound` holds the hashes of messages that need no change. Raises `TooManyValues`.
    """
    mended = Mended(body, prompt)
    if repaired := repair(api, body, prompt, sound):
        mended = Mended(
            repaired.body, read_prompt(repaired.body), repaired.calls, repaired.is_recent
        )
    if refused_media:
        items, mended.media = without_media(api, mended.prompt, refused_media, sound)
        if mended.media:
            mended.body = with_fields(mended.body, {api.messages_field: items})
            mended.prompt = read_prompt(mended.body)
    return mended
