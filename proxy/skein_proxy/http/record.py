"""The record of a request, which feeds the log, the metrics and the page."""

import time
from enum import Enum, auto

from msgspec import Struct, field

from skein_proxy.apis.base import ConversationApi
from skein_proxy.apis.usage import Usage
from skein_proxy.backends.model import Model
from skein_proxy.backends.protocol import Setback
from skein_proxy.fit.request import Attempt
from skein_proxy.trim.report import Report

CLIENT_HUNG_UP = 499  # for the log, the metrics and the page alone, as in nginx


class Stage(Enum):
    """What a request is waiting for."""

    LOOKING_UP = auto()  # its model's window, for which the model may have to load
    TRIMMING = auto()  # it is counted, and cut if need be
    QUEUED = auto()
    READING = auto()  # it has been sent
    WRITING = auto()


class Sight(Struct, frozen=True):
    """What the page needs to show a request step by step. It keeps the prompt's text in memory."""

    api: ConversationApi
    original: Attempt
    sent: Attempt


class Record(Struct):
    """Filled in as the request goes. Apart from `sight`, it holds no prompt text and no keys."""

    id: str
    method: str
    path: str  # without the query, where some clients put their key
    route: str = "other"
    client: str = ""  # the first words of its User-Agent
    arrived: float = field(default_factory=time.time)
    stage: Stage = Stage.LOOKING_UP
    stage_began: float = field(default_factory=time.monotonic)
    written: int = 0  # about how many tokens of the reply have come
    is_stream: bool = False
    slots: int | None = None  # how many requests its server runs at once
    has_tools: bool = False
    messages: int = 0
    status: int = 0
    model: Model | None = None
    is_untrimmable: bool = False  # it looks like a conversation, on a route that we only relay
    sends: int = 0
    setbacks: tuple[Setback, ...] = ()
    shrunk: bool = False  # the model was configured smaller, so that it loads
    report: Report | None = None
    sight: Sight | None = None
    tokens: int | None = None  # of the prompt that the backend read
    reused: int | None = None  # how many of those tokens came from the prompt cache
    opening: tuple[int, ...] = ()  # hashes that the later requests of its conversation begin with
    cut: int | None = None  # see `Attempt`
    cut_off: bool = False  # the reply that the client got stopped at the window's end
    advice: tuple[str, ...] = ()  # warnings about the set-up, each of which is logged once
    ceiling: int | None = None  # as it was when the request ended
    in_force: tuple[int, int] | None = None  # likewise; see `Limits`
    failure: str | None = None  # a code
    cause: str | None = None  # the message of our own error
    private: str = ""  # more of that message, which only this machine's peers may see
    began: float = 0.0  # when its body had arrived
    waited: float = 0.0  # seconds in the pool's queue
    added: float = 0.0  # the other seconds from its arrival to its last send
    reading: float = 0.0  # seconds that the server took to read the prompt, or to answer at all
    is_timed: bool = False  # `reading` is the prefill alone, not the whole reply
    seconds: float = 0.0  # in all

    @property
    def is_unseen(self) -> bool:
        """Whether it ended in an error before the model had read it."""
        if self.status == CLIENT_HUNG_UP:
            return bool(self.model and not self.sends)
        return self.status >= 400 and self.stage is not Stage.WRITING

    @property
    def sent(self) -> int:
        """The tokens that the model got, by the server's count if it gave one; 0 if unknown."""
        if self.is_unseen:
            return 0
        if self.report and (self.report.by_server or not self.tokens):
            return self.report.after
        return self.tokens or 0

    @property
    def whole(self) -> int:
        """The tokens that the client sent."""
        if self.report and self.is_unseen:
            return self.report.before
        return self.sent + (self.report.removed if self.report else 0)

    @property
    def read(self) -> int | None:
        return None if self.reused is None else max((self.tokens or 0) - self.reused, 0)

    def enter(self, stage: Stage) -> None:
        self.stage, self.stage_began = stage, time.monotonic()

    def answering(self, is_stream: bool) -> None:
        self.enter(Stage.WRITING)
        self.reading = time.monotonic() - self.began - self.waited - self.added
        self.is_timed = is_stream

    def answered(self, used: Usage) -> None:
        self.tokens, self.reused = used.prompt, used.reused
        if used.reading_seconds is not None:
            self.reading, self.is_timed = used.reading_seconds, True

    def sending(self, slots: int | None) -> None:
        self.enter(Stage.READING)
        self.sends, self.slots = self.sends + 1, slots
        self.added = time.monotonic() - self.began - self.waited

    def forget_counts(self) -> None:
        self.report = self.sight = self.cut = None

    def fail(self, status: int, code: str, cause: str | None = None) -> None:
        """Record a failure. Once a stream has begun, `status` reaches only the log and metrics."""
        self.status, self.failure, self.cause = status, code, cause
