"""Relaying a reply as it comes, without looking into it."""

from collections.abc import Mapping

import aiohttp
from aiohttp import web


async def relay(
    request: web.BaseRequest, reply: aiohttp.ClientResponse, headers: Mapping[str, str]
) -> web.StreamResponse:
    response = web.StreamResponse(status=reply.status, headers=headers)
    await response.prepare(request)
    while True:
        try:
            chunk = await reply.content.readany()
        except aiohttp.ClientError:
            break_off(request)
            return response
        if not chunk:
            return response
        await response.write(chunk)  # waits for a slow client, which in turn holds the backend up


def break_off(request: web.BaseRequest) -> None:
    """Close without the body's proper end, so that the client sees the break that we saw."""
    if request.transport:
        request.transport.close()
