"""What the proxy needs to know of a server.

A backend says four things: how it is recognised, where its window is, how it counts, and how it
overflows. It keeps no limits itself: the catalog asks it, and remembers.
"""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import ClassVar, Protocol

from skein_proxy.apis.base import Api, Json
from skein_proxy.apis.prompt import Prompt
from skein_proxy.apis.usage import Usage
from skein_proxy.backends.caller import Caller
from skein_proxy.backends.estimate import Estimate
from skein_proxy.backends.listing import Listing
from skein_proxy.backends.overflow import REFUSES, Overflow
from skein_proxy.window.guard import Guard
from skein_proxy.window.pool import Slots

LOAD_SECONDS = 600  # for a call that loads a model
AGENT_WINDOW = 16384  # the smallest window in which most agents' first request fits


@dataclass(frozen=True, slots=True)
class Target:
    """Which of the backend's models a name stands for, and what the model list says of it."""

    id: str | None = None  # None for a name that the backend does not list
    running: bool = False
    window: int | None = None
    configured: int | None = None  # a size that somebody typed, which proves nothing
    version: object = None  # changes when other weights are behind the id
    command: Sequence[str] = ()  # the command line of its server, where that is shown
    options: Json = field(default_factory=dict)  # the request's load options
    # The window may be one that another client asked for, unless our request has just loaded it.
    may_be_anothers: bool = False


@dataclass(frozen=True, slots=True)
class Traits:
    vision: bool | None = None  # whether the model takes images, if the server says
    preamble_bytes: int = 0  # of text that the server itself may put before a conversation


@dataclass(frozen=True, slots=True)
class ErrorReply:
    """An error that a backend gave before any output, as a whole reply or as an event."""

    error: Json
    status: int
    headers: Mapping[str, str]
    after_loading: bool = False  # loading text came before it

    @property
    def words(self) -> str:
        """Some servers give an error as a plain string."""
        return str(self.error.get("message") or self.error.get("error"))


@dataclass(frozen=True, slots=True)
class Refusal:
    """A refused prompt, with the figures from the error's fields and headers, never its message."""

    form: str = "server"  # a label for the metrics
    window: int | None = None
    prompt_tokens: int | None = None
    max_safe_ctx: int | None = None
    counts_cap: bool = False  # the whole output cap has to fit beside the prompt
    lacks_memory: bool = False  # the prompt may be well within the window

    @property
    def by_guard(self) -> bool:
        return self.form == "guard"


@dataclass(frozen=True, slots=True)
class CannotLoad:
    """The model does not load at its configured size. It says nothing about the prompt."""

    max_ctx: int | None
    requested_ctx: int | None


@dataclass(frozen=True, slots=True)
class PoolFull:
    """Requests that each fit have together filled the memory that the slots share."""


@dataclass(frozen=True, slots=True)
class Unsupported:
    """The model cannot take this kind of media, such as "image". See `apis.mending`."""

    media: str


@dataclass(frozen=True, slots=True)
class TemplateError:
    """The chat template raised an error, perhaps over the order of the messages' roles."""

    is_about_alternation: bool = False


@dataclass(frozen=True, slots=True)
class Dropped:
    """A front end lost its connection to the model, which may well still be running."""


# An error after which the request may be sent again.
Setback = Refusal | CannotLoad | PoolFull | Unsupported | TemplateError | Dropped


class Tokenizer(Protocol):
    """A model's own tokenizer and chat template. Both methods raise `CallFailed`."""

    @property
    def is_exact(self) -> bool: ...

    @property
    def can_render(self) -> bool:
        """Whether `render` uses the model's own template, and is no estimate."""

    async def render(self, chat: Json) -> str:
        """The prompt that the model would read for a chat request."""

    async def count(self, texts: Sequence[str], starts_prompt: bool = False) -> list[int]:
        """The tokens in each text. The start of a prompt also gets the model's opening token."""


@dataclass(frozen=True, slots=True)
class Server:
    """The server that runs a model: the backend itself, or one behind a front end at `root`."""

    backend: "Backend"
    target: Target
    overflow: Overflow
    root: str = ""


