"""The recent requests, by conversation, and what the page can still show of each.

A request is first kept with its text, since few are ever looked at and its steps take time to work
out. When memory runs short it is reduced to those steps, which have no text, and later to its
figures. The latest request of each conversation keeps its text longest.
"""

import itertools
import secrets
from collections import deque
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from skein_proxy.http.record import Record, Sight
from skein_proxy.status.steps import Fates, Step

MOST_REQUESTS = 1000
TEXT_MIB = 128  # with --inspect; without it, text is kept only to put off the work on its steps
_QUIET_TEXT_MIB = 8
_PARSED = 4  # bytes of memory for each byte of a request, once it has been read
_MOST_STEPS = 100_000  # in all requests
_LONGEST = 2000  # steps. More would cost every turn more than the rest of its trim.
_CONVERSATIONS_SEARCHED = 64


@dataclass(eq=False, slots=True)
class Exchanged:
    """One request and its reply."""

    key: str  # its id in URLs, which is never a client's text and does not recur after a restart
    number: int  # within its conversation
    record: Record
    dialogue: "Dialogue"
    is_cut: bool  # it was cut anew, rather than as the request before it was
    grew_by: int | None  # tokens that the client has added since that request
    sight: Sight | None = None
    steps: Sequence[Step] = ()


@dataclass(eq=False, slots=True)
class Dialogue:
    """The requests of one conversation, oldest first."""

    key: str
    opening: tuple[int, ...]
    requests: deque[Exchanged] = field(default_factory=deque)


class History:
    def __init__(self, keeps_text: bool = False) -> None:
        self._run = secrets.token_hex(3)
        self._numbers = itertools.count(1)
        self._requests: dict[str, Exchanged] = {}  # oldest first, as are the two below
        self._with_text: dict[Exchanged, int] = {}  # each with the bytes that its text takes
        self._with_steps: dict[Exchanged, int] = {}  # each with the number of its steps
        self._text_left = (TEXT_MIB if keeps_text else _QUIET_TEXT_MIB) << 20
        self._steps_left = _MOST_STEPS
        self.dialogues: dict[str, Dialogue] = {}  # the one with the newest request is last

    def find(self, key: str) -> Exchanged | None:
        return self._requests.get(key)

    def add(self, record: Record) -> None:
        key = f"{self._run}-{next(self._numbers)}"
        dialogue = self._dialogue_of(record) or Dialogue(key, ())
        dialogue.opening = record.opening
        self.dialogues[dialogue.key] = self.dialogues.pop(dialogue.key, dialogue)
        before = next(
            (each.record for each in reversed(dialogue.requests) if each.record.whole), None
        )
        is_cut = record.cut is not None and not (before and before.cut == record.cut)
        is_cut &= bool(before or (record.report and record.report.touches_history))
        grew_by = max(record.whole - before.whole, 0) if before and record.whole else None
        number = dialogue.requests[-1].number + 1 if dialogue.requests else 1
        request = self._requests[key] = Exchanged(
            key, number, record, dialogue, is_cut, grew_by, record.sight
        )
        dialogue.requests.append(request)
        if sight := record.sight:
            record.sight = None
            self._with_text[request] = _PARSED * len(sight.original.body) + len(sight.sent.body)
            self._text_left -= self._with_text[request]
        self._forget()

    def _dialogue_of(self, record: Record) -> Dialogue | None:
        """Return the conversation whose first messages this request repeats furthest, if any."""
        newest = itertools.islice(reversed(self.dialogues.values()), _CONVERSATIONS_SEARCHED)
        found = None
        for each in newest:
            if record.opening[: len(each.opening)] == each.opening:
                if each.opening == record.opening:
                    return each
                found = found if found and len(found.opening) >= len(each.opening) else each
        return found

    def _forget(self) -> None:
        if len(self._requests) > MOST_REQUESTS:
            oldest = self._requests.pop(next(iter(self._requests)))
            self._text_left += self._with_text.pop(oldest, 0)
            self._steps_left += self._with_steps.pop(oldest, 0)
            oldest.sight = None
            oldest.dialogue.requests.popleft()
            if not oldest.dialogue.requests:
                del self.dialogues[oldest.dialogue.key]
        while self._text_left < 0:
            self._reduce(self._first_to_lose_its_text(self._with_text))
        while self._steps_left < 0:
            oldest = next(iter(self._with_steps))
            self._steps_left += self._with_steps.pop(oldest)
            oldest.steps = ()

    def _first_to_lose_its_text(self, kept: Iterable[Exchanged]) -> Exchanged:
        outdated = (each for each in kept if each is not each.dialogue.requests[-1])
        return next(outdated, None) or next(iter(kept))

    def _reduce(self, request: Exchanged) -> None:
        sight, request.sight = request.sight, None
        self._text_left += self._with_text.pop(request)
        if sight and sight.sent.trim and len(sight.sent.trim.turns) <= _LONGEST:
            request.steps = Fates(sight.sent.trim).steps(sight.sent.declared_tools)
            self._steps_left -= len(request.steps)
            self._with_steps[request] = len(request.steps)
