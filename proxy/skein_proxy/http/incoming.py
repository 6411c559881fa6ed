"""Reading a client's request."""

import re
from dataclasses import dataclass
from typing import Self

from aiohttp import HttpVersion11, hdrs, web
from multidict import CIMultiDict

from skein_proxy.apis import BY_PATH
from skein_proxy.apis.base import Api
from skein_proxy.apis.limits import has_too_many_values
from skein_proxy.apis.mending.surrogates import without_surrogates
from skein_proxy.apis.prompt import Prompt, is_object, read_prompt
from skein_proxy.backends import split_prefix
from skein_proxy.backends.catalog import Catalog
from skein_proxy.backends.client import credentials_in
from skein_proxy.backends.visit import Visit
from skein_proxy.fit.request import Attempt
from skein_proxy.http import errors, headers

_LONGEST_PREFIX = 1024
_GENERATION = re.compile(f"(.{{0,{_LONGEST_PREFIX}}}?)({'|'.join(map(re.escape, BY_PATH))})")
_OTHER_GENERATION = re.compile(r"(?:chat|generat|complet)\w*(?:/stream)?/?$", re.IGNORECASE)
_MODEL_LIST = re.compile(f"(.{{0,{_LONGEST_PREFIX}}}?)(?:/v1)?/models")


@dataclass(slots=True)
class Route:
    api: Api
    prefix: str = ""  # where the backend's own routes are, as the client's URL has it
    model: str | None = None  # a model named in the path; such a request bypasses the guard


@dataclass(slots=True)
class Generation:
    """A request to generate, as it is to go to the backend."""

    route: Route
    target: str
    headers: CIMultiDict[str]
    original: Attempt
    has_surrogates: bool  # lone ones, so that its prompt was read from a copy without them
    hands_off: bool  # neither the request nor its reply may be changed

    @classmethod
    def of(cls, request: web.BaseRequest, route: Route, target: str, body: bytes) -> Self:
        prompt = prompt_in(body)
        legible, surrogates = (body, 0) if prompt else without_surrogates(body)
        original = Attempt(body, (prompt_in(legible) if surrogates else prompt) or Prompt())
        sent = headers.for_backend(request.headers)
        sent[hdrs.ACCEPT_ENCODING] = "identity"
        label_json(sent, body)
        # A web page can post a form without a preflight. Servers do not take it as JSON, nor do we.
        hands_off = request.headers.get(headers.TRIM, "").lower() == "off" or _lacks_json_type(sent)
        return cls(route, target, sent, original, bool(surrogates), hands_off)

    @property
    def is_stream(self) -> bool:
        stream = self.original.prompt.stream
        return self.route.api.streams_by_default if stream is None else stream

    async def visit(self, catalog: Catalog) -> Visit:
        prompt, credentials = self.original.prompt, credentials_in(self.headers)
        options = (
            await catalog.load_options(prompt, credentials)
            if prompt.options and self.route.api.takes_options
            else {}
        )
        return Visit(catalog, self.route.model or prompt.model, credentials, options)


def generation_route(method: str, path: str) -> Route | None:
    if method != "POST":
        return None
    if path in BY_PATH:
        return Route(BY_PATH[path])
    match = _GENERATION.fullmatch(path)
    return match and Route(BY_PATH[match[2]], *split_prefix(match[1]))


def may_generate(method: str, path: str) -> bool:
    """Whether a route that we only relay looks like one for a conversation."""
    return method == "POST" and bool(_OTHER_GENERATION.search(path[-_LONGEST_PREFIX:]))


def model_list_prefix(method: str, path: str) -> str | None:
    """Return the path prefix of a request for the model list, or None for any other request."""
    match = _MODEL_LIST.fullmatch(path) if method == "GET" else None
    # A server's own `/api/.../models` is another list, and one model's list is not the backend's.
    if match is None or f"{match[1]}/".startswith("/api/") or split_prefix(match[1])[1]:
        return None
    return match[1] if not match[1] or path.endswith("/v1/models") else None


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
    """Return the whole body, decompressed. It is held in memory because a retry needs it again."""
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


def prompt_in(body: bytes) -> Prompt | None:
    """Return the body's `Prompt`, or None if unreadable. Raises `Failure` past a JSON limit."""
    if has_too_many_values(body):
        raise errors.too_many_values()
    try:
        return read_prompt(body)
    except ValueError:
        return None
    except RecursionError:
        raise errors.nested_too_deep() from None


def label_json(sent: CIMultiDict[str], body: bytes) -> None:
    """Label a JSON body as JSON, since `curl -d` labels it as a form.

    A front end would otherwise miss the model, or skip its guard. A browser's label stays: any page
    may post a form, but it needs the backend's permission to post JSON.
    """
    if _lacks_json_type(sent) and hdrs.ORIGIN not in sent and is_object(body):
        sent[hdrs.CONTENT_TYPE] = "application/json"


def _lacks_json_type(sent: CIMultiDict[str]) -> bool:
    return "json" not in sent.get(hdrs.CONTENT_TYPE, "").partition(";")[0].lower()
