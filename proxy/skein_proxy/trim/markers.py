"""What the model reads in place of removed text. None holds a number, so none changes between turns."""

from skein_proxy.trim.conversation import Conversation, Kind

STUBS = {
    Kind.RESULT: "[old result removed to save context]",
    Kind.REASONING: "[reasoning removed]",
    Kind.IMAGE: "[image removed to save context]",
}
DROPPED = "\n\n[Some earlier turns of this conversation were removed to save context.]"
SHORTENED = "\n[... text removed to save context ...]\n"

# A masked image becomes a text part, whose JSON frame the guard counts too.
TEXT_PART_BYTES = len(
    '{"type":"input_text","text":,"cache_control":{"type":"ephemeral","ttl":"1h"}}'
)


def texts_to_count(conversation: Conversation) -> list[str]:
    """Every distinct text whose tokens the trimmer may ask for."""
    pieces = (piece.text for message in conversation.messages for piece in message.pieces)
    return list(dict.fromkeys([*STUBS.values(), DROPPED, SHORTENED, conversation.system, *pieces]))
