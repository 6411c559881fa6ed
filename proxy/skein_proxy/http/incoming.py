"""Reading a client's request."""

import re
from dataclasses import dataclass

from aiohttp import HttpVersion11, hdrs, web
from multidict import CIMultiDict

from skein_proxy.apis import BY_PATH
from skein_proxy.apis.base import Api
from skein_proxy.backends import model_in_prefix
from skein_proxy.http import errors

_PREFIXED = re.compile(f"(.+?)({'|'.join(map(re.escape, BY_PATH))})")


@dataclass(frozen=True, slots=True)
class Route:
    api: Api
    model: str | None = None  # named in the path, which also takes the request past the guard


def generation_route(method: str, path: str) -> Route | None:
    if method != "POST":
        return None
    if path in BY_PATH:
        return Route(BY_PATH[path])
    match = _PREFIXED.fullmatch(path)
    model = match and model_in_prefix(match[1])
    return Route(BY_PATH[match[2]], model) if match and model else None


def target_of(request: web.BaseRequest) -> str:
    """The path and query as the client spelled them. Only the backend's address goes in front."""
    target = request.raw_path
    if target.startswith(("http://", "https://")):
        target = request.rel_url.raw_path_qs
    if not (target.startswith("/") and target.isprintable()):
        raise errors.bad_request(
            "skein-proxy forwards only requests for a path, in printable characters."
        )
    return target


async def read_body(request: web.BaseRequest, max_mib: int) -> bytes:
    """The whole body, decompressed: a retry needs it again."""
    if not request.body_exists:
        return b""
    left = max_mib << 20
    if (request.content_length or 0) > left:
        raise errors.body_over_limit(max_mib)
    if (
        request.headers.get(hdrs.EXPECT, "").lower() == "100-continue"
        and request.version == HttpVersion11
    ):
        await request.writer.write(b"HTTP/1.1 100 Continue\r\n\r\n")
        request.writer.output_size = 0  # the response proper has not begun
    chunks, content = [], request.content
    try:
        while not content.at_eof():
            chunks.append(chunk := await content.readany())
            if (left := left - len(chunk)) < 0:
                raise errors.body_over_limit(max_mib)
    except web.RequestPayloadError:
        raise errors.bad_request(
            "The request body does not match its Content-Encoding or framing."
        ) from None
    return b"".join(chunks)


def lacks_json_type(headers: CIMultiDict[str]) -> bool:
    """`curl -d` labels JSON as a form. A front end would then miss the model, or skip its guard."""
    return "json" not in headers.get(hdrs.CONTENT_TYPE, "").lower()
