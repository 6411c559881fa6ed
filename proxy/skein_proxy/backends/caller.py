"""The calls that the proxy makes of its own accord, and the reading of their answers."""

import asyncio
from dataclasses import dataclass, field, replace
from typing import Annotated, Self, TypeVar

import msgspec
from pydantic import BaseModel, BeforeValidator, ConfigDict, ValidationError

from skein_proxy.apis.base import positive_int
from skein_proxy.backends.client import BackendClient, Credentials, Unreachable

KEY_REFUSED = (401, 403)
_TRY_LATER = (*KEY_REFUSED, 408, 429)  # like a 5xx, these do not show that a route is missing

Limit = Annotated[int | None, BeforeValidator(positive_int)]  # anything else reads as None


class Answer(BaseModel):
    """The base of what a backend reports. Fields that we do not name are ignored."""

    model_config = ConfigDict(frozen=True, defer_build=True)


A = TypeVar("A", bound=Answer)
T = TypeVar("T")


class CallFailed(Exception):
    """No answer, which is not the same as an answer without a figure. It fails no request."""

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
    prefix: str = ""  # of every path
    surveying: bool = False  # it goes through every model, and no request is about to use one
    _asked: dict[str, asyncio.Future[bytes]] = field(default_factory=dict, init=False)

    def anew(self, seconds: float | None = None) -> Self:
        """Another round, in which every route is asked again."""
        return replace(self, seconds=seconds or self.seconds)

    async def get(self, path: str, shape: type[A]) -> A | None:
        """Asks each route once in a round. None means that the backend has no such report."""
        if path not in self._asked:
            self._asked[path] = asyncio.ensure_future(self.call("GET", path))
        try:
            return shape.model_validate_json(await self._asked[path])
        except ValidationError:
            return None
        except CallFailed as failure:
            if failure.status and failure.status < 500 and failure.status not in _TRY_LATER:
                return None
            raise

    async def has(self, path: str, shape: type[Answer], if_failing: bool = False) -> bool:
        """Whether this server has such a report. Some answer 401 or 500 to routes they lack."""
        try:
            return await self.get(path, shape) is not None
        except CallFailed as failure:
            if failure.status:
                return if_failing
            raise

    async def post(self, path: str, body: object, shape: type[T]) -> T:
        """`shape` is a msgspec type, since these answers can be large."""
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
