"""From what a cut keeps to the edits of each message.

Folded work goes into the journal, inside the result of a small call from the same stretch: its
carrier. So what came as a tool result is still one. The working set follows the last such journal.
"""

from bisect import bisect
from collections import defaultdict
from collections.abc import Mapping, Sequence
from itertools import groupby, islice
from typing import Any

from skein_proxy.calls.lines import NUMBER
from skein_proxy.trim import markers
from skein_proxy.trim.conversation import REASONING, Kind, Place
from skein_proxy.trim.history.steps import Call, Item, Turn, Voice
from skein_proxy.trim.material.blocks import Block
from skein_proxy.trim.material.journal import Entry, ending_of, entries_of
from skein_proxy.trim.material.recall import Recalled
from skein_proxy.trim.material.selection import ChangedFile, Definition, Quoted, Selection, edit_of
from skein_proxy.trim.policy import POLICY
from skein_proxy.trim.render.shown import Held, Shown, Trace
from skein_proxy.trim.render.wording import Line, Wording, quoted, together
from skein_proxy.trim.report import Edit, Fate, Reason
from skein_proxy.trim.size import Size

_FIRST_FEW = 4  # calls of a stretch
_ONE_LINE = 160  # characters of a result that stays as it is
_TINY = 24  # characters of the model's that cost less than a note on their absence
_BLANKS = 8  # characters around a text that is otherwise whole


def render(selection: Selection, seam: int) -> dict[int, Shown]:
    """The turns in view, by number. The working set stands before the turn numbered `seam`."""
    return _Renderer(selection, seam).shown()


def shown_as(
    selection: Selection,
    turn: Turn,
    edits: Mapping[Place, Edit],
    reason: Reason,
    traces: Sequence[Trace] = (),
) -> Shown:
    sizes = (
        edits[each.place].size if each.place in edits else selection.size_of(each)
        for each in turn.items
    )
    return Shown(turn, edits, sum(sizes, turn.frames), reason, traces)


