"""The calls that the proxy makes of its own accord, and the reading of their answers."""

import asyncio
from dataclasses import dataclass, field, replace
from typing import Self, TypeVar

import msgspec

from skein_proxy.apis.base import Json
from skein_proxy.apis.framing import parse_object
from skein_proxy.backends.client import BackendClient, Credentials, Unreachable

KEY_REFUSED = (401, 403)
_TRY_LATER = (*KEY_REFUSED, 408, 429)  # like a 5xx, these do not show that a route is missing

T = TypeVar("T")


class CallFailed(Exception):
    """One of the proxy's own calls failed, as opposed to being answered without a figure."""

    def __init__(
        self, cause: str, status: int | None = None, timed_out: bool = False, said: bytes = b""
    ) -> None:
        super().__init__(cause)
        self.status = status
        self.timed_out = timed_out
        self.said = said  # the body of an error, which is for the client and never for the log


@dataclass(frozen=True)
class Caller:
    """One round of calls, with the credentials of the request that caused them."""

    client: BackendClient
    credentials: Credentials
    seconds: float  # for each call
    prefix: str = ""  # put before every path
    surveying: bool = False  # looking up every model, with no request about to use one
    _asked: dict[str, asyncio.Future[bytes]] = field(default_factory=dict, init=False)

    def anew(self, seconds: float | None = None) -> Self:
        """Return a caller for a new round, which asks every route again."""
        return replace(self, seconds=seconds or self.seconds)

    def under(self, root: str) -> Self:
        """Return a caller for the routes of a server that a front end keeps under `root`."""
        return replace(self, prefix=self.prefix + root) if root else self

    async def get(self, path: str) -> Json | None:
        """Return a route's JSON object, or None if the backend has none. Asks once in a round."""
        if path not in self._asked:
            self._asked[path] = asyncio.ensure_future(self.call("GET", path))
        try:
            return parse_object(await self._asked[path]) or None
        except CallFailed as failure:
            if failure.status and failure.status < 500 and failure.status not in _TRY_LATER:
                return None
            raise

    async def probe(self, path: str) -> Json | None:
        """Return a report that only some servers have, or an empty dict if this one lacks it.

        Return None if that is unclear, since some servers answer 401 or 500 to a route they lack.
        """
        try:
            return await self.get(path) or {}
        except CallFailed as failure:
            if failure.status:
                return None
            raise

    async def post(self, path: str, body: object, shape: type[T]) -> T:
        """Post JSON and decode the answer as `shape`, a msgspec type, since it can be large."""
        try:
            return msgspec.json.decode(await self.call("POST", path, body), type=shape)
        except ValueError:
            raise CallFailed(f"{path} gave an answer of another shape") from None

    async def call(self, method: str, path: str, body: object = None) -> bytes:
        """The body of a successful answer. Anything else raises `CallFailed`."""
        route = path.partition("?")[0]
        try:
            async with asyncio.timeout(self.seconds):
                status, answer = await self.client.call(
                    method, self.prefix + path, self.credentials, body
                )
        except TimeoutError:
            cause = f"{route} did not answer within {self.seconds:g} s"
            raise CallFailed(cause, timed_out=True) from None
        except (Unreachable, RecursionError) as error:
            raise CallFailed(str(error)) from None
        if status >= 300:
            raise CallFailed(f"{route} answered {status}", status, said=answer)
        return answer
