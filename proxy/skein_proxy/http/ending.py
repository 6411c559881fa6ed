"""How a reply ended: its counts, and whether it was cut off."""

import msgspec
from msgspec import Struct

from skein_proxy.apis import usage
from skein_proxy.apis.base import Api, Json
from skein_proxy.backends.visit import Visit
from skein_proxy.http import events

ALMOST_EMPTY = 128  # tokens in a reply that an unknown window cut short


class Ending(Struct, frozen=True, gc=False):
    used: usage.Usage
    at_cap: bool  # it stopped at the client's own cap
    at_windows_end: bool  # it stopped there, short of the cap
    needed_more_room: bool  # it stopped there, or the server forgot part of the prompt to go on
    doubts_window: bool  # it shows a window other than the one that we know


class Endings:
    """Reads the replies to one request, whose own output cap is `cap`."""

    def __init__(self, api: Api, visit: Visit, cap: int | None, client: str) -> None:
        self._api = api
        self._visit = visit
        self._cap = cap
        self._client = client

    def read(self, objects: list[Json]) -> Ending:
        """From a whole reply, or the first and last events of a stream.

        Not every API says that a reply was cut off, so the counts decide.
        """
        used, window = usage.read(self._api, objects), self._visit.limits.values[0]
        if used.prompt is None and objects:
            used = self._visit.backend.read_usage(objects[-1])
        read, written = used.prompt or 0, used.reply or 0
        at_cap = bool(self._cap and written >= self._cap)
        reached_end = bool(window and read < window <= read + written and not at_cap)
        at_end = reached_end and not (self._visit.cuts_silently and read + written > (window or 0))
        stopped_early = 0 < written < ALMOST_EMPTY and not at_cap
        stopped_early = stopped_early and any(map(self._api.stopped_at_length, objects))
        doubts = stopped_early or bool(window and read >= window)
        return Ending(used, at_cap, at_end, reached_end, doubts)

    def mark_body(self, body: bytes) -> bytes:
        """A reply that was cut off says so, even where the backend called it complete."""
        marked = self._marked(usage.parse_object(body)) if self._api.may_hide_cut else None
        return msgspec.json.encode(marked) if marked else body

    def mark_events(self, whole: bytes) -> bytes:
        if not (self._api.may_hide_cut and self._api.last_event.search(whole)):
            return whole
        return events.rewritten(whole, self._marked)

    def _marked(self, reply: Json) -> Json | None:
        ending = self.read([reply])
        is_cut_off = ending.at_cap or ending.at_windows_end
        return self._api.as_cut_off(reply, self._client) if is_cut_off else None
