"""Which tools come from MCP servers, and which a conversation has in use."""

import re
from collections import Counter
from collections.abc import Sequence

from msgspec import Struct

from skein_proxy.calls.authors import author_of
from skein_proxy.calls.record import Author
from skein_proxy.trim.conversation import Conversation, Kind, Place, Role
from skein_proxy.trim.opening.tools import Tool
from skein_proxy.trim.policy import POLICY

_LARGE_GROUP = 5  # tools
_MOST_NAMED = 12  # a text that names more tools is listing them, not asking for them
_MARKED = re.compile(r"(?:mcp_+)?(.+?)__|mcp_([^_]+)_")
_PREFIX = re.compile(r"([^\W_]+)[_.:/-]")
# An agent's own tools share these, as in get_errors and get_changed_files.
_OWN_PREFIX = re.compile("get|set|list|read|write|create|update|delete|edit|run|search|task|todo")
_WORD = re.compile(r"\w(?:[\w.:-]*\w)?")
# A name such as "read" is a common word too, so it counts only if it is marked as a name.
_PLAIN_WORD = re.compile("[A-Z]?[a-z]+")
_MARKED_WORD = re.compile(r"""[`"'](\w+)[`"']|\b(\w+) tool\b""")


def groups_of(names: Sequence[str]) -> list[str]:
    """Return each tool's MCP server, or "" for one of the agent's own tools.

    The server is read from a name such as mcp__server__tool, or from a prefix that many tools
    share.
    """
    prefixes = [match[1] if (match := _PREFIX.match(name)) else "" for name in names]
    sizes = Counter(prefix for prefix in prefixes if not _OWN_PREFIX.fullmatch(prefix))
    return [
        marked[1] or marked[2]
        if (marked := _MARKED.match(name))
        else prefix * (sizes[prefix] >= _LARGE_GROUP)
        for name, prefix in zip(names, prefixes, strict=True)
    ]


class Use(Struct, frozen=True):
    names: frozenset[str]  # of the tools that are in use
    forced: str | None = None  # the one that the request makes the model call


class ToolUse:
    """Finds which tools of one list are in use. It caches its searches by the hash of the text."""

    def __init__(self, tools: Sequence[Tool]) -> None:
        self._tools = {tool.name: tool for tool in tools}
        self._by_word: dict[str, list[str]] = {}  # people leave out the server's prefix
        for tool in tools:
            bare = tool.name.partition(tool.group)[2].lstrip("_.:/-") if tool.group else ""
            for word in {tool.name, bare}:
                self._by_word.setdefault(word, []).append(tool.name)
        self._named: dict[int, frozenset[str]] = {}

    def in_use(self, conversation: Conversation) -> frozenset[str]:
        """The tools that the model has called or loaded, and those that the user has named."""
        used: set[str] = set()
        earlier, self._named = self._named, {}
        for message in conversation.messages:
            used.update(message.loads)
            for piece in message.pieces:
                if piece.kind is Kind.NAME:
                    used.add(piece.text)
                elif piece.kind is Kind.TEXT and message.role is Role.USER:
                    key = hash(piece.text)
                    names = earlier[key] if key in earlier else self.named_in(piece.text)
                    used |= self._named.setdefault(key, names)
        return frozenset(used.intersection(self._tools))

    def named_in(self, text: str) -> frozenset[str]:
        """Return the tools that a user's text names.

        A text that the agent wrote names none, since it may list its tools there.
        """
        if author_of(text) is Author.AGENT:
            return frozenset()
        text = text[: POLICY.most_read]
        words = {each[0] for each in _WORD.finditer(text) if each[0] in self._by_word}
        plain = set(filter(_PLAIN_WORD.fullmatch, words))
        plain -= {each[1] or each[2] for each in _MARKED_WORD.finditer(text)} if plain else set()
        names = frozenset(name for word in words - plain for name in self._by_word[word])
        return names if len(names) <= _MOST_NAMED else frozenset()

    def answers_to_stubs(self, conversation: Conversation) -> set[Place]:
        """Return the places of the results of calls with no arguments to a possible stub."""
        places, waiting, tool = set(), set(), None
        for index, message in enumerate(conversation.messages):
            for number, piece in enumerate(message.pieces):
                if piece.kind is Kind.NAME:
                    tool = self._tools.get(piece.text)
                elif piece.kind is Kind.ARGUMENTS and piece.text == "{}":
                    waiting |= {piece.call} if tool and tool.can_be_stub else set()
                elif piece.kind is Kind.RESULT and piece.call in waiting:
                    waiting.remove(piece.call)
                    places.add((index, number))
        return places
