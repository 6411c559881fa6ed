"""Noticing a set-up in which requests are answered, but the agent cannot work well."""

from collections.abc import Iterator

from skein_proxy.apis.base import Api
from skein_proxy.apis.prompt import fixed_share
from skein_proxy.backends.visit import Visit
from skein_proxy.fit.request import Attempt

_CROWDED = 2 / 3  # of the ceiling

UNPROTECTED = (
    "nothing is trimmed, because the server reports no context window and may never refuse a "
    "prompt. Set max_window (--max-window) to the most tokens that the model and machine can take"
)
SHORTAGE = (
    "the server refused a prompt without giving a limit, as when it is short of memory, so prompts "
    "are kept smaller until the next pause. If this recurs, set max_window"
)


def advice(visit: Visit, api: Api, answered: Attempt, tokens: int | None) -> Iterator[str]:
    """Yield warnings about the set-up, from an attempt that the model has answered.

    `tokens` is the backend's count of that attempt, and is shared among its parts by bytes.
    """
    if hidden := visit.server.backend.hidden_tools(api, answered.prompt):
        yield hidden
        return  # hidden tools take no tokens, so a share by bytes would be wrong
    ceiling = visit.limits.ceiling
    if not (ceiling and (ceiling.verified or visit.limits.max_window) and tokens):
        return
    most = ceiling.value * _CROWDED
    if tokens > most and tokens * fixed_share(answered.prompt) > most:
        yield (
            f"the system prompt and tools take over two thirds of the {ceiling.value:,} tokens "
            "that a prompt may have, which leaves the agent little room to work in. "
            f"{visit.how_to_enlarge}, or give the agent fewer tools"
        )
