"""The connection to the backend."""

import errno
import io
import time
from collections.abc import Mapping
from contextvars import ContextVar
from typing import Any
from weakref import WeakSet

import aiohttp
import msgspec
from aiohttp import hdrs
from aiohttp.connector import Connection
from yarl import URL

Credentials = Mapping[str, str]

CREDENTIAL_HEADERS = ("Authorization", "X-Api-Key")
CONNECT_SECONDS = 10
# Under llama-server's 5 s, so that we retire an idle connection before it does.
KEEP_ALIVE_SECONDS = 2
# A kept connection that is reset, or closes this soon, without a byte of answer, was closed before
# the request was read. One that closes later may have run a generation, which must not run twice.
STALE_SECONDS = 0.25
_WRITE_IN_PARTS = 1 << 20
# aiohttp makes these headers up where they are missing, unless it is told not to.
_MADE_UP = (hdrs.ACCEPT, hdrs.ACCEPT_ENCODING, hdrs.CONTENT_TYPE, hdrs.USER_AGENT)

_reused: ContextVar[bool] = ContextVar("reused")


class Unreachable(Exception):
    """No HTTP answer came. The message is the cause, and holds nothing from the request."""


class _Connector(aiohttp.TCPConnector):
    """Tells the calling task whether its connection has carried a request before."""

    def __init__(self) -> None:
        super().__init__(limit=0, keepalive_timeout=KEEP_ALIVE_SECONDS)
        self._seen: WeakSet[object] = WeakSet()

    async def connect(self, *args: Any, **kwargs: Any) -> Connection:
        connection = await super().connect(*args, **kwargs)
        if connection.protocol in self._seen:
            _reused.set(True)
        else:
            self._seen.add(connection.protocol)
        return connection


def credentials_in(headers: Mapping[str, str]) -> Credentials:
    return {name: headers[name] for name in CREDENTIAL_HEADERS if name in headers}


def identity(credentials: Credentials) -> int:
    """Return a hash that tells clients apart, so that their keys need not be kept."""
    return hash(tuple(credentials.items()))


def _session(connector: aiohttp.BaseConnector) -> aiohttp.ClientSession:
    return aiohttp.ClientSession(
        connector=connector,
        cookie_jar=aiohttp.DummyCookieJar(),
        timeout=aiohttp.ClientTimeout(total=None, sock_connect=CONNECT_SECONDS),
        max_line_size=1 << 16,
        max_field_size=1 << 16,
    )


class BackendClient:
    """Sends requests to `url`, or moves to one of `others` if only that accepts connections."""

    def __init__(self, url: str, *others: str) -> None:
        self.url = url
        self._urls = (url, *others)
        self.reachable: bool | None = None  # as of the last attempt
        self._pooled = _session(_Connector())
        self._fresh = _session(aiohttp.TCPConnector(limit=0, force_close=True))

    async def close(self) -> None:
        await self._pooled.close()
        await self._fresh.close()

    async def send(
        self,
        method: str,
        target: str,
        headers: Mapping[str, str],
        body: bytes,
        decompress: bool = True,
    ) -> aiohttp.ClientResponse:
        """Send a request and return the response, which the caller must release.

        `target` is a path that starts with a slash, and is sent as it is. Raises `Unreachable`.
        """
        base, session = self.url, self._pooled
        untried = [url for url in self._urls if url != base]
        while True:
            _reused.set(False)
            began = time.monotonic()
            try:
                response = await session.request(
                    method,
                    URL(base + target, encoded=True),
                    headers=headers,
                    skip_auto_headers=[name for name in _MADE_UP if name not in headers] or None,
                    data=io.BytesIO(body) if len(body) > _WRITE_IN_PARTS else body or None,
                    allow_redirects=False,
                    auto_decompress=decompress,
                )
            except aiohttp.ClientError as error:
                if _reused.get() and _was_never_read(error, time.monotonic() - began):
                    session = self._fresh
                    continue
                if untried and isinstance(error, aiohttp.ClientConnectorError):
                    base = untried.pop(0)
                    continue
                self.reachable = False
                raise Unreachable(_cause(error)) from None
            self.url, self.reachable = base, True
            return response

    async def call(
        self, method: str, target: str, credentials: Credentials, body: object = None
    ) -> tuple[int, bytes]:
        """Make one of our own calls, with `body` as JSON. Return its status and whole body."""
        headers = {**credentials, "Content-Type": "application/json"}
        payload = b"" if body is None else msgspec.json.encode(body)
        async with await self.send(method, target, headers, payload) as response:
            try:
                return response.status, await response.read()
            except aiohttp.ClientError as error:
                raise Unreachable(_cause(error)) from None


def _was_never_read(error: aiohttp.ClientError, seconds: float) -> bool:
    reset = isinstance(error, OSError) and error.errno in (errno.ECONNRESET, errno.EPIPE)
    return reset or (isinstance(error, aiohttp.ClientConnectionError) and seconds < STALE_SECONDS)


def _cause(error: aiohttp.ClientError) -> str:
    match error:
        case aiohttp.ClientConnectorDNSError():
            return "its name does not resolve"
        case aiohttp.ClientSSLError():
            return "the TLS handshake failed"
        case aiohttp.ClientConnectorError():
            return "nothing accepts connections there"
        case aiohttp.ConnectionTimeoutError():
            return f"no connection within {CONNECT_SECONDS} s"
        case aiohttp.ClientResponseError():
            return "its answer is not HTTP"
    return "it closed the connection before it had answered"
