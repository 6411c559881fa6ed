"""The record of a request, which feeds the log, the metrics and the page."""

import time
from collections.abc import Callable

from msgspec import Struct, field

from skein_proxy.apis.base import ConversationApi
from skein_proxy.backends.model import Model
from skein_proxy.backends.protocol import Setback
from skein_proxy.trim.account import Account
from skein_proxy.trim.report import Report


class Sight(Struct, frozen=True):
    """What it takes to show a trim message by message. It keeps the prompt's text in memory."""

    api: ConversationApi
    account: Callable[[], Account]
    length: int  # of the original, in messages
    size: int  # and in bytes
    bodies: tuple[bytes, bytes] | None  # the original and what was sent, if text may be shown


class Record(Struct):
    """Filled in as the request goes. Apart from `sight`, it holds no prompt text and no keys."""

    id: str
    method: str
    path: str  # without the query, where some clients put their key
    route: str = "other"
    client: str = ""  # the first words of its User-Agent
    arrived: float = field(default_factory=time.time)
    status: int = 0
    model: Model | None = None
    is_untrimmable: bool = False  # it looks like a conversation, on a route that we only relay
    sends: int = 0
    setbacks: tuple[Setback, ...] = ()
    shrunk: bool = False  # the model was configured smaller, so that it loads
    report: Report | None = None
    sight: Sight | None = None
    tokens: int | None = None  # of the prompt that the backend read
    reply_room: int = 0  # that a trim kept
    cut_off: bool = False  # the reply that the client got stopped at the window's end
    advice: tuple[str, ...] = ()  # on a set-up that harms every request, and so is told once
    window: int | None = None  # as of its end
    ceiling: int | None = None
    failure: str | None = None  # a code
    cause: str | None = None  # the message of our own error
    about_tools: str = ""  # more of that message, which only this machine's peers may see
    began: float = 0.0  # when its body had arrived
    waited: float = 0.0  # seconds in the pool's queue
    added: float = 0.0  # the other seconds from its arrival to its last send

    def sending(self) -> None:
        self.sends += 1
        self.added = time.monotonic() - self.began - self.waited

    def fail(self, status: int, code: str, cause: str | None = None) -> None:
        """In a stream that has begun, `status` is for the log and the metrics alone."""
        self.status, self.failure, self.cause = status, code, cause
