"""Any request in the form of a trim, so that the page can show one that fitted in the same way."""

import math

from msgspec import Struct

from skein_proxy.apis.document import Document
from skein_proxy.apis.tool_list import ToolList
from skein_proxy.http.record import Sight
from skein_proxy.trim.conversation import Conversation
from skein_proxy.trim.markers import texts_to_count
from skein_proxy.trim.plan import plan
from skein_proxy.trim.render.shown import Trim
from skein_proxy.trim.size import UNLIMITED, Costs, Size, Template, bulk, slices

_IMAGE = 512  # tokens, as a guess


class Planned(Struct, frozen=True):
    conversation: Conversation
    tools: ToolList
    costs: Costs
    trim: Trim


def planned(sight: Sight) -> Planned:
    """A prompt that went as it came is parsed, and its sizes are estimated. Raises `Unreadable`."""
    sent = sight.sent
    if sent.conversation and sent.tools and sent.costs and sent.trim:
        return Planned(sent.conversation, sent.tools, sent.costs, sent.trim)
    document = Document(sight.api, sight.original.body, sight.original.prompt, None)
    conversation = document.conversation
    counts = {text: list(map(_tokens, slices(text))) for text in texts_to_count(conversation)}
    tools = _tokens(document.tools.text.decode(errors="replace")) if document.tools.tools else 0
    costs = Costs(Template(base=tools), counts, _IMAGE)
    trim = plan(conversation, costs, Size(UNLIMITED, UNLIMITED))
    assert isinstance(trim, Trim)
    return Planned(conversation, document.tools, costs, trim)


def _tokens(text: str) -> int:
    return math.ceil(bulk(text))
