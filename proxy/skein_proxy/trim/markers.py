"""What the model reads where text is missing or has come back. None of it ever changes."""

from skein_proxy.trim.conversation import Conversation

SHORTENED = (
    "\n[... Text is missing here, to save context. Fetch it again if you need it. "
    "Never write this back as it stands. ...]\n"
)
REMOVED = "[Removed to save context. Fetch it again if you need it.]"
MEDIA_REMOVED = "[Attachment removed to save context. Fetch it again if you need it.]"
TURNS_MISSING = (
    "\n\n[Later turns are missing here, to save context. "
    "They may have finished or withdrawn this request.]"
)

CONDENSED = (
    "[Condensed. Text is missing at [...]: fetch it again before you edit or write it back.]"
)
EARLIER_STEPS = "[Earlier steps:]"
THIS_RESULT = "[The result of this call:]"
LATER_STEPS = "[Later steps:]"
GAP = "[...]"

RECALLED = "[Recalled from earlier in this conversation, for reference. It may be out of date.]"
RECALLED_END = "[End of the recalled text.]"
REPEATED = "[The same call gave this earlier:]"
REPEATED_END = "[This time it gave:]"

ALL = (
    SHORTENED,
    REMOVED,
    MEDIA_REMOVED,
    TURNS_MISSING,
    CONDENSED,
    EARLIER_STEPS,
    THIS_RESULT,
    LATER_STEPS,
    GAP,
    RECALLED,
    RECALLED_END,
    REPEATED,
    REPEATED_END,
)

# Removed media becomes a text part, whose JSON frame the guard counts too.
TEXT_PART_BYTES = len(
    '{"type":"input_text","text":,"cache_control":{"type":"ephemeral","ttl":"1h"}}'
)


def texts_to_count(conversation: Conversation) -> list[str]:
    """Every distinct text whose tokens the trimmer may ask for."""
    pieces = (piece.text for message in conversation.messages for piece in message.pieces)
    return list(dict.fromkeys([*ALL, conversation.system, *pieces]))
