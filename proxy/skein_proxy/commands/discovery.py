"""Finding the backend on this machine, for a user who named none."""

import asyncio
from collections.abc import Callable
from http import HTTPStatus

from structlog.typing import FilteringBoundLogger

from skein_proxy import app
from skein_proxy.backends import USUAL_URLS
from skein_proxy.backends.caller import KEY_REFUSED, CallFailed
from skein_proxy.backends.listing import NO_MODEL_SERVER
from skein_proxy.commands import CommandFailed
from skein_proxy.settings import Settings
from skein_proxy.status.activity import Activity


async def with_backend(
    settings: Settings, log: FilteringBoundLogger, say: Callable[[str], None]
) -> Settings:
    """The settings, naming the first usual address at which a server lists models.

    Other programs use these ports too, so no key is sent, and a server that only may be a model
    server is taken last.
    """
    if "backend" in settings.model_fields_set:
        return settings
    candidates = [settings.model_copy(update={"backend": url}) for url in USUAL_URLS]
    # All at once, since Windows takes two seconds to give up on a closed port.
    asked = [asyncio.create_task(_kind(each, log)) for each in candidates]
    possible, others = [], []
    for named, answer in zip(candidates, asked, strict=True):
        try:
            kind = await answer
        except CallFailed as failure:
            if failure.status in KEY_REFUSED:
                possible.append((named, "a server that wants a key"))
            elif failure.status == HTTPStatus.SERVICE_UNAVAILABLE or failure.timed_out:
                possible.append((named, "a server that is not ready"))
        else:
            if kind == NO_MODEL_SERVER:
                others.append(named.backend)
                continue
            if kind:
                possible.insert(0, (named, kind))
                break
            possible.append((named, "a server that lists no models"))
    for answer in asked:
        answer.cancel()
    await asyncio.gather(*asked, return_exceptions=True)
    for url in others:
        say(f"what answers at {url} is no model server.")
    if not possible:
        raise CommandFailed(
            f"no model server answers at {', '.join(USUAL_URLS)}. "
            "Start one, or give its address with --backend."
        )
    (named, kind), *rest = possible
    say(f"found {kind} at {named.backend}.")
    for other, kind in rest:
        say(f"passed over {kind} at {other.backend}. To use it, give --backend.")
    return named


async def _kind(settings: Settings, log: FilteringBoundLogger) -> str | None:
    """The server's name, if it lists any model. Asking loads none."""
    services = app.make_services(settings, Activity(log))
    try:
        catalog = services.catalogs.at()
        listing = await catalog.identify(catalog.caller({}))
        if catalog.is_no_model_server:
            return NO_MODEL_SERVER
        return catalog.backend.name if listing.entries else None
    finally:
        await services.close()
