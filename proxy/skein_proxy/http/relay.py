"""Relaying a reply as it comes, without looking into it."""

from collections.abc import Mapping

from aiohttp import ClientPayloadError, ClientResponse, web


async def relay(
    request: web.BaseRequest, reply: ClientResponse, headers: Mapping[str, str]
) -> web.StreamResponse:
    response = web.StreamResponse(status=reply.status, headers=headers)
    await response.prepare(request)
    try:
        async for chunk in reply.content.iter_any():
            await response.write(chunk)  # waits for a slow client, which holds the backend up
    except ClientPayloadError:
        break_off(request)
    return response


def break_off(request: web.BaseRequest) -> None:
    """Close without the body's proper end, so that the client sees the break that we saw."""
    if request.transport:
        request.transport.close()
