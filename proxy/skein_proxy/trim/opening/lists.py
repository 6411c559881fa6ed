"""Shortening the lists of skills and sub-agents in an agent's first notes."""

import re

from skein_proxy.calls.authors import lists_in
from skein_proxy.trim.conversation import Conversation, Kind, Place, Role
from skein_proxy.trim.opening.descriptions import start_within

_LONGEST_ENTRY = 200  # characters
# What an entry says after its name, in a list of lines or of elements.
_ENTRY = re.compile(
    r"(^- [\w:.-]+: |<description>\n?)(.+(?:\n(?!- |</description>).+)*?)"
    r"((?: \([^()\n]*/[^()\n]*\))?(?=\n- |\n*\Z|\n\n|\n?</description>))",  # a path at its end
    re.MULTILINE,
)


def shortened_lists(conversation: Conversation) -> dict[Place, str]:
    """Return the new text of each note that has a long entry. The system prompt is left alone."""
    texts = {}
    for index, message in enumerate(conversation.opening()):
        is_system_prompt = index == 0 and message.role is Role.SYSTEM and not conversation.system
        for number, piece in enumerate(() if is_system_prompt else message.pieces):
            text = piece.text
            for listed in lists_in(text) if piece.kind is Kind.TEXT else ():
                text = text.replace(listed, _ENTRY.sub(_shortened, listed))
            if text != piece.text:
                texts[index, number] = text
    return texts


def _shortened(entry: re.Match[str]) -> str:
    name, about, path = entry.groups()
    return name + start_within(_LONGEST_ENTRY, about) + path
