"""The trimmer without a server: through the three APIs, with a simple tokenizer."""

import json
from dataclasses import dataclass

from skein_proxy.apis import CHAT, MESSAGES, OLLAMA, RESPONSES
from skein_proxy.apis.document import Document
from skein_proxy.apis.prompt import peek
from skein_proxy.backends.llama_skein import GUARD
from skein_proxy.trim.markers import texts_to_count
from skein_proxy.trim.plan import plan
from skein_proxy.trim.render.shown import Trim
from skein_proxy.trim.report import CannotFit
from skein_proxy.trim.size import UNLIMITED, Costs, Size, Template, slices
from tests.support.conversations import request

APIS = {"chat": CHAT, "messages": MESSAGES, "responses": RESPONSES}
ALL_APIS = APIS | {"ollama": OLLAMA}
CEILING = 3584  # of a window of 4,096
_FREE = dict.fromkeys(b" bcdfghijklmnopqrstvwxyz")


def tokens(text):
    """Like a real tokenizer's, its density varies with the text. Unlike, its sums are exact."""
    return len(text.translate(_FREE))


def read(api, body, template=None):
    raw = body if isinstance(body, bytes) else json.dumps(body).encode()
    guard = GUARD if api in GUARD.apis else None
    document = Document(ALL_APIS[api], raw, peek(raw), guard)
    return document, costs_of(document, template)


def costs_of(document, template=None):
    texts = texts_to_count(document.conversation)
    counts = {text: list(map(tokens, slices(text))) for text in texts}
    return Costs(template or Template(), counts, image=100)


def calls_in(api, messages):
    """The calls of messages that are in the API's own form."""
    document, costs = read(api, {"input" if api == "responses" else "messages": messages})
    trim = plan(document.conversation, costs, Size(UNLIMITED, UNLIMITED))
    return [call for turn in trim.turns for call in turn.calls]


def size_of(messages, api="chat"):
    document, costs = read(api, request(api, messages))
    return costs.of_conversation(document.conversation).tokens


def text_in(content):
    return content if isinstance(content, str) else "".join(p["text"] for p in content or [])


@dataclass
class Sent:
    """A trimmed request. `messages` are in chat form, as a template would get them."""

    trim: Trim
    body: bytes
    messages: list
    size: Size  # counted afresh

    def said_by(self, *roles):
        return "\n".join(m["content"] for m in self.messages if m["role"] in roles)

    @property
    def text(self):
        return "\n".join(message["content"] for message in self.messages)

    @property
    def calls(self):
        return [call for message in self.messages for call in message.get("tool_calls", [])]

    def share_of(self, text):
        """How many of its lines are in view."""
        shown, lines = {line.strip() for line in self.text.splitlines()}, text.splitlines()
        return sum(line.strip() in shown for line in lines) / len(lines)


def in_chat_form(document, messages):
    chat = document.as_chat(messages)["messages"]
    return [{**message, "content": text_in(message.get("content"))} for message in chat]


def send(messages, limit=CEILING, guard=UNLIMITED, api="chat", template=None, **options):
    """What the backend would get, or why nothing fits."""
    document, costs = read(api, request(api, messages), template)
    trim = plan(document.conversation, costs, Size(limit, guard), **options)
    if isinstance(trim, CannotFit):
        return trim
    body = document.body(document.edited(trim))
    after, costs = read(api, body, template)
    size = costs.of_conversation(after.conversation)
    return Sent(trim, body, in_chat_form(after, after.messages), size)
