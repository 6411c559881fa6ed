"""All the wording that the model reads from us. None of it changes between turns."""

from skein_proxy.trim.conversation import Conversation

# Gaps. Only a read can harmlessly be made again, and only a file can be written back.
GAP = "[...]"
MISSING = "[... Text is missing here. ...]"
LINES_MISSING = "[... lines {}-{} ...]"
PASTE_MISSING = "[... Text is missing here. Never write this back as it stands. ...]"
FILE_MISSING = (
    "[... Text is missing here. Read it again if you need it. "
    "Never write this back as it stands. ...]"
)
FEWER_NUMBERS = "[Only every twentieth line is numbered here.]"
LINE = "[line {}:]"
MEDIA_REMOVED = "[An attachment is missing here, to save context.]"
REPLY_SHORTENED = "[Your message above was shortened.]"
STEPS_MISSING = "[Some steps are missing here, to save context.]"
TURNS_MISSING = (
    "[Later turns are missing here, to save context. "
    "They may have finished or withdrawn this request.]"
)

# The journal.
EARLIER_STEPS = "[Earlier steps, condensed; some may be missing:]"
THIS_RESULT = "[The result of this call:]"
LATER_STEPS = "[Later steps, condensed; some may be missing:]"
SAID = "You said:"
EDITED = "[You edited {}]"
FAILED = "FAILED"
INDENT = "  "  # before each line that came from a tool or went into a file

# The working set.
TO_DO = "[Your to-do list:]"
NOT_STARTED = "pending"
DOCUMENT = "[From {}, with your edits so far:]"
APPROVED_PLAN = "[The plan that the user approved:]"
FILES_CHANGED = "[Files changed so far:"
PERHAPS_CHANGED = "[Files perhaps changed:"
DELETED = "[Files deleted:"
EXCERPTS = "[Parts of earlier results, as they were then. Read a file again before you edit it.]"
WRITTEN_TO = "What you wrote in {}"
OUTPUT_OF = "From {}"
GIVEN_TO = "What you gave to {}"
AT_LINE = "[... line {}:]"
CHANGED_SINCE = "(the file has changed since)"
PERHAPS_CHANGED_SINCE = "(the file may have changed since)"

# Text that a later edit made untrue.
CHANGED_LATER = "[The file was changed after this call.]"
PERHAPS_CHANGED_LATER = "[The file may have been changed after this call.]"
REPLACED = "[... Text is missing here: a later change replaced it. ...]"

# Text that comes back.
RECALLED = "[Recalled from earlier in this conversation, for reference. It may be out of date.]"
RECALLED_END = "[End of the recalled text.]"
USER_SAID = "The user said:"
REPORTED = "A sub-agent reported:"
NOTED = "A note said:"
REPEATED = "[The same call gave this earlier:]"
REPEATED_END = "[This time it gave:]"

# Text that a chat template takes only inside another author's message.
FROM_SYSTEM = "<message_from_system>\n{}\n</message_from_system>"
FROM_USER = "<message_from_user>\n{}\n</message_from_user>"
GO_ON = "Go on."  # the reply before a user's image that follows a tool result
BEGINNING = "[The conversation begins with your message.]"  # where a user turn must come first

# Tools.
STUB = "Call with no arguments to get its parameters."
DEFINITION = "[The description of {} was shortened in your list of tools. This is all of it:]"
STUB_CALLED = "[This tool's parameters are now in its definition. Call it again with them.]"

ALL = [text for name, text in list(globals().items()) if name.isupper() and text.strip()]

# Removed media becomes a text part, whose JSON frame the guard counts too.
TEXT_PART_BYTES = len(
    '{"type":"input_text","text":,"cache_control":{"type":"ephemeral","ttl":"1h"}}'
)


def texts_to_count(conversation: Conversation) -> list[str]:
    """Every distinct text whose tokens the trimmer may ask for."""
    pieces = (piece.text for message in conversation.messages for piece in message.pieces)
    return list(dict.fromkeys(["", *ALL, conversation.system, *pieces, *of_opening(conversation)]))


def of_opening(conversation: Conversation) -> list[str]:
    """Those of the texts to count that are made from the opening."""
    unstamped = conversation.with_short_lists().unstamped()
    fixed = (piece.text for message in unstamped.messages for piece in message.pieces)
    added = (*conversation.lists.values(), *conversation.definitions.values())
    return [unstamped.system, *fixed, *added]
