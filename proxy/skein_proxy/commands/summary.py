"""What `run` tells of its proxy's log, which stays off the agent's screen."""

from collections.abc import Collection, Sequence

from skein_proxy.commands import shown
from skein_proxy.commands.agents.base import Json

_MOST_WARNINGS = 5


def requests(events: Sequence[Json]) -> int:
    """How many asked a model for a reply."""
    return sum(event["event"] == "request" and "model" in event for event in events)


def trims(events: Sequence[Json]) -> str:
    trimmed = [event for event in events if event["event"] == "trimmed"]
    if not trimmed:
        return "nothing was trimmed."
    largest = max(trimmed, key=lambda trim: trim["before"])
    return (
        f"trimmed {len(trimmed)} of {requests(events)} requests. The largest went from "
        f"{largest['before']:,} to {largest['after']:,} tokens."
    )


def warnings(events: Sequence[Json], already_told: Collection[str] = ()) -> list[str]:
    """Each once, in the order in which they came."""
    found: dict[str, None] = {}
    for event in events:
        if event["event"] == "request":
            if "error" in event:
                found[shown(f"a request failed: {event['error']}")] = None
        elif event["level"] in ("warning", "error"):
            found[shown(event["event"])] = None
    return [each for each in found if each not in already_told][:_MOST_WARNINGS]
