"""How a reply ended: its counts, and whether it was cut off."""

from msgspec import Struct

from skein_proxy.apis import usage
from skein_proxy.apis.base import Api, Json
from skein_proxy.backends.visit import Visit

ALMOST_EMPTY = 128  # a reply that stops at `length` with fewer tokens suggests a smaller window


class Ending(Struct, frozen=True, gc=False):
    used: usage.Usage
    at_cap: bool  # it stopped at the client's own cap
    at_windows_end: bool  # it stopped at the window's end, short of the cap
    needed_more_room: bool  # it reached the window's end, whether it stopped or went on
    doubts_window: bool  # it shows a window other than the one that we know
    lost_thought: int  # its tokens, if it was still reasoning when it stopped at the window's end


class Endings:
    """Reads the replies to one request, whose own output cap is `cap`."""

    def __init__(self, api: Api, visit: Visit, cap: int | None, client: str) -> None:
        self._api = api
        self._visit = visit
        self.cap = cap
        self._client = client
        self._has_thought = self._has_answered = False

    def begin(self) -> None:
        """Forget the output of the reply before."""
        self._has_thought = self._has_answered = False

    def saw(self, output: bytes) -> None:
        """Look at a whole reply or some of its events, until the model has got past reasoning."""
        if not self._has_answered:
            self._has_answered = bool(self._api.answer.search(output))
            self._has_thought = self._has_thought or bool(self._api.thought.search(output))

    def read(self, objects: list[Json]) -> Ending:
        """Return how a reply ended, from the whole reply or a stream's first and last events.

        Not every API says that a reply was cut off, so the counts decide.
        """
        used, window = usage.read(self._api, objects), self._visit.limits.values[0]
        used = self._visit.server.backend.read_usage(used, objects[-1] if objects else {})
        read, written = used.prompt or 0, used.reply or 0
        at_cap = bool(self.cap and written >= self.cap)
        reached_end = bool(window and read < window <= read + written and not at_cap)
        is_odd = reached_end or (0 < written < ALMOST_EMPTY and not at_cap)
        at_length = is_odd and any(map(self._api.stopped_at_length, objects))
        # Some servers go on past the window's end, by forgetting the prompt's start.
        at_end = reached_end and (read + written == window or at_length)
        stopped_early = at_length and written < ALMOST_EMPTY
        doubts = stopped_early or bool(window and read >= window)
        is_thinking = at_end and self._has_thought and not self._has_answered
        return Ending(used, at_cap, at_end, reached_end, doubts, written if is_thinking else 0)

    def marked(self, reply: Json) -> Json | None:
        """A reply, or its last event, marked as cut off if the backend has called it complete."""
        ending = self.read([reply]) if self._api.may_hide_cut else None
        is_cut_off = ending and (ending.at_cap or ending.at_windows_end)
        return self._api.as_cut_off(reply, self._client) if is_cut_off else None
