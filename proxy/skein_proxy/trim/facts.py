"""Small indexes over the history: the task, the long texts, each file's changes, and so on."""

import copy
import re
from bisect import bisect_right
from collections.abc import Container, Sequence
from operator import attrgetter

from skein_proxy.trim.actions import Act
from skein_proxy.trim.changes import replaced_lines
from skein_proxy.trim.conversation import Kind
from skein_proxy.trim.files import Files
from skein_proxy.trim.names import base_name, files_in, same_file
from skein_proxy.trim.outcomes import handle_in, has_exit_code, points_back
from skein_proxy.trim.policy import POLICY
from skein_proxy.trim.size import Size
from skein_proxy.trim.steps import TAGGED, Call, Item, Turn, Voice

_DOCUMENTS = (".md", ".mdx", ".txt", ".rst", ".adoc", ".pdf")
_NUMBER = re.compile(r"\d+(?:[.,]\d+)*")
_LOADS = re.compile(r"skill|tool.?search", re.IGNORECASE)  # each of its calls brings another thing
# What agents write above an image that a tool returned.
_CAPTION = re.compile(
    r"(?:images?|media|screenshots?)\S*(?: \w+){1,4} (?:tool|read)", re.IGNORECASE
)
# The label of a tool or a command that ends a job.
_STOPS = re.compile(r"^(?!skill)\w*(?:kill|stop)|^\S* ?p?kill ", re.IGNORECASE)
_USERS_TAG = re.compile(r"\s*<\w*(?:user|query|task|feedback)")


