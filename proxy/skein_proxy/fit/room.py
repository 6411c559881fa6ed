"""How one request's window is divided between its prompt and its reply.

Ordinarily the reply gets the reserve. Once a reply has been cut off at the window's end, the
conversation is "owed" more room, until a whole reply has come. Meanwhile each request that leaves
too little is "squeezed": old material is cut though the prompt would fit. The thread remembers the
squeezes, so that later turns repeat those cuts and keep the prompt cache. A restart forgets them.

More room does not help a model that thinks until the window ends. So from then on, that
conversation's requests carry a thinking budget. There is none before, because it would override a
lower one on the server's command line.
"""

from dataclasses import replace

from skein_proxy.backends.visit import Visit
from skein_proxy.fit.judge import NOISE
from skein_proxy.fit.request import Request
from skein_proxy.fit.thread import ExtraRoom, Thread
from skein_proxy.trim.plan import Squeeze
from skein_proxy.trim.size import UNLIMITED, Size

_MOST_ROOM = 0.5  # of the window
_FOR_THINKING = 0.75  # of the room that is left for the reply
_MOST_BRANCHES = 8  # conversations with one start, for which extra room is remembered


class Room:
    def __init__(self, request: Request, visit: Visit) -> None:
        self._request = request
        self._visit = visit
        self._cap = request.original.prompt.output_cap
        self.extra = ExtraRoom()

    @property
    def limit(self) -> Size:
        """What a trimmed prompt may take: it passes the guard and leaves the whole reserve."""
        limits, guard = self._visit.limits, self._request.guard
        return Size(
            limits.usable - max(limits.reserve, self._for_cap) if limits.usable else UNLIMITED,
            guard.allows(limits.guard.value) if guard and limits.guard else UNLIMITED,
        )

    @property
    def for_prompt(self) -> int:
        """The tokens that an untouched prompt may take."""
        window = self._visit.limits.usable
        return window - self.for_reply if window else UNLIMITED

    @property
    def for_reply(self) -> int:
        """The tokens to leave for the reply. A small output cap can make it under the reserve."""
        reserve = self._visit.limits.reserve
        room = self.most if self.extra.is_owed else reserve
        return max(
            min(room, self._cap or room), self._visit.overflow.margin(reserve), self._for_cap, 1
        )

    @property
    def most(self) -> int:
        """The most tokens that a reply is ever given at the prompt's expense."""
        return int((self._visit.limits.usable or 0) * _MOST_ROOM)

    def cap_beside(self, tokens: int) -> int | None:
        """Return a lower output cap, or None if the client's fits beside a prompt of this size."""
        most = int(self._whole * _MOST_ROOM)
        left = max((self._whole or UNLIMITED) - tokens, most) - NOISE
        is_too_high = self._cap and self._visit.counted_cap(self._cap) > max(left, most)
        return left if is_too_high else None

    def thinking_budget(self, tokens: int) -> int:
        """Return the most that the model may think after a prompt of this size; 0 for no limit."""
        left = min((self._whole or UNLIMITED) - tokens, self._cap or UNLIMITED)
        return min(max(int(left * _FOR_THINKING), 1), self.extra.thought)

    async def recall(self, thread: Thread) -> None:
        """Restore the extra room that this conversation was given on earlier turns.

        Conversations that begin alike share a thread, so the messages are compared.
        """
        if thread.extra_rooms:
            said = (await self._request.document()).fingerprints
            ours = (each for each in thread.extra_rooms if said[: len(each.said)] == each.said)
            self.extra = max(ours, key=lambda each: len(each.said), default=self.extra)

    async def owe(self, thread: Thread, is_owed: bool, thought: int = 0) -> None:
        """Set whether the conversation's requests leave extra room, from this one on."""
        self._visit.model.has_overthought |= bool(thought)
        if is_owed or self.extra.is_owed:
            thought = thought or self.extra.thought
            await self._remember(thread, replace(self.extra, is_owed=is_owed, thought=thought))

    async def squeezes_for_cut(self, thread: Thread) -> tuple[Squeeze, ...]:
        """Return the earlier squeezes, and a new one for this request if extra room is owed."""
        if self.extra.is_owed:
            messages = len(self._request.source.prompt.items)
            # A squeeze at this many messages or more was outdated by a retry or a rewind.
            earlier = [each for each in self.extra.squeezes if each.messages < messages]
            new = Squeeze(messages, Size(self.for_prompt, self.limit.guard_bytes))
            await self._remember(thread, replace(self.extra, squeezes=(*earlier, new)))
        return self.extra.squeezes

    async def _remember(self, thread: Thread, extra: ExtraRoom) -> None:
        others = [each for each in thread.extra_rooms if each is not self.extra]
        self.extra = replace(extra, said=(await self._request.document()).fingerprints)
        if not self._visit.is_trial:
            thread.extra_rooms = (self.extra, *others)[:_MOST_BRANCHES]

    @property
    def _whole(self) -> int:
        """The server's own window, of which a reply may take what we leave unused; 0 if unknown."""
        return self._visit.limits.values[0] or self._visit.limits.usable or 0

    @property
    def _for_cap(self) -> int:
        unused = self._whole - (self._visit.limits.usable or 0)
        return min(self._visit.counted_cap(self._cap), int(self._whole * _MOST_ROOM)) - unused
