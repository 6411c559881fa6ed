"""Calls that are written in a reply's text, by agents that have no tools.

Such a reply ends with a block of shell commands or with an element, and the next user message is
its result. In doubt, a user message is the user's own words.
"""

import re

from msgspec import Struct

from skein_proxy.calls.agents import aider
from skein_proxy.calls.arguments import Arguments
from skein_proxy.calls.general import untagged

_END = 160  # characters of a reply's end, or of an element's start, that are looked at
_SHORT = 600
_ACTION = re.compile(r"(```|</[\w-]+>|\})\s*$")
_OUTPUT = re.compile(
    r"\s*(<[\w-]+>|\[[^\n]*\] Result|\{\s*\"|(observation|output|result):|execution result)", re.I
)
_TYPED = re.compile(r"\s*(output|result):", re.I)  # how people begin a short message too
_QUOTES_USER = re.compile(r"<(feedback|answer|user_message)>")
_LAST_TAG = re.compile(r"</([\w-]+)>$")
_ELEMENT = re.compile(r"<(?:parameter=)?([\w-]+)>(.*?)(?:</(?:\1|parameter)>|\Z)", re.DOTALL)
_NAMED = re.compile(r'<function=([\w-]+)>|"name": ?"([\w-]+)"')
_FIELD = re.compile(r'"(?!name")(\w+)": ?"((?:[^"\\]|\\.)*+)"')
_HEADING = re.compile(r"\s*(?:\[\w+(?: for .*)?\] Result:|EXECUTION RESULT of .*)\s*")


class Written(Struct, frozen=True, gc=False):
    start: int  # where the call begins in the reply
    name: str  # empty for a block of commands
    arguments: Arguments


def is_result(reply: str, answer: str) -> bool:
    """Return True if a user message that answers this reply is really a call's result."""
    if aider.is_result(reply, answer):
        return True
    if _QUOTES_USER.search(answer) or (len(answer) < _SHORT and _TYPED.match(answer)):
        return False
    return bool(_OUTPUT.match(answer) and _ACTION.search(reply[-_END:]))


def written_call(reply: str, answer: str) -> Written:
    if aider.is_result(reply, answer):
        return Written(*aider.edits_in(reply))
    reply = reply.rstrip()
    tag = _LAST_TAG.search(reply[-_END:])
    if tag and (start := reply.rfind(f"<{tag[1]}")) >= 0:
        named, inside = _NAMED.search(reply, start, start + _END), reply[start:].partition(">")[2]
        name = named[named.lastindex or 0] if named else tag[1]
        return Written(start, name, _ELEMENT.findall(inside) or _FIELD.findall(inside))
    said, fence, block = reply.removesuffix("```").rpartition("```")
    if fence and reply.endswith(fence):
        return Written(len(said), "", [("command", block.partition("\n")[2].strip())])
    return Written(len(reply), "", [("text", reply[-_END:])])


def without_heading(answer: str) -> str:
    """Return a result without the line that names its call, or the element around it."""
    heading = _HEADING.match(answer)
    return answer[heading.end() :] if heading else untagged(answer)
