"""What has happened to each file, and so which earlier texts are out of date."""

import copy
from collections.abc import Iterator, Sequence, Set
from enum import Enum, auto
from functools import cache
from itertools import groupby, islice
from operator import attrgetter

from msgspec import Struct
from msgspec.structs import replace

from skein_proxy.calls.lines import Line, lines_of
from skein_proxy.calls.patches import read_patch
from skein_proxy.calls.paths import Match, base_name, match, resolved
from skein_proxy.calls.record import Change, Kind, Note
from skein_proxy.trim.history.staleness import disagree, replaced_rows
from skein_proxy.trim.history.steps import Call, Item
from skein_proxy.trim.policy import POLICY

_MOST_CHANGES = 64  # after more than this, an earlier text of the file is too old to use
_TEXTS_COMPARED = 4  # a file's latest, which a new read or diff may show to be out of date


class State(Enum):
    CHANGED = auto()  # by an edit tool
    DELETED = auto()
    PERHAPS_CHANGED = auto()
    SEEN_CHANGED = auto()  # by hand or by a program, as a later read, diff or note showed


class Event(Struct, frozen=True, gc=False, eq=False):
    """Something that happened to one file or folder."""

    state: State
    path: str
    turn: int
    calls: int  # the texts of calls with a lower number are from before it
    call: Call | None
    change: Change | None = None
    earlier: "Event | None" = None  # the one before it, for a path with the same base name


