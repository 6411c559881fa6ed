"""The running and the recent requests, by conversation, and what the page can show of each.

A request is first kept with its text, since few are ever looked at and its steps take time to work
out. When memory runs short it is reduced to those steps, which have no text, and later to its
figures. The latest request of each conversation keeps its text longest.
"""

import itertools
import secrets
from collections import deque
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from xxhash import xxh3_64_intdigest as digest

from skein_proxy.apis.prompt import system_messages
from skein_proxy.http.record import Record, Sight
from skein_proxy.status.planned import planned
from skein_proxy.status.steps import Fates, Step
from skein_proxy.status.usage import Usage

MOST_REQUESTS = 1000
TEXT_MIB = 128  # with --inspect; without it, text is kept only to put off the work on it
_QUIET_TEXT_MIB = 8
_PARSED = 4  # bytes of memory for each byte of a request, once it has been read
_MOST_STEPS = 100_000  # in all requests
_LONGEST = 2000  # steps. More would cost every turn more than the rest of its trim.
_ONE_OFFS = 100  # beyond these, one-off requests are the first to be forgotten


@dataclass(eq=False, slots=True)
class Exchanged:
    """One request and its reply. All but the first three are set once it has ended."""

    key: str  # its id in URLs, which is never a client's text and does not recur after a restart
    record: Record
    dialogue: "Dialogue"
    number: int = 0  # within its conversation
    is_cut: bool = False  # it was cut anew, rather than as the answered request before it was
    grew_by: int | None = None  # tokens that the client has added since that request
    has_new_system: bool = False  # since that request, as for the next two
    has_new_tools: bool = False
    follows_another: bool = False  # a request of another conversation ran in between
    size: int = 0  # the bytes that were sent
    hashes: tuple[int, int] | None = None  # of the system prompt and the tools that were sent
    sight: Sight | None = None
    steps: Sequence[Step] = ()
    usage: Usage | None = None


@dataclass(eq=False, slots=True)
class Dialogue:
    """The requests of one conversation, oldest first."""

    key: str
    first: Record  # it says whose the conversation is, and when it began
    opening: tuple[int, ...] = ()
    is_one_off: bool = True  # it has no tools and has not gone on, as with a request for a title
    requests: deque[Exchanged] = field(default_factory=deque)
    running: list[Exchanged] = field(default_factory=list)
    answered: Exchanged | None = None  # the latest request that the model read


