"""aider 0.86.2. It has no tools: a reply holds the edits, and the next user message their fate."""

import re

from skein_proxy.calls.agent import Agent, Result, Tool, wordings
from skein_proxy.calls.arguments import Arguments
from skein_proxy.calls.record import Kind, Status

# These stand for the tools, in the journal.
_EDIT, _WRITE = "edit blocks in", "rewrite"

_MADE = wordings("I committed the changes with git hash ", r"I updated the files\.$")
_NOT_MADE = wordings(r"# \d+ SEARCH/REPLACE blocks? failed to match!", "I didn't see any properly")
_SOME_MADE = "were applied successfully"
_LISTING = re.compile(r"^(\S+)\n(`{3,4})\w*\n(.*?)^\2$", re.DOTALL | re.MULTILINE)
_BLOCK = re.compile(r"^<{5,9} SEARCH\n(.*?)^={5,9}\n(.*?)^>{5,9} REPLACE", re.DOTALL | re.MULTILINE)


def is_result(reply: str, answer: str) -> bool:
    return bool((_MADE.match(answer) or _NOT_MADE.match(answer)) and _LISTING.search(reply))


def edits_in(reply: str) -> tuple[int, str, Arguments]:
    """Return where a reply's edits begin, and the tool and the arguments that stand for them."""
    listings = list(_LISTING.finditer(reply))
    blocks = [
        pair
        for listing in listings
        for old, new in _BLOCK.findall(listing[3])
        for pair in (("file", listing[1]), ("search", old), ("replace", new))
    ]
    wholes = [pair for each in listings for pair in (("file", each[1]), ("listing", each[3]))]
    return listings[0].start(), _EDIT if blocks else _WRITE, blocks or wholes


def _open_result(tool: Tool, text: str) -> Result:
    if _MADE.match(text):
        return Result(text, Status.OK, covers_all=False)  # it says so if any one block matched
    return Result(text.partition("\n")[0], Status.FAILED, is_altered=_SOME_MADE in text)


AGENT = Agent(
    "aider",
    tools={
        _EDIT: Tool(Kind.EDIT, "file", "search", "replace"),
        _WRITE: Tool(Kind.EDIT, "file", whole="listing"),
    },
    open_result=_open_result,
)
