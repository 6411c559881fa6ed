"""How one request's window is divided between its prompt and its reply.

Ordinarily the reply gets the reserve. In a conversation where one was cut off at the window's end,
more is owed: until a whole reply has come, each request that leaves too little is squeezed, so that
old material goes though the prompt would fit. The thread remembers the squeezes, so that later
turns repeat those cuts and keep the cache. A restart forgets them.
"""

from dataclasses import replace

from skein_proxy.backends.visit import Visit
from skein_proxy.fit.judge import Bounds
from skein_proxy.fit.request import Request
from skein_proxy.fit.thread import NO_EXTRA_ROOM, ExtraRoom, Threads
from skein_proxy.trim.plan import Squeeze
from skein_proxy.trim.size import UNLIMITED, Size

_MOST_ROOM = 0.5  # of the window


class Room:
    def __init__(self, request: Request, visit: Visit, threads: Threads) -> None:
        self._request = request
        self._visit = visit
        self._threads = threads
        self._cap = request.original.prompt.output_cap
        self._most_tokens = Bounds.by_bytes(request.original.body).most

    @property
    def limit(self) -> Size:
        """What a trimmed prompt may take: it passes the guard and leaves the whole reserve."""
        limits, guard = self._visit.limits, self._request.guard
        reserve = max(limits.reserve, self._visit.set_aside(self._cap))
        return Size(
            limits.window.value - reserve if limits.window else UNLIMITED,
            guard.allows(limits.guard.value) if guard and limits.guard else UNLIMITED,
        )

    @property
    def for_prompt(self) -> int:
        """The tokens that an untouched prompt may take."""
        window = self._visit.limits.window
        return window.value - self.for_reply if window else UNLIMITED

    @property
    def for_reply(self) -> int:
        """The client's own cap may ask for less than the reserve."""
        visit = self._visit
        room = visit.limits.reserve
        if visit.limits.window and self._extra.is_owed:
            room = int(visit.limits.window.value * _MOST_ROOM)
        # Where no refusal corrects our count, the whole reserve is also the margin for it.
        margin = visit.limits.reserve if visit.cuts_silently else 0
        return max(min(room, self._cap or room), margin, visit.set_aside(self._cap), 1)

    @property
    def was_squeezed(self) -> bool:
        return bool(self._extra.squeezes)

    def owe(self, is_owed: bool) -> None:
        """Whether the conversation's requests leave more room, from this one on."""
        if is_owed or self._extra.is_owed:
            self._remember(replace(self._extra, is_owed=is_owed))

    def squeezes_for_cut(self) -> tuple[Squeeze, ...]:
        """The earlier ones, and a new one for this request if room is owed."""
        extra = self._extra
        if extra.is_owed:
            messages = len(self._request.original.prompt.items)
            # Any for as many messages or more is outdated, by a retry or a rewind.
            earlier = [each for each in extra.squeezes if each.messages < messages]
            new = Squeeze(messages, Size(self.for_prompt, self.limit.guard_bytes))
            extra = replace(extra, squeezes=(*earlier, new))
            self._remember(extra)
        return extra.squeezes

    def _remember(self, extra: ExtraRoom) -> None:
        outline = self._request.outline
        self._threads.of(self._visit, outline).extra_room = replace(extra, hashes=outline.hashes)

    @property
    def _extra(self) -> ExtraRoom:
        """A prompt that leaves the most room anyway need not find its thread."""
        request, window = self._request, self._visit.limits.window
        if window and self._most_tokens > window.value * _MOST_ROOM:
            extra = self._threads.of(self._visit, request.outline).extra_room
            if extra.hashes and request.outline.continues(extra.hashes):
                return extra
        return NO_EXTRA_ROOM
