"""Every request that is neither a generation nor for one of our own routes."""

import msgspec
from aiohttp import ClientError, hdrs, web

from skein_proxy.apis.framing import parse_object
from skein_proxy.backends.catalog import HOLD_REQUEST_SECONDS, Catalog
from skein_proxy.backends.client import Credentials, credentials_in
from skein_proxy.backends.listing import Listing
from skein_proxy.http import errors, headers, incoming
from skein_proxy.http.cors import expose_ours
from skein_proxy.http.record import Record
from skein_proxy.http.relay import relay
from skein_proxy.http.services import Services


async def forward(
    services: Services, request: web.BaseRequest, target: str, body: bytes, record: Record
) -> web.StreamResponse:
    """Relay a request and its reply untouched, except that a model list gains the ceilings."""
    prefix = incoming.model_list_prefix(request.method, record.path)
    is_model_list = prefix is not None
    record.is_untrimmable = incoming.may_generate(request.method, record.path)
    sent = headers.for_backend(request.headers)
    incoming.label_json(sent, body)
    async with await services.send(request.method, target, sent, body, is_model_list) as reply:
        passed = headers.for_client(reply.headers)
        passed[headers.REQUEST_ID] = record.id
        expose_ours(passed)
        if prefix is None:
            return await relay(request, reply, passed)
        try:
            body = await reply.read()
        except ClientError:
            raise errors.broken_reply() from None
    if reply.status == 200:
        catalog = services.catalogs.at(prefix)
        body = await _with_ceilings(body, catalog, credentials_in(request.headers))
    passed.pop(hdrs.CONTENT_LENGTH, None)
    return web.Response(status=reply.status, body=body, headers=headers.without_coding(passed))


async def _with_ceilings(body: bytes, catalog: Catalog, credentials: Credentials) -> bytes:
    """The model list, with each model's ceiling as its `context_length`."""
    document = parse_object(body)
    if not isinstance(document.get("data"), list):
        return body
    listing = Listing(document)
    models = await catalog.survey(listing, catalog.caller(credentials), HOLD_REQUEST_SECONDS)
    for entry in (entry for entry in document["data"] if isinstance(entry, dict)):
        # The backend's own is a configured size or a training length, which agents would believe.
        entry.pop("context_length", None)
        model = models.get(str(entry.get("id")))
        if model and (ceiling := model.limits.ceiling):
            entry |= {"context_length": ceiling.value, "context_verified": ceiling.verified}
    return msgspec.json.encode(document)
