"""Reading the backend's answer to one send, far enough to tell an error from output."""

import asyncio
from collections.abc import Callable

from aiohttp import ClientError, ClientResponse, hdrs

from skein_proxy.apis.base import Json
from skein_proxy.apis.framing import Framing, parse_object
from skein_proxy.backends.protocol import ErrorReply
from skein_proxy.http import errors, events
from skein_proxy.http.ending import Ending, Endings
from skein_proxy.http.events import Aligner, Sign
from skein_proxy.http.outlet import Outlet

# How long a stream's status waits for the first real event. Until then a refusal can still be
# retried, or answered with a 400, as though no stream had begun.
HOLD_SECONDS = 0.5
_MOST_HELD = 64 * 1024  # bytes


class Reply:
    """The backend's answer to one send.

    After `read_opening`, `body` is the entire reply if `is_whole`, or else the events of a stream
    that have not been passed on yet.
    """

    def __init__(
        self, response: ClientResponse, framing: Framing, is_preamble: Callable[[Json], bool]
    ) -> None:
        self._framing = framing
        self._is_preamble = is_preamble
        self.response = response
        self.status = response.status
        self.headers = response.headers
        kind = self.headers.get(hdrs.CONTENT_TYPE, "")
        self.is_stream = self.status == 200 and kind.startswith(framing.content_type)
        self.is_whole = not self.is_stream and (
            self.status != 200
            or kind.startswith("application/json")
            or hdrs.CONTENT_LENGTH in self.headers
        )
        self.body = b""
        self.error: ErrorReply | None = None
        self.ending: Ending | None = None  # of a whole reply from the model
        self.parsed: Json = {}  # the whole reply, parsed
        self.aligner = Aligner(framing)
        self.was_cut_off = False  # the connection broke
        self._saw_loading = self._saw_preamble = False

    async def read_opening(self, outlet: Outlet, endings: Endings) -> None:
        """Read a whole reply, or a stream up to its first output or error.

        Raises a `Failure` if a whole reply breaks off.
        """
        endings.begin()
        if self.is_stream:
            await self._read_to_first_output(outlet)
        elif self.is_whole:
            try:
                self.body = await self.response.read()
            except ClientError:
                raise errors.broken_reply() from None
            if self.status == 200:
                self.parsed = parse_object(self.body)
                endings.saw(self.body)
                self.ending = endings.read([self.parsed])
            # A server that keeps a slow request alive has sent its 200 before it fails.
            if self.status != 200 or self.parsed.get("error"):
                self._note_error(events.read_error(self.body))

    async def read_chunk(self) -> bytes:
        """Return the next bytes of the reply, or no bytes once it has ended or broken off."""
        try:
            return b"" if self.was_cut_off else await self.response.content.readany()
        except ClientError:
            self.was_cut_off = True
            return b""

    async def _read_to_first_output(self, outlet: Outlet) -> None:
        """Keep-alives and loading text are held for a moment, and after that passed on at once.

        A preamble waits for the output, since a retry would send a second one.
        """
        deadline = asyncio.get_running_loop().time() + HOLD_SECONDS
        while True:
            try:
                async with asyncio.timeout_at(deadline if outlet.stream is None else None):
                    chunk = await self.read_chunk()
            except TimeoutError:
                await outlet.begin_stream(self.headers)
            else:
                whole = self.aligner.feed(chunk)
                self.body += whole
                # A front end's error is bare JSON with no end of event, so the rest counts too.
                if self._has_begun(whole if chunk else bytes(self.aligner.rest)) or not chunk:
                    return
            is_due = outlet.stream is not None and not self._saw_preamble
            if is_due or len(self.body) > _MOST_HELD:
                await outlet.begin_stream(self.headers)
                await outlet.write(self.body, is_output=False)
                self.body = b""

    def _has_begun(self, fresh: bytes) -> bool:
        """Whether these events hold output or an error."""
        for event in self._framing.split(fresh):
            sign = events.classify(self._framing, event)
            if isinstance(sign, dict):
                self._note_error(sign)
            if sign is Sign.LOADING:
                self._saw_loading = True
            elif sign is Sign.OUTPUT and self._is_preamble(
                parse_object(self._framing.payload(event))
            ):
                self._saw_preamble = True
            elif sign is not Sign.KEEP_ALIVE:
                return True
        return False

    def _note_error(self, fields: Json) -> None:
        self.error = ErrorReply(fields, self.status, self.headers, self._saw_loading)