class Backend(ABC):
    """One kind of server. Methods that take a `Caller` may raise `CallFailed`."""

    name: ClassVar[str]
    how_to_enlarge: ClassVar[str]  # the start of a sentence, for errors
    counting: ClassVar[str] = "by a cautious estimate"  # for `check`
    estimate: ClassVar[Estimate] = Estimate()  # used when its tokenizer is not available
    overflow: Overflow = REFUSES
    # For a server that takes the whole output cap out of the window: its cap if a request has none.
    default_cap: ClassVar[int | None] = None
    refusal_type: ClassVar[str] = ""  # what `check` expects of an oversized prompt
    refusal_has_figures: ClassVar[bool] = True
    loads_on_demand: ClassVar[bool] = False  # a model has no window until `load`
    stores_replies: ClassVar[bool] = False  # a request can refer to an earlier reply by its id
    guard: ClassVar[Guard | None] = None
    has_one_model: ClassVar[bool] = False  # its one model answers to any name
    # Asking for a window or a count loads the model, and keeps it loaded.
    loads_when_asked: ClassVar[bool] = False

    # How it is recognised.

    @classmethod
    @abstractmethod
    async def recognises(cls, listing: Listing, ask: Caller) -> bool: ...

    @staticmethod
    def split_prefix(prefix: str) -> tuple[str, str] | None:
        """Split a path prefix that names a model into what precedes that part, and the model."""
        return None

    @staticmethod
    def is_for_this_machine(path: str) -> bool:
        """Whether a route acts on the server's machine, and so is not relayed for another."""
        return False

    # Where its window is. None of these methods may load, swap or wake a model.

    @abstractmethod
    async def find(self, name: str, listing: Listing, ask: Caller) -> Target: ...

    async def find_with(self, options: Json, name: str, listing: Listing, ask: Caller) -> Target:
        """Find the model as it will run for a request with these `load_options`."""
        return await self.find(name, listing, ask)

    def load_options(self, prompt: Prompt) -> Json:
        """Those of a request's options that change how its model is loaded, and so its window."""
        return {}

    def server_of(self, target: Target) -> Server:
        """Return the server that runs the model. A front end guesses, until that is identified."""
        return Server(self, target, self.overflow)

    async def command_line(self, target: Target, ask: Caller) -> Sequence[str]:
        """Return the command line with which a front end started the model's server."""
        return ()

    async def read_window(self, target: Target, ask: Caller) -> int | None:
        """Return the window of a running model. It is asked only if `find` gave none."""
        return None

    async def read_guard(self, target: Target, ask: Caller) -> int | None:
        """The guard's limit, `max_safe_ctx`."""
        return None

    async def read_slots(self, target: Target, ask: Caller) -> Slots | None:
        """Return a running model's slots. With None, its pool is not assumed to be shared."""
        return None

    async def read_traits(self, target: Target, ask: Caller) -> Traits:
        """Return what the server reports of a running model, such as whether it takes images."""
        return Traits()

    async def is_awake(self, target: Target, ask: Caller) -> bool:
        """Return True if the model can count tokens without being loaded or woken."""
        return target.running

    async def foresee_window(self, target: Target, ask: Caller) -> int | None:
        """Return the window that a request would load the model with, for `explain` alone."""
        return None

    def advice(self, window: int | None) -> str | None:
        """What `check` says of a window that is too small."""
        if window is None or window >= AGENT_WINDOW:
            return None
        return f"A window of {window} tokens is too small for most agents. {self.how_to_enlarge}."

    # For a request that is about to use the model.

    async def load(self, target: Target, name: str, ask: Caller, linger: bool) -> None:
        """Load the model as that request would, so that its window can be read.

        `linger` keeps it loaded for a moment, on a server that is set to unload models at once.
        """
        return

    # How it counts.

    def tokenizer(self, target: Target, name: str, ask: Caller) -> Tokenizer:
        """Return the model's tokenizer, or an estimate. Using the tokenizer may wake the model."""
        return self.estimate

    @staticmethod
    def read_usage(used: Usage, last: Json) -> Usage:
        """Return the API's usage, with anything that the reply's last object adds to it."""
        return used

    # How it overflows.

    @staticmethod
    def read_setback(reply: ErrorReply) -> Setback | None:
        """Return the setback that an error stands for, or None to pass the error on as it is."""
        return None

    def hidden_tools(self, api: Api, prompt: Prompt) -> str | None:
        """Return a warning for the user, if the server leaves out some of this request's tools."""
        return None

    @staticmethod
    def is_loading_text(event: Json) -> bool:
        """Whether an event only tells that the model is being loaded, and so is no output."""
        return False

    @staticmethod
    def is_preamble(event: Json) -> bool:
        """Whether an event holds no output, and a refusal may still follow it in its stream."""
        return False

    def with_thinking_budget(self, api: Api, body: bytes, tokens: int) -> Json:
        """Return the fields that end the model's reasoning after that many tokens.

        Return none if the server has no such field, or the request's own budget is no higher.
        """
        return {}

    async def put_caches_aside(self, target: Target, ask: Caller) -> None:
        """Empty a shared pool of idle prompts, in a way that lets them be restored."""
        return

    async def shrink(self, target: Target, setback: CannotLoad, ask: Caller) -> bool:
        """Configure the model at a size that loads. Returns whether that was done."""
        return False
