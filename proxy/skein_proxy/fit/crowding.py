"""Noticing a fixed prompt that fits, but leaves the agent too little room to work in."""

from skein_proxy.apis.prompt import fixed_share
from skein_proxy.backends.visit import Visit
from skein_proxy.fit.request import Attempt
from skein_proxy.trim.tools import CROWDED


def crowding(visit: Visit, answered: Attempt, tokens: int | None) -> str | None:
    """Advice for the user, if it is so. `tokens` is the backend's count of the attempt.

    A prompt that fits is not counted piece by piece, so its tokens are shared out by bytes.
    """
    ceiling = visit.limits.ceiling
    if not (ceiling and ceiling.verified and tokens):
        return None
    most = ceiling.value * CROWDED
    was_slimmed = answered.report and answered.report.slimmed
    if not (was_slimmed or (tokens > most and tokens * fixed_share(answered.prompt) > most)):
        return None
    return (
        f"the system prompt and tools take over two thirds of the {ceiling.value:,} tokens that a "
        "prompt may have, which leaves the agent little room to work in. "
        f"{visit.backend.how_to_enlarge}, or give the agent fewer tools"
    )