class _Renderer:
    def __init__(self, selection: Selection, seam: int) -> None:
        self._selection, self._facts, self._kept, self._seam = (
            selection,
            selection.facts,
            selection.kept,
            seam,
        )
        self._wording = Wording(selection, seam)
        self._things: dict[type, list[Any]] = defaultdict(list)
        for what in selection.kept:
            self._things[type(what)].append(what)
        self._turns: list[Turn] = sorted(self._things[Turn], key=lambda turn: turn.number)
        # What goes before and after an item's own text, and why.
        self._before: dict[Item, list[Line]] = defaultdict(list)
        self._after: dict[Item, list[Line]] = defaultdict(list)
        self._reasons: dict[Item, Reason] = {}
        self._traces: dict[int, list[Trace]] = defaultdict(list)  # by their host's number
        self._large_carriers = Size()  # together, they may take as much as one small step
        self._owes_note = False  # the model's last words were shortened, and nothing has said so

    def shown(self) -> dict[int, Shown]:
        self._place_working_set(self._place_journal())
        recalled = sorted(self._things[Recalled], key=lambda each: each.host.place)
        for host, group in groupby(recalled, lambda each: each.host):
            side = self._after if host.kind is Kind.RESULT else self._before
            passages = [each.passage for each in group]
            side[host] += self._wording.recalled(passages)
            self._traces[host.turn] += (
                Trace(each.item.turn, Held.EXCERPT, [each.text], each.item.tokens_in(each.text))
                for each in passages
            )
            self._reasons.setdefault(host, Reason.RECALL)
        for each in self._things[Definition]:
            self._after[each.host] += self._wording.definition(each.name)
            self._reasons.setdefault(each.host, Reason.DEFINED)
        turns = sorted(self._turns, key=lambda turn: turn.number)
        return {turn.number: self._turn(turn) for turn in turns}

    def _turn(self, turn: Turn) -> Shown:
        """Render one turn. Call it for each in order, since one may owe the next a note."""
        own = {item: edit for item in turn.items if (edit := self._own(turn, item))}
        # No marker goes into the model's words, so the message after them tells of the gap.
        self._owes_note |= any(map(turn.is_the_models, own))
        noted = (turn.results or _hosts_in(turn))[:1] if self._owes_note else []
        self._owes_note &= not noted
        # An order must not seem to stand when the turn that may have withdrawn it is gone.
        following = self._facts.words_after(turn)
        for item in _hosts_in(turn)[-1:] if following and following not in self._kept else ():
            self._after[item].append(self._wording.marker(markers.TURNS_MISSING))
        edited = ((item, self._edit(item, own.get(item), item in noted)) for item in turn.items)
        edits = {item.place: edit for item, edit in edited if edit}
        reason = (self._kept[turn].reason if turn in self._kept else None) or Reason.CARRIER
        return shown_as(self._selection, turn, edits, reason, self._traces.get(turn.number, ()))

    def _place_journal(self) -> tuple[Item, list[Line]] | None:
        """Give each stretch of folded work a host. Returns where the working set can follow."""
        numbers = sorted({entry.item.turn for entry in self._things[Entry]})
        standing, end = list(self._turns), None
        for index, (previous, following) in enumerate(
            zip([None, *standing], standing, strict=False)
        ):
            first = previous.calls_before + len(previous.calls) if previous else 0
            if not (calls := range(first, following.calls_before)):
                continue
            between = slice(
                bisect(numbers, previous.number if previous else -1),
                bisect(numbers, following.number - 1),
            )
            folded = [self._facts.turns[number] for number in numbers[between]]
            beside = [turn for turn in (following, previous) if turn and turn.results]
            carriers = self._carrier(folded, can_do_without=bool(beside))
            self._turns += carriers
            later = (
                turn for turn in islice(standing, index, None) if turn.results or _hosts_in(turn)
            )
            for host in [*carriers, *beside, *islice(later, 1)][:1]:
                self._traces[host.number] += (
                    self._trace(turn, host) for turn in folded if turn is not host
                )
                place = self._write_journal(host, folded, calls)
                end = place if place and following.number <= self._seam else end
        return end

    def _trace(self, turn: Turn, host: Turn) -> Trace:
        if not host.results:
            return self._named(turn.number)
        entries = [entry for entry in entries_of(turn) if entry in self._kept]
        tokens = sum(entry.size.tokens for entry in entries)
        return Trace(turn.number, Held.ENTRY, [entry.text for entry in entries], tokens)

    def _named(self, number: int) -> Trace:
        _, *names = self._wording.names_only([self._facts.turns[number]])
        return Trace(number, Held.NAME, [text for text, _ in names])

    def _carrier(self, folded: Sequence[Turn], can_do_without: bool) -> list[Turn]:
        """Choose the folded turn whose result will hold the journal; none if all are too large.

        The smallest of the first few is best, since it stays the same as the stretch grows. An edit
        comes last, because a later one can make its arguments untrue.
        """
        turns = [turn for turn in folded if all(call.results for call in turn.calls)]
        given = {turn: list(filter(turn.is_call, turn.items)) for turn in turns}
        sizes = {turn: sum((item.size for item in given[turn]), turn.frames) for turn in turns}
        short = [
            turn for turn in turns if sum(len(item.text) for item in given[turn]) <= POLICY.short
        ]
        first = sorted(short[:_FIRST_FEW], key=lambda turn: sizes[turn].tokens)
        short = [*first, *short[_FIRST_FEW:]]
        short.sort(key=lambda turn: any(call.record.written_paths for call in turn.calls))
        if usable := [turn for turn in short if self._facts.is_small(sizes[turn])]:
            return usable[:1]
        # The names of the files say enough of a stretch that only edited them.
        only_edits = all(call.record.files.changed for turn in turns for call in turn.calls)
        least = None if can_do_without or only_edits else min(turns, key=lambda t: sizes[t].tokens)
        if least is None or not self._facts.is_small(self._large_carriers + sizes[least]):
            return []
        self._large_carriers += sizes[least]
        return [least]

    def _write_journal(
        self, host: Turn, folded: Sequence[Turn], calls: range
    ) -> tuple[Item, list[Line]] | None:
        """Write the entries around the host's results. Returns where they end."""
        wording, results = self._wording, host.results
        missing = wording.marker(markers.STEPS_MISSING)
        if not results:
            events = (self._facts.files.written[each.path] for each in self._things[ChangedFile])
            numbers = {each.turn for each in events if each.calls in calls}
            named = sorted(numbers.union(turn.number for turn in folded))
            self._traces[host.number] += (self._named(number) for number in numbers)
            self._before[_hosts_in(host)[0]] += wording.names_only(
                self._facts.turns[n] for n in named
            )
            return None
        before, after = (
            (results[0], self._before[results[0]]),
            (results[-1], self._after[results[-1]]),
        )
        earlier = [turn for turn in folded if turn.number < host.number]
        later = [turn for turn in folded if turn.number > host.number]
        for (item, lines), heading, turns, has_work in (
            (before, markers.EARLIER_STEPS, earlier, calls.start < host.calls_before),
            (after, markers.LATER_STEPS, later, calls.stop > host.calls_before + len(host.calls)),
        ):
            if has_work:
                lines += [wording.marker(heading), *wording.journal(turns)] if turns else [missing]
                self._reasons[item] = Reason.RECORD
        return before if host.calls_before >= calls.stop else after

    def _place_working_set(self, end: tuple[Item, list[Line]] | None) -> None:
        paths = [each.path for each in self._things[ChangedFile]]
        is_news = any(
            self._facts.turns[self._facts.files.written[path].turn] not in self._kept
            for path in paths
        )
        blocks = [block for block in self._things[Block] if block.source.item not in self._kept]
        quoted = self._things[Quoted]
        listed = list(self._wording.changed_files(paths) if is_news else ())
        added = [
            *(line for each in quoted for line in self._wording.quoted_order(each)),
            *listed,
            *self._wording.excerpts(blocks),
        ]
        spare = [
            turn.results[0] for turn in self._turns if turn.results and turn.number <= self._seam
        ]
        if added and (end or spare):
            item, lines = end or (spare[-1], self._before[spare[-1]])
            lines += added
            self._reasons[item] = Reason.RECORD
            blocks.sort(key=lambda block: (block.source.call.number, block.position))
            lists = [text for text, _ in listed]
            self._traces[item.turn] += [
                *(
                    Trace(each.call.turn, Held.ORDER, [each.text], self._kept[each].size.tokens)
                    for each in quoted
                ),
                *(
                    Trace(self._facts.files.written[path].turn, Held.NAME, lists)
                    for path in paths
                    if is_news
                ),
                *(
                    Trace(each.source.call.turn, Held.EXCERPT, [each.text], each.tokens)
                    for each in blocks
                ),
            ]

    def _edit(self, item: Item, own: Edit | None, has_note: bool) -> Edit | None:
        """An item's own text with all that stands around it; None if it is as it came."""
        before, after = self._before.get(item, []), self._after.get(item, [])
        if not (has_note or before or after):
            return own
        own = self._selection.without_media(item) if item.kind is Kind.MEDIA else own
        reason = own.reason if own else Reason.NOTED
        reason = reason if reason.fate is Fate.SHORTENED else self._reasons.get(item, reason)
        note = [self._wording.marker(markers.REPLY_SHORTENED)] if has_note else []
        if before and item.kind is Kind.RESULT:
            before = [*before, self._wording.marker(markers.THIS_RESULT)]
        body = (own or item).text, (own or item).size.tokens
        return edit_of(item, *together([*note, *before, body, *after]), reason)

    def _own(self, turn: Turn, item: Item) -> Edit | None:
        """What stands for an item's own text; None if that is whole."""
        selection, keep, call = self._selection, self._kept.get(item), turn.call_of(item)
        if call:
            return self._as_of_now(call, item, keep.edit) if keep else self._old_result(call, item)
        is_tiny = turn.is_the_models(item) and len(item.text) < _TINY
        if keep or is_tiny or turn.is_always_whole(item):
            return keep.edit if keep else None
        if item.kind is Kind.MEDIA:
            return selection.without_media(item)
        if item.kind in REASONING:  # it is left empty, because a model would copy a marker
            is_hidden = all(
                selection.size_of(each) == Size() for each in turn.items if each.kind in REASONING
            )
            return None if is_hidden else edit_of(item, "", 0, Reason.OLD_REASONING)
        first_gap, gap = selection.gap_markers(item)
        text, tokens = together(
            list(
                self._wording.sentences(
                    item, [each.span for each in selection.kept_entries(item)], gap, first_gap
                )
            )
        )
        is_whole = text == item.text.strip("\n").rstrip() and len(item.text) < len(text) + _BLANKS
        return None if is_whole else edit_of(item, text, tokens, Reason.OLD_TEXT)

    def _old_result(self, call: Call, item: Item) -> Edit | None:
        """How the call ended, and its kept quotations, indented as in the journal."""
        record, entries = call.record, self._selection.kept_entries(item)
        is_one_line = len(item.text) <= _ONE_LINE and "\n" not in item.text.strip()
        if is_one_line and not (item.is_error or (record.only_looks and call.places)):
            return self._as_of_now(call, item, None)
        ending = ending_of(call) if item is call.main_result else ""
        lines = [quoted(item, ending)] if ending else []
        lines += self._wording.quotations(item, entries)
        left_out = (each for each in self._selection.entries_of(call)[1:] if each not in self._kept)
        if not (lines and record.is_whole) or any(each.item is item for each in left_out):
            lines.append(self._wording.marker(markers.MISSING))
        edit = edit_of(item, *together(lines), Reason.OLD_RESULT)
        return self._as_of_now(call, item, edit) if record.files.changed or entries else edit

    def _as_of_now(self, call: Call, item: Item, edit: Edit | None) -> Edit | None:
        """A result without the lines that later edits replaced, and with a note of the change.

        A change that is in view as a step of its own needs neither.
        """
        facts = self._facts
        unseen = (
            event
            for event in facts.files.since(call)
            if event.turn < self._seam
            if not (event.call and facts.turns[event.turn] in self._kept)
        )
        note = self._wording.change_note(
            unseen, markers.CHANGED_LATER, markers.PERHAPS_CHANGED_LATER
        )
        if not note:
            return edit
        self._after[item].insert(0, self._wording.marker(note))
        source = item.earlier or item
        rows = (
            facts.files.replaced(facts.call_of(source) or call, source)
            if call.record.only_looks
            else ()
        )
        if not rows:
            return edit
        lines = source.plain.split("\n")
        if edit:  # its lines have other rows, so one is known by a text that no true line has
            bare = [_bare(line) for line in lines]
            texts = {bare[row] for row in rows} - {
                each for at, each in enumerate(bare) if at not in rows
            }
            lines = edit.text.split("\n")
            rows = {at for at, line in enumerate(lines) if texts & {line, _bare(line)}}
        marker = self._wording.marker(markers.REPLACED)
        runs = groupby(range(len(lines)), rows.__contains__)
        parts = [(is_gone, "\n".join(lines[at] for at in run)) for is_gone, run in runs]
        left = [marker if is_gone else (text, item.tokens_in(text)) for is_gone, text in parts]
        return edit_of(item, *together(left), Reason.REPLACED) if rows else edit


def _bare(line: str) -> str:
    number = NUMBER.match(line)
    return line[number.end() :] if number else line


def _hosts_in(turn: Turn) -> list[Item]:
    """Return the items of a user turn that can take a note: its texts, or else its images."""
    texts = [item for item in turn.items if item.kind is Kind.TEXT]
    if turn.voice is not Voice.REQUEST:
        return []
    return texts or turn.items
