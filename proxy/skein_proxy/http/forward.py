"""Every request that is neither a generation nor for one of our own routes."""

import aiohttp
from aiohttp import hdrs, web

from skein_proxy.apis.prompt import fields
from skein_proxy.backends.client import Unreachable, credentials_in
from skein_proxy.http import errors, headers, incoming, model_list
from skein_proxy.http.record import Record
from skein_proxy.http.relay import relay
from skein_proxy.http.services import Services


async def forward(
    services: Services, request: web.BaseRequest, target: str, body: bytes, record: Record
) -> web.StreamResponse:
    """Relay it untouched, except that a model list gains the ceilings."""
    client, catalog = services.client, services.catalog
    is_model_list = request.method == "GET" and record.path in model_list.PATHS
    sent = headers.for_backend(request.headers)
    if body and incoming.lacks_json_type(sent) and fields(body) is not None:
        sent[hdrs.CONTENT_TYPE] = "application/json"
    try:
        reply = await client.send(request.method, target, sent, body, decompress=is_model_list)
    except Unreachable as cause:
        catalog.lost_backend()
        raise errors.unreachable(client.url, cause) from None
    async with reply:
        passed = headers.for_client(reply.headers)
        passed[headers.REQUEST_ID] = record.id
        if not is_model_list:
            return await relay(request, reply, passed)
        try:
            body = await reply.read()
        except aiohttp.ClientError:
            raise errors.broken_reply() from None
    if reply.status == 200:
        body = await model_list.with_ceilings(body, catalog, credentials_in(request.headers))
    passed.pop(hdrs.CONTENT_LENGTH, None)
    return web.Response(status=reply.status, body=body, headers=headers.without_coding(passed))
