"""Small indexes over the history: the task, the long texts, each file's changes, and so on."""

import copy
import re
from bisect import bisect_right
from collections.abc import Container, Sequence
from operator import attrgetter

from skein_proxy.calls.authors import mode_in, read_note
from skein_proxy.calls.paths import base_name, resolved
from skein_proxy.calls.record import Author, Change, Milestone, Mode, Note
from skein_proxy.calls.record import Kind as CallKind
from skein_proxy.trim.conversation import Kind
from skein_proxy.trim.history.files import Files
from skein_proxy.trim.history.orders import Orders
from skein_proxy.trim.history.steps import Call, Item, Turn, Voice
from skein_proxy.trim.policy import POLICY
from skein_proxy.trim.size import UNLIMITED, Size
from skein_proxy.trim.text import GLANCE, is_prose

_NUMBER = re.compile(r"\d+(?:[.,]\d+)*")
_SECOND_ITEM = re.compile(r"\n[ #*]{0,8}(?:\w{1,12} )?2[.):]")
_LISTS = 8  # that are remembered
_EVERY_ROW = range(UNLIMITED)
_LAST_MESSAGES = 8  # of the newest step's user and system messages, which can be any number
_LONG_TEXTS = 8  # that are remembered beside the newest
_LAST_REQUESTS = 8  # in which a file's name is looked for, beside the task
_MOST_FILES = 8  # of one read
_SHORTEST_SUMMARY = 320  # characters