class Files:
    def __init__(self, folder: str) -> None:
        self.folder = folder  # the working folder; empty if it is not known
        self.written: dict[str, Event] = {}  # each file's latest event by a call, oldest first
        self._latest: dict[str, Event] = {}  # by base name
        self._texts: dict[str, tuple[Call, ...]] = {}  # the last reads and edits, by base name
        self._shell_has_moved = False

    def copy(self) -> "Files":
        twin = copy.copy(self)
        twin.written, twin._latest = dict(self.written), dict(self._latest)
        twin._texts = dict(self._texts)
        return twin

    def add(self, call: Call) -> None:
        record, files = call.record, call.record.files
        call.folder = "" if self._shell_has_moved and record.kind is Kind.COMMAND else self.folder
        self._shell_has_moved |= record.leaves_folder
        for change in files.changed:
            self._add(call, State.CHANGED, change.path, change)
        for path in files.deleted:
            self._add(call, State.DELETED, path)
        for path in files.perhaps_changed:
            self._add(call, State.PERHAPS_CHANGED, path)
        for path in (each for each in files.given if base_name(each) in self._texts):
            self._add(call, State.PERHAPS_CHANGED, path, is_listed=False)
        for path in self._shown_to_have_changed(call) if record.only_looks else ():
            self._link(Event(State.SEEN_CHANGED, path, call.turn, call.number, None))
        for name in {base_name(path) for path in (*files.read, *record.written_paths)}:
            self._texts[name] = (*self._texts.get(name, ())[1 - _TEXTS_COMPARED :], call)

    def add_note(self, note: Note, turn: int, calls: int) -> None:
        self.folder = note.folder or self.folder
        for path in note.changed_files:
            self._link(Event(State.SEEN_CHANGED, resolved(path, self.folder), turn, calls, None))

    def since(self, call: Call) -> Iterator[Event]:
        """Yield what has happened to a call's files since. For each file, the newest comes first.

        A change to what may be another file is given as one that perhaps happened.
        """
        for name in sorted(self._latest.keys() & call.places.keys()):
            event: Event | None = self._latest[name]
            while event and event.calls > call.number:
                found = {match(event.path, place) for place in call.places[name]}
                if Match.SAME in found:
                    yield event
                elif Match.PERHAPS in found:
                    yield Event(State.PERHAPS_CHANGED, event.path, event.turn, event.calls, None)
                event = event.earlier

    def is_superseded(self, call: Call) -> bool:
        """Return True if the file that a call read or wrote is gone, or has been rewritten."""
        if len(call.record.paths) != 1 or call.record.kind not in (Kind.READ, Kind.EDIT):
            return False
        events = list(islice(self.since(call), _MOST_CHANGES + 1))
        return len(events) > _MOST_CHANGES or any(map(_ends_file, events))

    def replaced(self, call: Call, source: Item | Change) -> Set[int]:
        """Return the rows of a result, or of what an edit wrote, that later edits replaced."""
        # A call must not keep events: they lead back to it, and such a cycle is never collected.
        events = islice(self.since(call), _MOST_CHANGES)
        edits = [(each.path, each.change) for each in events if each.change]
        if not edits:
            return frozenset()
        known = call.replaced.get(source)
        if known is None or known[0] != edits:
            known = call.replaced[source] = edits, _replaced(call, source, edits)
        return known[1]

    def is_too_old(self, call: Call) -> bool:
        """Return True if a call's text is of no use, whichever of its lines are still true."""
        events = list(islice(self.since(call), _MOST_CHANGES + 1))
        is_one_file = len(call.record.paths) == 1
        is_gone = is_one_file and any(event.state is State.DELETED for event in events)
        return is_gone or len(events) > _MOST_CHANGES

    def is_deleted(self, call: Call) -> bool:
        return any(event.state is State.DELETED for event in islice(self.since(call), 1))

    def _add(
        self,
        call: Call,
        state: State,
        path: str,
        change: Change | None = None,
        is_listed: bool = True,
    ) -> None:
        path = resolved(path, call.folder)
        event = self._link(Event(state, path, call.turn, call.number, call, change))
        before = self.written.get(path)
        is_news = not (state is State.PERHAPS_CHANGED and before and before.state is State.CHANGED)
        if is_listed and is_news and path not in (".", self.folder):
            self.written.pop(path, None)
            self.written[path] = event

    def _link(self, event: Event) -> Event:
        name = base_name(event.path)
        self._latest[name] = replace(event, earlier=self._latest.get(name))
        return self._latest[name]

    def _shown_to_have_changed(self, call: Call) -> Iterator[str]:
        """Yield each file whose earlier text this read or diff contradicts, if that is news."""
        record, body = call.record, call.record.body[: POLICY.most_read]
        is_diff = record.kind is Kind.SEARCH and "\n+++ " in body
        changes = read_patch(body).changed if is_diff else ()
        paths = [each.path for each in changes] or (
            record.files.read if record.kind is Kind.READ else ()
        )
        for path in dict.fromkeys(paths):
            place = resolved(path, call.folder)
            for earlier in self._texts.get(base_name(path), ()):
                if next(self.since(earlier), None) or not (old := _lines(earlier, place)):
                    continue
                own = [each for each in changes if each.path == path]
                if replaced_rows(old, own) if own else disagree(old, _lines(call, place)):
                    yield resolved(old[0].path, earlier.folder)
                    break


def _ends_file(event: Event) -> bool:
    return event.state is State.DELETED or bool(event.change and event.change.old is None)


def _lines(call: Call, path: str) -> list[Line]:
    """Return the unbroken lines of a file that a call read, or wrote in its last change."""
    changes = call.record.files.changed
    lines = _written(changes[-1]) if changes else lines_of(call.record, call.record.body)
    is_it = cache(lambda own: match(resolved(own, call.folder), path) is not Match.NO)
    return [line for line in lines if not line.is_alone and is_it(line.path)]


def _written(change: Change) -> list[Line]:
    return [Line(row, change.path, text) for row, text in enumerate(change.new.split("\n"))]


def _replaced(call: Call, source: Item | Change, edits: Sequence[tuple[str, Change]]) -> Set[int]:
    """`edits` are the later changes, each with its file's resolved path, newest first."""
    lines = _written(source) if isinstance(source, Change) else lines_of(call.record, source.plain)
    rows: set[int] = set()
    for path, own in groupby(lines, attrgetter("path")):
        place = resolved(path, call.folder)
        changes = [change for edited, change in reversed(edits) if edited == place]
        rows |= replaced_rows(list(own), changes) if changes else set()
    return rows
