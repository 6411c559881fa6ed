"""The way back to one client, which several sends may feed in turn."""

from aiohttp import hdrs, web
from multidict import CIMultiDict, CIMultiDictProxy

from skein_proxy.apis.base import Api, Json
from skein_proxy.http import headers
from skein_proxy.http.cors import Grants, expose_ours
from skein_proxy.http.errors import Failure
from skein_proxy.http.record import Record
from skein_proxy.window.limits import Limits


class Outlet:
    """Until a stream has begun, any status can still be given. After that, errors are events."""

    def __init__(
        self, request: web.BaseRequest, api: Api, record: Record, limits: Limits, grants: Grants
    ) -> None:
        self.request = request
        self._api = api
        self._record = record
        self._limits = limits
        self._grants = grants
        self.stream: web.StreamResponse | None = None  # set once its status has gone out

    def headers(self, of_backend: CIMultiDictProxy[str]) -> CIMultiDict[str]:
        """The backend's, with ours added."""
        passed = headers.without_coding(headers.for_client(of_backend))
        passed.pop(hdrs.CONTENT_LENGTH, None)
        passed[headers.REQUEST_ID] = self._record.id
        headers.add_ceiling(passed, self._limits.ceiling)
        if self._record.report:
            passed[headers.TRIMMED] = str(self._record.report)
        expose_ours(passed)
        return passed

    async def begin_stream(self, of_backend: CIMultiDictProxy[str]) -> web.StreamResponse:
        if self.stream is None:
            self.stream = web.StreamResponse(headers=self.headers(of_backend))
            await self.stream.prepare(self.request)
        return self.stream

    async def keep_alive(self) -> None:
        """Begin the stream before the backend is asked, so that the client does not give up."""
        granted = self._grants.of(self.request.headers.get(hdrs.ORIGIN, "")) or {}
        own = CIMultiDict({hdrs.CONTENT_TYPE: "text/event-stream", **granted})
        stream = await self.begin_stream(CIMultiDictProxy(own))
        await stream.write(b": waiting for room beside other requests\n\n")

    async def end_with_error(self, error: Json) -> web.StreamResponse:
        assert self.stream is not None
        await self.stream.write(self._api.error_event(error))
        return self.stream

    async def fail(self, failure: Failure) -> web.StreamResponse:
        """Raises it, if it can still be given as a status."""
        self._record.fail(failure.status, failure.code, failure.message)
        self._record.report = None
        if self.stream is None:
            raise failure
        return await self.end_with_error(failure.error)