class Facts:
    """The indexes of one history. They only grow, and a turn never changes once it is in them."""

    def __init__(self, room: Size, folder: str) -> None:
        self.room = room
        # For bounds that need not be exact. A guard takes about three bytes for a token.
        self.room_in_tokens = min(room.tokens, room.guard_bytes // 3)
        self.turns: list[Turn] = []
        self.newest: Sequence[Turn] = ()  # the newest step's
        self.parallel: Sequence[Turn] = ()  # its other calls, if it was parted by call
        self.requests: list[Turn] = []
        self.short_requests: list[Turn] = []  # with a short text, or a user's image
        self.latest: list[Turn] = []  # the latest request, and the latest interruption since
        self.unanswered: Turn | None = None  # a reply that no user message has followed yet
        self.summary: Turn | None = None  # a plain first reply, where agents put their summary
        self.notes: dict[str, Turn] = {}  # by their text without its numbers, oldest first
        self.relayed: dict[str, Call] = {}  # the user's words in results, likewise
        self.named: dict[str, Call] = {}  # the newest read of each file of code that the user named
        self.lists: list[Item] = []  # the last few texts with a numbered list, oldest first
        self.orders = Orders()
        self.jobs: dict[str, Call] = {}  # the call that started each running job, by its id
        self.milestones: dict[Milestone, Call] = {}  # the latest of each
        self.next_success: dict[Call, Call] = {}  # for each failed command
        self.files = Files(folder)
        self.has_calls = False
        self.calls = 0
        self.last_by_user = -1  # the number of the turn with the latest user message
        self.whole = Size()  # of the prompt with no cut
        self._hidden = Size()  # how much of that the template will hide once the user speaks
        self._long_texts: list[Item] = []  # the last few distinct ones, newest first
        self._opening = 0  # how many requests came before the first reply
        self._last_call: Call | None = None
        self._failures: list[Call] = []  # the commands since the last that did not fail
        self._captions: set[tuple[str, ...]] = set()  # the first words beside each tool's image
        self._runs: dict[int, Call] = {}  # each distinct call's last full result
        self._reads: dict[tuple[str, str], Call] = {}  # by the tool and the file

    def fork(self) -> "Facts":
        """A copy that can grow by itself."""
        twin = copy.copy(self)
        for name, value in vars(self).items():
            if isinstance(value, list | dict | set | Files | Orders):
                setattr(twin, name, value.copy())
        return twin

    def add(self, step: Sequence[Turn]) -> None:
        for turn in step:
            turn.number, turn.calls_before = len(self.turns), self.calls
            goes_on = self.turns and self.turns[-1].voice in (Voice.WORK, Voice.NOTE)
            turn.stretch = self.turns[-1].stretch if goes_on else turn.number
            self.last_by_user = turn.number if turn.by_user else self.last_by_user
            if turn.voice is Voice.REQUEST:
                self._find_lead(turn)  # which may find that it is the agent's note instead
            if turn.voice is Voice.REQUEST:
                self._add_request(turn)
            elif turn.voice is Voice.NOTE:
                self.notes.pop(wording := _NUMBER.sub("0", turn.text), None)
                self.notes[wording] = turn
            elif turn.voice is Voice.REPLY:
                is_first = turn.number == self._opening and len(turn.text) > _SHORTEST_SUMMARY
                self.summary, self.unanswered = turn if is_first else self.summary, turn
            for item in turn.items:
                item.turn = turn.number
            self.orders.add_turn(turn)
            self._add_notes(turn)
            for call in turn.calls:
                self._add_call(turn, call)
            self._add_size(turn)
            self._add_items(turn)
            self.turns.append(turn)
        # Of a step that was parted by call, only the last call must stay.
        work = [turn for turn in step if turn.voice is Voice.WORK]
        self.parallel = work[:-1]
        step = step[step.index(work[-1]) :] if self.parallel else step
        self.newest = [*step[:1], *step[1:][-_LAST_MESSAGES:]]

    def task(self) -> list[Turn]:
        """Return the requests before the first reply: at most the first two and the last two."""
        count = max(self._opening, 1)
        return self.requests[: min(count, 2)] + self.requests[max(count - 2, 2) : count]

    def frame(self) -> list[Turn]:
        """The task, the latest request and the newest step."""
        return list(dict.fromkeys([*self.task(), *self.latest, *self.newest]))

    def newest_long_texts(self) -> list[Item]:
        """Return the long texts that are still current, newest first.

        A result that is too large for the room counts only while it is in the newest step.
        """
        task = self.task()
        room = self.room - sum((item.size for turn in task for item in turn.items), Size())

        def holds(item: Item) -> bool:
            call = self.call_of(item)
            if self.gives_way(item):
                return False
            if call is None or self.turns[item.turn] in self.newest:
                return self.turns[item.turn] not in task
            can_be_whole = (item.earlier or item).size.within(room * (1 + POLICY.slack))
            return can_be_whole and not (self.files.is_superseded(call) or self.is_outdated(call))

        return list(filter(holds, self._long_texts))

    def gives_way(self, item: Item) -> bool:
        """Return True for the rules of a mode that was left, or a chat's old paste of prose."""
        if item in self.orders.ended:
            return True
        later = len(self.requests) - bisect_right(
            self.requests, item.turn, key=attrgetter("number")
        )
        is_old = item.kind is Kind.TEXT and later >= POLICY.paste_requests
        is_paste = is_old and item.author is Author.USER and len(item.text) > POLICY.long
        return is_paste and not self.has_calls and is_prose(item.text)

    def call_of(self, result: Item) -> Call | None:
        return self.turns[result.turn].call_of(result)

    def request_after(self, turn: Turn) -> Turn | None:
        at = bisect_right(self.requests, turn.number, key=attrgetter("number"))
        return self.requests[at] if at < len(self.requests) else None

    def words_after(self, turn: Turn) -> Turn | None:
        """Return the next request that is the user's own, and not a skill or a report."""
        at = bisect_right(self.requests, turn.number, key=attrgetter("number"))
        later = map(self.requests.__getitem__, range(at, len(self.requests)))
        return next((each for each in later if each.own_words() or not each.text), None)

    def last_run(self, call: Call) -> Call:
        """The newest time that this same call was made and gave a result of its own."""
        return self._runs.get(call.record.signature, call)

    def is_outdated(self, call: Call) -> bool:
        """Whether the same call has given another result since, in a later turn."""
        return self.last_run(call).turn > call.turn

    def untrue(self, call: Call, source: Item | Change) -> Container[int]:
        """Return the rows of a result, or of what an edit wrote, that must not be quoted now."""
        is_rerun = isinstance(source, Item) and self.is_outdated(call)
        is_useless = is_rerun or self.files.is_too_old(call)
        return _EVERY_ROW if is_useless else self.files.replaced(call, source)

    def is_small(self, size: Size) -> bool:
        return size.share_of(self.room) <= POLICY.small

    def _find_lead(self, turn: Turn) -> None:
        """Link a user turn to the turn that it answers.

        Straight after work, text that is not the user's is a note. So is an image whose words
        begin as an earlier one's did, since those are a caption.
        """
        if self.unanswered:
            turn.lead, self.unanswered = self.unanswered, None
        elif self.turns and self.turns[-1].voice is Voice.WORK:
            turn.lead = self.turns[-1]
            is_captioned = False
            if any(item.kind is Kind.MEDIA for item in turn.items):
                caption = tuple(_NUMBER.sub("0", turn.text[:GLANCE]).split()[:2])
                is_captioned = caption in self._captions
                self._captions.add(caption)
            is_skill = any(item.author is Author.SKILL for item in turn.items)
            if is_captioned or not (turn.own_words() or is_skill):
                turn.voice = Voice.NOTE

    def _add_request(self, turn: Turn) -> None:
        self._opening += turn.number == self._opening
        self.requests.append(turn)
        # Text that interrupts the work may be a skill, so the request before it stays too.
        answers_reply = turn.lead is not None and turn.lead.voice is Voice.REPLY
        follows_request = bool(self.latest) and self.latest[0] is self.turns[-1]
        is_new = (answers_reply or follows_request) and (turn.own_words() or not turn.text)
        self.latest = [turn] if is_new else [*self.latest[:1], turn]
        if turn.is_short_request:
            self.short_requests.append(turn)

    def _add_notes(self, turn: Turn) -> None:
        for item in turn.items:
            if item.kind is Kind.TEXT and item.author is not Author.USER:
                note = read_note(item.text, item.author)
                self.files.add_note(note, turn.number, self.calls)
                self._add_mode(note, turn, item)
                for job in note.ended_jobs:
                    self.jobs.pop(job, None)

    def _add_mode(self, note: Note, turn: Turn, item: Item) -> None:
        """A note that is a message of its own is kept among the notes, and not as an order."""
        self.orders.add_note(note.mode, item, note.has_rules and turn.voice is Voice.REQUEST)
        if note.mode is Mode.ENDS:
            self._drop_ended()

    def _drop_ended(self) -> None:
        ended = self.orders.ended
        self.notes = {key: turn for key, turn in self.notes.items() if not ended >= set(turn.items)}
        self.relayed = {
            key: call for key, call in self.relayed.items() if mode_in(key) is not Mode.BEGINS
        }

    def _add_call(self, turn: Turn, call: Call) -> None:
        call.turn, call.number, call.folder = turn.number, self.calls, self.files.folder
        self.calls += 1
        self.has_calls |= bool(call.name)
        record = call.record
        if call.results:
            self._add_run(call)
        self.files.add(call)
        self.orders.add_call(call)
        if record.mode is Mode.ENDS:
            self._drop_ended()
        self._link_repeat(turn, call)
        if call.relayed:
            self._add_relayed(call)
        if record.job and record.job.has_ended:
            self.jobs.pop(record.job.handle, None)
        elif record.job:
            self.jobs.setdefault(record.job.handle, call)
        if record.kind is CallKind.COMMAND:
            self._add_command(call)
        elif record.kind is CallKind.READ:
            self._add_read(call)

    def _link_repeat(self, turn: Turn, call: Call) -> None:
        """Edits of one file that follow each other, with no words between them, share a line."""
        last, self._last_call, record = self._last_call, call, call.record
        is_next = last and (
            last.turn == turn.number or (last.turn == turn.number - 1 and not turn.text)
        )
        if last and is_next and record.files.changed and last.record.files.changed:
            is_same = (last.record.label, last.record.headline) == (record.label, record.headline)
            call.repeats = (last.repeats or last) if is_same else None

    def _add_command(self, call: Call) -> None:
        record = call.record
        if record.milestone:
            self.milestones[record.milestone] = call
        if record.has_failed:
            self._failures.append(call)
        elif not (record.job and not record.job.has_ended):
            self.next_success |= dict.fromkeys(self._failures, call)
            self._failures = []

    def _add_read(self, call: Call) -> None:
        """Record a read of a file that a short request named. Documents are orders instead."""
        requests = [*self.task(), *self.requests[-_LAST_REQUESTS:]]
        words = [
            item.text.lower()
            for turn in requests
            for item in turn.items
            if len(item.text) <= POLICY.short
        ]
        for name in map(base_name, call.record.files.read[:_MOST_FILES]):
            is_named = "." in name and any(name.lower() in text for text in words)
            # A call that gives far less than the last read did is a glance.
            is_full = (
                is_named and _size_of(call).tokens * 2 > _size_of(self.named.get(name, call)).tokens
            )
            if is_full and not any(order.call is call for order in self.orders.all):
                self.named[name] = call

    def _add_run(self, call: Call) -> None:
        """Record a call's result, or link it to the earlier one if it only says "unchanged"."""
        record, earlier = call.record, self.last_run(call)
        if record.kind is CallKind.READ and record.files.read:
            # It may have been read with other arguments.
            key = call.name, resolved(record.files.read[0], self.files.folder)
            if not record.points_back:
                self._reads[key] = call
            elif earlier is call:
                earlier = self._reads.get(key, call)
        if record.points_back and len(earlier.record.body) > 2 * len(record.body):
            call.results[0].earlier = earlier.main_result
        else:
            self._runs[record.signature] = call

    def _add_relayed(self, call: Call) -> None:
        """Words that repeat count once. Of notes that differ only in numbers, the newest does."""
        key = call.relayed if call.is_from_user else _NUMBER.sub("0", call.relayed)
        if key not in self.relayed or self.relayed[key].relayed != call.relayed:
            self.relayed.pop(key, None)
            self.relayed[key] = call
            self.files.add_note(
                read_note(call.record.appended, Author.AGENT), call.turn, call.number
            )

    def _add_size(self, turn: Turn) -> None:
        # Two turns that are parts of one message both have its bytes.
        is_shared = (
            turn.voice is Voice.REQUEST
            and self.turns
            and turn.messages[0] in self.turns[-1].messages
        )
        self.whole += Size(turn.frames.tokens) if is_shared else turn.frames
        for item in turn.items:
            self.whole += item.size
            self._hidden += item.size - item.old_size
        if turn.by_user:
            self.whole, self._hidden = self.whole - self._hidden, Size()

    def _add_items(self, turn: Turn) -> None:
        """Index a turn's lists and long texts. A reply is long if it takes most of the room."""
        for item in turn.items:
            text = (item.earlier or item).text
            if (
                item.kind is Kind.TEXT
                and turn.voice is not Voice.NOTE
                and _SECOND_ITEM.search(text)
            ):
                self.lists = [*self.lists[1 - _LISTS :], item]
            is_theirs = item.kind is Kind.RESULT or turn.voice is Voice.REQUEST
            is_vast = turn.is_the_models(item) and item.size.share_of(self.room) > POLICY.vast
            if len(text) > POLICY.long and (is_theirs or (is_vast and not turn.calls)):
                others = [each for each in self._long_texts if (each.earlier or each).text != text]
                self._long_texts = [item, *others[:_LONG_TEXTS]]


def _size_of(call: Call) -> Size:
    sizes = ((item.earlier or item).size for item in call.results)
    return sum(sizes, call.given.size if call.given else Size())