class Facts:
    """The indexes of one history. They only grow, and a turn never changes once it is in them."""

    def __init__(self, room: Size) -> None:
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
        self.documents: dict[str, Call] = {}  # the newest read of each file that the user named
        self.steering: dict[str, Call] = {}  # the newest small call of each unusual tool
        self.jobs: dict[str, Call] = {}  # the call that started each running job, by its id
        self.files = Files()
        self.has_calls = False
        self.calls = 0
        self.last_by_user = -1  # the number of the turn with the latest user message
        self.whole = Size()  # of the prompt with no cut
        self._hidden = Size()  # how much of that the template will hide once the user speaks
        self._long_texts: list[Item] = []  # the last few distinct ones, newest first
        self._opening = 0  # how many requests came before the first reply
        self._named: set[str] = set()  # files that the user's requests name
        self._runs: dict[int, Call] = {}  # each distinct call's last full result
        self._reads: dict[tuple[str, str], Call] = {}  # by the tool and the file's base name

    def fork(self) -> "Facts":
        """A copy that can grow by itself."""
        twin = copy.copy(self)
        for name, value in vars(self).items():
            if isinstance(value, list | dict | set | Files):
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
                is_first = turn.number == self._opening and len(turn.text) > POLICY.passage
                self.summary, self.unanswered = turn if is_first else self.summary, turn
            for call in turn.calls:
                self._add_call(turn, call)
            self._add_size(turn)
            self._add_items(turn)
            self.turns.append(turn)
        # Of a step that was parted by call, only the last call must stay. And a step may have any
        # number of user or system messages.
        work = [turn for turn in step if turn.voice is Voice.WORK]
        self.parallel = work[:-1]
        step = step[step.index(work[-1]) :] if self.parallel else step
        self.newest = [*step[:1], *step[1:][-POLICY.few :]]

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
            if call is None or self.turns[item.turn] in self.newest:
                return self.turns[item.turn] not in task
            can_be_whole = (item.earlier or item).size.within(room * (1 + POLICY.slack))
            return can_be_whole and not (self.files.is_overwritten(call) or self.is_outdated(call))

        return list(filter(holds, self._long_texts))

    def being_edited(self) -> list[Item]:
        """The long reads of the file that was last changed, if that was lately, newest first."""
        edit = next(reversed(self.files.changed.values()), None)
        reads = (
            self.newest_long_texts()
            if edit and len(self.turns) - edit.turn <= POLICY.recent
            else []
        )
        return [
            item
            for item in reads
            if (call := self.call_of(item)) and edit in dict(self.files.changes_after(call))
        ]

    def call_of(self, result: Item) -> Call | None:
        return self.turns[result.turn].call_of(result)

    def request_after(self, turn: Turn) -> Turn | None:
        at = bisect_right(self.requests, turn.number, key=attrgetter("number"))
        return self.requests[at] if at < len(self.requests) else None

    def last_run(self, call: Call) -> Call:
        """The newest time that this same call was made and gave a result of its own."""
        return self._runs.get(call.signature, call)

    def is_outdated(self, call: Call) -> bool:
        """Whether the same call has given another result since, in a later turn."""
        return self.last_run(call).turn > call.turn

    def untrue(
        self, call: Call, item: Item, lines: Sequence[str], since: int = 0
    ) -> Container[int]:
        """Return the positions of the lines that a rerun, or an edit since that turn, replaced."""
        if item.kind is Kind.RESULT and self.is_outdated(call):
            return range(len(lines))
        changes = [change for edit, change in self.files.changes_after(call) if edit.turn >= since]
        return replaced_lines(lines, changes) if changes else ()

    def is_small(self, size: Size) -> bool:
        return size.share_of(self.room) <= POLICY.small

    def _find_lead(self, turn: Turn) -> None:
        """Link a user turn to the turn that it answers.

        Straight after work, tagged text or a tool's image is not the user's but the agent's note.
        """
        if self.unanswered:
            turn.lead, self.unanswered = self.unanswered, None
        elif self.turns and self.turns[-1].voice is Voice.WORK:
            turn.lead = self.turns[-1]
            has_image = any(item.kind is Kind.MEDIA for item in turn.items)
            is_tagged = all(
                TAGGED.fullmatch(item.text) and not _USERS_TAG.match(item.text)
                for item in turn.items
            )
            if is_tagged or (has_image and _CAPTION.search(turn.text)):
                turn.voice = Voice.NOTE

    def _add_request(self, turn: Turn) -> None:
        self._opening += turn.number == self._opening
        self.requests.append(turn)
        # Text that interrupts the work may be a skill, so the request before it stays too.
        answers_reply = turn.lead is not None and turn.lead.voice is Voice.REPLY
        follows_request = bool(self.latest) and self.latest[0] is self.turns[-1]
        self.latest = [turn] if answers_reply or follows_request else [*self.latest[:1], turn]
        if turn.is_short_request:
            self.short_requests.append(turn)
        # A long request names many files in passing, so there only documents count.
        is_short, named = len(turn.text) <= POLICY.short, files_in(turn.text[: POLICY.most_read])
        self._named.update(name.lower() for name in named if is_short or name.endswith(_DOCUMENTS))
        # A document that the model wrote, and the user then names, is an agreed plan.
        for name in (name for name in named if is_short and name.endswith(_DOCUMENTS)):
            if write := self.files.last_whole_write(name):
                self.documents.setdefault(name.lower(), write)

    def _add_call(self, turn: Turn, call: Call) -> None:
        call.turn, call.number = turn.number, self.calls
        self.calls += 1
        self.has_calls |= bool(call.name)
        action = call.action
        if call.results:
            self._add_run(call)
        self.files.add(call)
        if call.relayed:
            self._add_relayed(call)
        self._add_jobs(call)
        if action.act is Act.READ:
            self._add_read(call)
        elif action.act not in (Act.EDIT, Act.COMMAND) and self.is_small(_size_of(call)):
            self.steering[action.label if _LOADS.search(call.name) else call.name] = call

    def _add_jobs(self, call: Call) -> None:
        """A job ends when a call that names it stops it, or gets its exit code."""
        is_command, ended = call.action.act is Act.COMMAND, set[str]()
        if _STOPS.search(call.action.label):
            ended = set(call.action.label.split())
        if self.jobs and (ended or (is_command and has_exit_code(call.result))):
            ended.update(str(value) for _, value in call.parsed()[1])
            self.jobs = {job: start for job, start in self.jobs.items() if job not in ended}
        if is_command and (started := handle_in(call.result)) and started not in ended:
            self.jobs.setdefault(started, call)

    def _add_read(self, call: Call) -> None:
        """Record a read of a file that the user named. Each part of a document counts."""
        for name in self._named.intersection(files_in(" ".join(call.action.files).lower())):
            known = self.documents.get(name, call)
            # A call that gives far less than the last read did is a search or a glance.
            if _size_of(call).tokens * 2 > _size_of(known).tokens:
                lines = known.result.split("\n")
                is_other_part = lines[len(lines) // 2] not in call.result
                if name.endswith(_DOCUMENTS) and is_other_part and not self.is_outdated(known):
                    self.documents[f"{name} {known.signature}"] = known
                self.documents[name] = call

    def _add_run(self, call: Call) -> None:
        """Record a call's result, or link it to the earlier one if it only says "unchanged"."""
        earlier, files = self.last_run(call), call.action.files
        if call.action.act is Act.READ and files and not call.action.shell:
            # The same file may have been read with other arguments.
            other = self._reads.get(key := (call.name, base_name(files[0])), call)
            if "unchanged" not in call.result[: POLICY.telling].lower():
                self._reads[key] = call
            elif earlier is call and same_file(files[0], other.action.files[0]):
                earlier = other
        if len(earlier.result) > 2 * len(call.result) and points_back(call.result):
            call.results[0].earlier = earlier.main_result
        else:
            self._runs[call.signature] = call

    def _add_relayed(self, call: Call) -> None:
        """Words that repeat count once. Of notes that differ only in numbers, the newest does."""
        key = call.relayed if call.is_from_user else _NUMBER.sub("0", call.relayed)
        if key not in self.relayed or self.relayed[key].relayed != call.relayed:
            self.relayed.pop(key, None)
            self.relayed[key] = call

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
        """Index a turn's long texts: results, pastes, and a reply that takes most of the room."""
        for item in turn.items:
            item.turn, text = turn.number, (item.earlier or item).text
            is_theirs = item.kind is Kind.RESULT or turn.voice is Voice.REQUEST
            is_vast = turn.is_the_models(item) and item.size.share_of(self.room) > POLICY.spare
            if len(text) > POLICY.long and (is_theirs or (is_vast and not turn.calls)):
                others = [each for each in self._long_texts if (each.earlier or each).text != text]
                self._long_texts = [item, *others[: POLICY.few]]


def _size_of(call: Call) -> Size:
    sizes = ((item.earlier or item).size for item in call.results)
    return sum(sizes, call.given.size if call.given else Size())
