"""The turns that the replay has taken in, and what they say about each other."""

import copy
import re
from bisect import bisect_right
from collections import Counter
from operator import attrgetter, itemgetter

from skein_proxy.trim.blocks import file_of, is_edit
from skein_proxy.trim.names import files_in
from skein_proxy.trim.size import Size
from skein_proxy.trim.steps import LONG, SHORT, Call, Item, Turn, Voice

_TASK_ENDS = 2  # of an opening with many messages, this many at each end are the task
_NEWEST_TURNS = 6  # at most, where a step has many user or system messages
_LONG_TEXTS = 8  # remembered; a cut keeps the two newest that it can
_SMALL = 0.1  # of the room, for a step
_TINY = 1 / 100  # of the room
_TINY_ANYWHERE = Size(360, 1440)
_EDITING = 6  # turns for which an edited file is still in hand
_ASSENT = 200  # characters; so short a request leans on the reply before it
_OFTEN = 5  # calls of one tool
_DOCUMENTS = (".md", ".mdx", ".txt", ".rst", ".adoc", ".pdf")

TAGGED = re.compile(r"\s*<([\w-]+)>.*</\1>\s*", re.DOTALL)
_NUMBER = re.compile(r"\d+(?:[.,]\d+)*")


class History:
    """Only grows, and never changes a turn that it has taken in."""

    def __init__(self, room: Size) -> None:
        self.room = room
        # For bounds that need not be exact. A guard takes about three bytes for a token.
        self.room_in_tokens = min(room.tokens, room.guard_bytes // 3)
        self.turns: list[Turn] = []
        self.requests: list[Turn] = []
        self.short_requests: list[Turn] = []
        self.long_requests: list[Turn] = []
        self.notes: dict[str, Turn] = {}  # by their text without its numbers, oldest first
        self.long_texts: list[tuple[Turn, Item]] = []  # distinct, oldest first
        self.documents: dict[str, tuple[Turn, Call]] = {}  # the newest read of each named file
        self.summary: Turn | None = None  # a plain first reply, where agents put their summary
        self.has_calls = False
        self.last_by_user = -1  # the number of the turn with the latest user message
        self._opening = 0  # how many requests came before the first reply
        self._answered = False
        self._latest: list[Turn] = []  # the latest request, and the latest interruption since
        self._unanswered: Turn | None = None  # a reply that no user message has followed yet
        self._small_calls: dict[str, tuple[Turn, Call]] = {}  # each tool's newest
        self._times_called: Counter[str] = Counter()
        self._named: set[str] = set()  # files that the user's requests name
        self._results: dict[tuple[str, str], Item] = {}  # each distinct call's last full result

    def fork(self) -> "History":
        """A copy that can grow by itself."""
        twin = copy.copy(self)
        for name, value in vars(self).items():
            if isinstance(value, list | dict | set):
                setattr(twin, name, value.copy())
        return twin

    def add(self, turn: Turn) -> None:
        turn.number = len(self.turns)
        if turn.by_user:
            self.last_by_user = turn.number
        if turn.voice is Voice.REQUEST:
            self._place_request(turn)
        match turn.voice:
            case Voice.REQUEST:
                self._add_request(turn)
            case Voice.NOTE:
                wording = _NUMBER.sub("0", turn.text)
                self.notes.pop(wording, None)
                self.notes[wording] = turn
            case Voice.REPLY:
                self.summary = self.summary if self._answered else turn
                self._answered, self._unanswered = True, turn
            case Voice.WORK:
                self._answered = True
                for call in turn.calls:
                    self._add_call(turn, call)
        self.turns.append(turn)

    def task(self) -> list[Turn]:
        opening = self.requests[: max(self._opening, 1)]
        return opening[:_TASK_ENDS] + opening[_TASK_ENDS:][-_TASK_ENDS:]

    def request_after(self, turn: Turn) -> Turn | None:
        at = bisect_right(self.requests, turn.number, key=attrgetter("number"))
        return self.requests[at] if at < len(self.requests) else None

    def steering_calls(self) -> list[tuple[Turn, Call]]:
        """Each tool's newest small call, smallest first.

        A tool that is called all the time does the work rather than steering it, so there only a
        tiny call or a list counts.
        """
        tiny = (self.room * _TINY).at_least(_TINY_ANYWHERE)
        calls = [
            (turn, call)
            for name, (turn, call) in self._small_calls.items()
            if self._times_called[name] < _OFTEN or _size_of(call).within(tiny) or _is_plan(call)
        ]
        return sorted(calls, key=lambda pair: _size_of(pair[1]).tokens)

    def file_in_hand(self) -> list[tuple[Turn, Call]]:
        """The newest long read of the file that was last edited, if that was lately."""
        calls = (call for turn in self.turns[-_EDITING:] for call in turn.calls)
        edited = [file_of(call) for call in calls if is_edit(call)]
        reads = [
            (turn, call)
            for turn, item in self.long_texts
            for call in turn.calls
            if item in call.results and edited and edited[-1] and file_of(call) == edited[-1]
        ]
        return reads[-1:]

    def latest_requests(self) -> list[Turn]:
        return self._latest

    def plan(self) -> Turn | None:
        """The reply that the latest request answers, if that says little more than "yes, do it"."""
        if not self._latest or len(self._latest[0].text) > _ASSENT:
            return None
        lead = self._latest[0].lead
        return lead if lead and lead.voice is Voice.REPLY else None

    def unanswered_reply(self) -> Turn | None:
        return self._unanswered

    def newest_step(self) -> list[Turn]:
        """The last assistant turn and what answers it. A prefill belongs to the step before it."""
        step: list[Turn] = []
        for turn in reversed(self.turns[-_NEWEST_TURNS:]):
            step.append(turn)
            is_prefill = len(step) == 1 and not any(call.results for call in turn.calls)
            if turn.voice in (Voice.REPLY, Voice.WORK) and not is_prefill:
                break
        return step[::-1]

    def is_small(self, size: Size) -> bool:
        return size.share_of(self.room) <= _SMALL

    def _place_request(self, turn: Turn) -> None:
        """Find what a user message answers. Tagged text straight after work is the agent's own."""
        if self._unanswered:
            turn.lead, self._unanswered = self._unanswered, None
        elif self.turns and self.turns[-1].voice is Voice.WORK:
            turn.lead = self.turns[-1]
            if all(TAGGED.fullmatch(item.text) for item in turn.items):
                turn.voice = Voice.NOTE

    def _add_request(self, turn: Turn) -> None:
        self.requests.append(turn)
        self._opening += not self._answered
        # Text that interrupts the work may be a screenshot or a skill, so the request stays too.
        answers_reply = turn.lead is not None and turn.lead.voice is Voice.REPLY
        follows_request = bool(self._latest) and self._latest[0] is self.turns[-1]
        self._latest = [turn] if answers_reply or follows_request else [*self._latest[:1], turn]
        text = turn.text
        (self.long_requests if len(text) > LONG else self.short_requests).append(turn)
        # A long request names many files in passing, so there only documents count.
        self._named.update(
            name for name in files_in(text) if len(text) <= SHORT or name.endswith(_DOCUMENTS)
        )
        for item in turn.items:
            self._add_text(turn, item)

    def _add_call(self, turn: Turn, call: Call) -> None:
        given = call.given.text if call.given else ""
        self.has_calls |= bool(call.name)
        # A repeat may give its arguments in another order.
        plain = repr(sorted(call.arguments(), key=itemgetter(0))) if len(given) <= SHORT else given
        if call.name and call.results:
            longest = max(call.results, key=lambda item: len(item.text))
            self._link_repeat(turn, (call.name, plain), longest)
        self._times_called[call.name] += 1
        if call.name and call.results and self.is_small(_size_of(call)):
            self._small_calls[call.name] = turn, call
        if self._named and len(given) <= SHORT:
            for name in sorted(self._named.intersection(files_in(given))):
                self._add_document(name, turn, call)
        for item in call.results:
            self._add_text(turn, item)

    def _add_document(self, name: str, turn: Turn, call: Call) -> None:
        """A call that gives far less than the last read did is an edit, a search or a glance."""
        known = self.documents.get(name)
        if known is None or _length(call) * 2 > _length(known[1]):
            self.documents[name] = turn, call

    def _link_repeat(self, turn: Turn, call: tuple[str, str], result: Item) -> None:
        """Some agents answer a second read with a note, such as "unchanged, see above"."""
        earlier = self._results.get(call)
        is_older = earlier is not None and earlier.place[0] < turn.messages[0]
        if earlier and is_older and len(result.text) <= min(SHORT, len(earlier.text) / 2):
            result.earlier = earlier
        else:
            self._results[call] = result

    def _add_text(self, turn: Turn, item: Item) -> None:
        text = (item.earlier or item).text
        if len(text) > LONG:
            others = [pair for pair in self.long_texts if (pair[1].earlier or pair[1]).text != text]
            self.long_texts = [*others[1 - _LONG_TEXTS :], (turn, item)]


def _is_plan(call: Call) -> bool:
    """Whether the call is mostly the model's own list of things, as a to-do list is."""
    given = call.given.text if call.given else ""
    return '["' in given or "[{" in given


def _size_of(call: Call) -> Size:
    sizes = ((item.earlier or item).size for item in call.results)
    return sum(sizes, call.given.size if call.given else Size())


def _length(call: Call) -> int:
    return sum(len((item.earlier or item).text) for item in call.results)
