"""The record of a request, which feeds the log, the metrics and the page."""

import time

from msgspec import Struct

from skein_proxy.backends.catalog import Model
from skein_proxy.backends.protocol import Setback
from skein_proxy.trim.report import Report


class Record(Struct, gc=False):
    """Filled in as the request goes. It holds no prompt text and no keys."""

    id: str
    method: str
    path: str  # without the query, where some clients put their key
    route: str = "other"
    status: int = 0
    model: Model | None = None
    sends: int = 0
    setbacks: tuple[Setback, ...] = ()
    shrunk: bool = False  # the model was configured smaller, so that it loads
    report: Report | None = None
    tokens: int | None = None  # of the prompt that the backend read
    cut_off: bool = False  # the reply that the client got stopped at the window's end
    ceiling: int | None = None  # as of its end
    failure: str | None = None
    began: float = 0.0  # when its body had arrived
    waited: float = 0.0  # seconds in the pool's queue
    added: float = 0.0  # the other seconds from its arrival to its last send

    def sending(self) -> None:
        self.sends += 1
        self.added = time.monotonic() - self.began - self.waited

    def fail(self, status: int, code: str) -> None:
        """In a stream that has begun, `status` is for the log and the metrics alone."""
        self.status, self.failure = status, code