class History:
    def __init__(self, keeps_text: bool = False) -> None:
        self._run = secrets.token_hex(3)
        self._numbers = itertools.count(1)
        self._requests: dict[str, Exchanged] = {}  # oldest first, as are the three below
        self._one_offs: dict[Exchanged, None] = {}
        self._with_text: dict[Exchanged, int] = {}  # each with the bytes that its text takes
        self._with_steps: dict[Exchanged, int] = {}  # each with the number of its steps
        self._keeps_text = keeps_text
        self._text_left = (TEXT_MIB if keeps_text else _QUIET_TEXT_MIB) << 20
        self._steps_left = _MOST_STEPS
        self._by_opening: dict[tuple[int, ...], Dialogue] = {}
        self._last_answered: Exchanged | None = None
        self.running: dict[int, Exchanged] = {}  # oldest first, by the identity of the record
        self.dialogues: dict[str, Dialogue] = {}  # in the order in which they began

    def find(self, key: str) -> Exchanged | None:
        return self._requests.get(key)

    def begin(self, record: Record) -> None:
        """Show a request from now on. Follow it with `add`."""
        key, opening = f"{self._run}-{next(self._numbers)}", record.opening
        # It belongs to the conversation whose first messages it repeats furthest.
        earlier = (self._by_opening.get(opening[:n]) for n in range(len(opening), -1, -1))
        dialogue = next(filter(None, earlier), None) or Dialogue(key, record)
        if dialogue.key in self.dialogues:
            del self._by_opening[dialogue.opening]
        self.dialogues[dialogue.key] = self._by_opening[opening] = dialogue
        dialogue.opening = opening
        dialogue.is_one_off &= not (record.has_tools or record.messages > dialogue.first.messages)
        dialogue.running.append(request := Exchanged(key, record, dialogue))
        self.running[id(record)] = request

    def add(self, record: Record) -> None:
        """Keep a request that has ended."""
        if id(record) not in self.running:
            self.begin(record)
        request = self.running.pop(id(record))
        dialogue, request.sight, record.sight = request.dialogue, record.sight, None
        dialogue.running.remove(request)
        request.number = dialogue.requests[-1].number + 1 if dialogue.requests else 1
        request.usage = None  # that of a running request may be of an earlier attempt
        dialogue.requests.append(request)
        self._requests[request.key] = request
        if dialogue.is_one_off:
            self._one_offs[request] = None
        if record.sent:
            self._compare(request)
        if sight := request.sight:
            parsed = _PARSED * len(sight.original.body) if sight.sent.trim else 0
            self._with_text[request] = parsed + len(sight.sent.body)
            self._text_left -= self._with_text[request]
        self._forget()

    def _compare(self, request: Exchanged) -> None:
        """Note how an answered request differs from the one before it."""
        record, dialogue, before = request.record, request.dialogue, request.dialogue.answered
        if request.sight:
            prompt, request.size = request.sight.sent.prompt, len(request.sight.sent.body)
            system = hash(tuple(map(digest, [prompt.system, *system_messages(prompt)])))
            request.hashes = system, digest(prompt.tools)
        request.is_cut = bool(record.report and record.report.touches_history)
        if before:
            request.is_cut = record.cut not in (None, before.record.cut)
            request.grew_by = max(record.whole - before.record.whole, 0)
            if request.hashes and before.hashes:
                request.has_new_system = request.hashes[0] != before.hashes[0]
                request.has_new_tools = request.hashes[1] != before.hashes[1]
            request.follows_another = self._last_answered is not before
            if before.sight and not (self._keeps_text or before.sight.sent.trim):
                self._reduce(before)  # its text served only the bar of the latest prompt
        dialogue.answered = self._last_answered = request

    def _forget(self) -> None:
        if len(self._requests) > MOST_REQUESTS:
            is_flooded = len(self._one_offs) > _ONE_OFFS
            oldest = next(iter(self._one_offs if is_flooded else self._requests.values()))
            del self._requests[oldest.key]
            self._one_offs.pop(oldest, None)
            self._text_left += self._with_text.pop(oldest, 0)
            self._steps_left += self._with_steps.pop(oldest, 0)
            oldest.sight, oldest.steps, dialogue = None, (), oldest.dialogue
            dialogue.requests.remove(oldest)
            if not (dialogue.requests or dialogue.running):
                del self.dialogues[dialogue.key], self._by_opening[dialogue.opening]
        while self._text_left < 0:
            self._reduce(self._first_to_lose_its_text(self._with_text))
        while self._steps_left < 0:
            oldest = next(iter(self._with_steps))
            self._steps_left += self._with_steps.pop(oldest)
            oldest.steps = ()

    def _first_to_lose_its_text(self, kept: Iterable[Exchanged]) -> Exchanged:
        outdated = (
            each for each in kept if each is not each.dialogue.answered or each.dialogue.is_one_off
        )
        return next(outdated, None) or next(iter(kept))

    def _reduce(self, request: Exchanged) -> None:
        sight, request.sight = request.sight, None
        self._text_left += self._with_text.pop(request)
        if not (sight and sight.sent.trim and request.record.sent):
            return
        prompt = planned(sight)
        if request is request.dialogue.answered:
            request.usage = request.usage or Usage.of(prompt)
        if len(prompt.trim.turns) <= _LONGEST:
            request.steps = Fates(prompt.trim).steps(prompt.tools.names)
            self._steps_left -= len(request.steps)
            self._with_steps[request] = len(request.steps)
