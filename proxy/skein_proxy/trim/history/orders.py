"""The orders: texts that tell the model what to do, and that the user or their agent stands behind.

A web page or a command's output is never one, however it is worded.
"""

import copy
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from enum import Enum, auto
from typing import Any

from skein_proxy.calls.lines import lines_of
from skein_proxy.calls.paths import resolved
from skein_proxy.calls.record import Author, Change, Mode, Task
from skein_proxy.calls.record import Kind as CallKind
from skein_proxy.trim.conversation import Kind
from skein_proxy.trim.history.steps import Call, Item, Turn, Voice
from skein_proxy.trim.policy import POLICY
from skein_proxy.trim.text import is_prose

_MOST_OF_A_KIND = 4
_MOST_TASKS = 200
_LAST_REQUESTS = 8  # in which a file's name is looked for, beside the first few
_TEXTS_REMEMBERED = 16  # of the documents that may yet become orders
_EDITS_OF_A_PLAN = 3  # a document that the model edits on so many turns is its plan
_LEAST_BOXES, _OPEN_BOX = 3, "- [ ]"  # of a checklist
_NEAR_FOLDERS = 3
_SHORTEST_NAME = 3  # characters
_TICK = re.compile(r"\[[xX]\]|[\u2705\u2713\u2714]")


class Source(Enum):
    REQUEST = auto()  # a long one of the user's
    SKILL = auto()  # or a slash command
    RULES = auto()  # of a mode, or project notes that came in mid-conversation
    PLAN = auto()  # a reply or a call's plan that the user answered, and that work followed
    DOCUMENT = auto()  # a file that the user named, or that the model keeps ticking off


@dataclass(frozen=True, eq=False)
class Order:
    source: Source
    item: Item  # where it first stood
    text: str  # of a file: without line numbers, and with the model's later edits
    weight: float = 1  # its claim to room while it is the newest of its kind
    call: Call | None = None  # that read, wrote or loaded it
    path: str = ""
    first_line: int = 1
    is_edited: bool = False  # its item no longer has this text
    tasks_before: int = 0  # how many of the user's tasks had been finished when it last counted
    made: dict[object, Any] = field(default_factory=dict)  # what cuts have worked out about it


