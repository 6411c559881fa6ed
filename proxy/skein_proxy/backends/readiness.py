"""Learning the window before a prompt goes to a server that would cut it without a word.

Elsewhere an unknown window costs one refusal. Here it would cost the user's task, so the request
waits for the look-up, and for its model to load.
"""

import asyncio
import time

from skein_proxy.backends.caller import CallFailed
from skein_proxy.backends.protocol import Overflow
from skein_proxy.backends.visit import Visit

_SMALL_BODY = 512  # bytes, which fit any window that a server is run with


async def wait_for_window(visit: Visit, body: bytes) -> None:
    """Raises `CallFailed` if the server is known to cut, and its window could not be read."""
    if len(body) <= _SMALL_BODY:
        return
    model = visit.model
    if not visit.catalog.is_identified:
        was_down = model.failure and not (model.failure.status or model.timed_out)
        if was_down or (model.look_up and not model.timed_out):
            await visit.refresh()
    if visit.backend.overflow is not Overflow.CUTS:
        return
    if model.look_up or model.failure or model.target is None:
        await visit.refresh()
    failure = model.failure
    if visit.backend.loads_on_demand and not failure:
        failure = await _load(visit)
    if failure and not visit.limits.window and not _server_will_say(failure):
        raise CallFailed(str(failure), failure.status, failure.timed_out, failure.said)


async def _load(visit: Visit) -> CallFailed | None:
    """Unless the model has been seen running since it was last woken. Returns what went wrong."""
    model, target = visit.model, visit.model.target
    assert target
    if target.running and not model.schedule.due(time.monotonic(), woken=True):
        return None
    for linger in (False, True):
        ask = visit.catalog.caller(visit.credentials)
        try:
            await visit.backend.load(target, model.name, ask, linger)
        except CallFailed as failure:
            return failure
        if model.look_up:  # it began before the model had loaded
            await asyncio.wait([model.look_up])
        await visit.refresh(woken=True)
        if model.failure or (model.target and model.target.running):
            return model.failure
    return CallFailed("the model is not listed as loaded") if target.id else None


def _server_will_say(failure: CallFailed) -> bool:
    """A wrong key or model name fails the request itself too, in the server's own words."""
    return failure.status in (400, 401, 403, 404)