class Orders:
    """The orders in force, oldest first, and the to-do list."""

    def __init__(self) -> None:
        self.all: list[Order] = []
        self.to_do: dict[str, Task] = {}
        self.to_do_call: Call | None = None  # the last that changed the list
        self.ended: set[Item] = set()  # the rules of modes that were left
        self._mode: list[Item] = []
        self._requests: list[str] = []  # in lower case
        self._replies: list[Order] = []  # that were answered, until work follows
        self._documents: dict[str, Order] = {}  # that are no orders yet, by path
        self._edits = Counter[str]()
        self._has_edited = False  # since the user last spoke
        self._tasks = 0  # stretches of work that changed files and were answered

    def copy(self) -> "Orders":
        twin = copy.copy(self)
        for name, value in vars(self).items():
            if isinstance(value, list | dict | set):
                setattr(twin, name, value.copy())
        return twin

    def weights(self) -> dict[Order, float]:
        """Return each order's claim to room. Later ones of its kind and new tasks lower it."""
        later, weights = Counter[Source](), {}
        for order in reversed(self.all):
            rivals = 0 if order.source in (Source.DOCUMENT, Source.RULES) else later[order.source]
            fading = POLICY.order_fading ** (self._tasks - order.tasks_before)
            weights[order] = order.weight * POLICY.earlier_order**rivals * fading
            later[order.source] += 1
        return weights

    def add_turn(self, turn: Turn) -> None:
        if turn.voice is Voice.WORK:
            for order in self._replies:
                self._add(order)
            self._replies = []
        elif turn.voice is Voice.REQUEST and turn.own_words():
            self._add_request(turn)
        for item in turn.items:
            if item.kind is Kind.TEXT and item.author is Author.SKILL:
                self._add(Order(Source.SKILL, item, item.text))

    def add_note(self, mode: Mode | None, item: Item, is_rules: bool = False) -> None:
        """Take in a text of the agent's. `is_rules` says that it is to be kept as an order."""
        if mode is Mode.ENDS:
            self.ended.update(self._mode)
            self.all, self._mode = [each for each in self.all if each.item not in self._mode], []
        elif mode is Mode.BEGINS:
            self._mode.append(item)
        if is_rules:
            self._add(Order(Source.RULES, item, item.plain))

    def add_call(self, call: Call) -> None:
        record, result = call.record, call.main_result
        self._has_edited |= bool(record.written_paths)
        if record.tasks:
            self._add_tasks(call)
        if result and record.mode:
            self.add_note(record.mode, result, is_rules=record.mode is Mode.BEGINS)
        if result and record.plan:
            self._add(Order(Source.PLAN, result, record.plan, call=call, is_edited=True))
        elif result and record.kind is CallKind.LOAD and len(record.body) > POLICY.short:
            if is_prose(record.body):
                self._add(Order(Source.SKILL, result, record.body, call=call))
        elif result and record.kind is CallKind.READ and len(record.files.read) == 1:
            self._add_read(call, result)
        for change in record.files.changed if call.given else ():
            self._add_change(call, change)

    def _add_request(self, turn: Turn) -> None:
        self._requests.append(turn.text[: POLICY.most_read].lower())
        del self._requests[_MOST_OF_A_KIND:-_LAST_REQUESTS]
        reply = turn.lead if turn.lead and turn.lead.voice is Voice.REPLY else None
        weight = POLICY.report_as_plan if self._has_edited else 1
        for item in filter(reply.is_the_models, reply.items) if reply else ():
            if len(item.text) > POLICY.short:
                self._replies = [*self._replies[-2:], Order(Source.PLAN, item, item.text, weight)]
        self._tasks, self._has_edited = self._tasks + (self._has_edited and bool(reply)), False
        for item in turn.own_words():
            if len(item.text) > POLICY.short and is_prose(item.text):
                self._add(Order(Source.REQUEST, item, item.text))
        for order in list(self._documents.values()):
            if _names(self._requests[-1], order.path, order.text):
                self._add(self._documents.pop(order.path))

    def _add_tasks(self, call: Call) -> None:
        self.to_do, self.to_do_call = {} if call.record.is_whole_list else self.to_do, call
        for task in call.record.tasks[:_MOST_TASKS]:
            old = self.to_do.get(task.key, task)
            title, about = task.title or old.title, task.about or old.about
            self.to_do[task.key] = Task(task.key, title, task.state or old.state, about)
        for key in list(self.to_do)[:-_MOST_TASKS]:
            del self.to_do[key]

    def _add_read(self, call: Call, result: Item) -> None:
        record, path = call.record, resolved(call.record.files.read[0], call.folder)
        is_wanted = any(each.path == path for each in self.all) or any(
            _names(request, path, record.body) for request in self._requests
        )
        if record.has_failed or record.points_back or not (is_wanted or _OPEN_BOX in record.body):
            return
        lines = list(lines_of(record, record.body[: POLICY.most_read]))
        if lines and is_prose(text := "\n".join(line.text for line in lines)):
            first = int(lines[0].number or record.first_line)
            self._add_document(
                Order(Source.DOCUMENT, result, text, 1, call, path, first), is_wanted
            )

    def _add_change(self, call: Call, change: Change) -> None:
        assert call.given
        path = resolved(change.path, call.folder)
        known = [each for each in self.all if each.path == path]
        if change.old is None:
            self.all = [each for each in self.all if each not in known]
            if is_prose(change.new):
                order = Order(
                    Source.DOCUMENT, call.given, change.new, 1, call, path, is_edited=True
                )
                self._add_document(order, bool(known))
            return
        for order in known:
            self.all.remove(order)
            self._add(_edited(order, change))
        if path in self._documents:
            self._documents[path] = _edited(self._documents[path], change)
            self._edits[path] += 1
            is_ticked = len(_TICK.findall(change.new)) > len(_TICK.findall(change.old))
            if is_ticked or (self._edits[path] >= _EDITS_OF_A_PLAN and _OPEN_BOX in change.new):
                self._add(self._documents.pop(path))

    def _add_document(self, order: Order, is_order: bool) -> None:
        self._documents.pop(order.path, None)
        if not is_order:
            self._documents[order.path] = order
            for path in list(self._documents)[:-_TEXTS_REMEMBERED]:
                del self._documents[path]
                del self._edits[path]
        elif not any(each.path == order.path and _covers(each, order) for each in self.all):
            self._add(order)

    def _add(self, order: Order) -> None:
        """Add an order, in place of any that it is a copy of."""
        others = [each for each in self.all if not _is_copy(each, order)]
        same = [each for each in others if each.source is order.source]
        self.all = [each for each in others if each not in same[: 1 - _MOST_OF_A_KIND]]
        self.all.append(replace(order, tasks_before=self._tasks))


def _names(request: str, path: str, text: str) -> bool:
    """Return True if a request names a file, or the folder of a checklist."""
    *folders, name = path.lower().split("/")
    is_checklist = text.count(_OPEN_BOX) >= _LEAST_BOXES
    names = [name, *folders[-_NEAR_FOLDERS:]] if is_checklist else [name] * ("." in name)
    return any(len(each) > _SHORTEST_NAME and each in request for each in names)


def _edited(order: Order, change: Change) -> Order:
    """Return a document as an edit left it. If it cannot be placed, its old lines are left out."""
    old = change.old or ""
    if old and (order.text.count(old) == 1 or (change.is_everywhere and old in order.text)):
        text = order.text.replace(old, change.new)
    else:
        gone = set(_telling_lines(old)) - set(_telling_lines(change.new))
        text = "\n".join("" if line.strip() in gone else line for line in order.text.split("\n"))
    return replace(order, text=text, is_edited=True, made={})


def _covers(whole: Order, part: Order) -> bool:
    """Return True if a new read is only a glance at lines of the file that we have as they are."""
    lines: Sequence[str] = list(_telling_lines(part.text))
    return len(part.text) * 2 < len(whole.text) and sum(
        each in whole.text for each in lines
    ) * 2 > len(lines)


def _is_copy(old: Order, new: Order) -> bool:
    """Return True if the new text has most of the old one's lines."""
    lines, known = list(_telling_lines(old.text)), set(_telling_lines(new.text))
    return sum(line in known for line in lines) * 2 > len(lines)


def _telling_lines(text: str) -> Iterator[str]:
    return (line for each in text.split("\n") if len(line := each.strip()) >= POLICY.telling)
