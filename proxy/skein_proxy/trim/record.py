"""The record of folded work: a line for each call, with its excerpts under it.

It is written into the result of a call that stays, so what came as a result is still one.
"""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence

from msgspec.structs import replace

from skein_proxy.trim import markers
from skein_proxy.trim.blocks import Block
from skein_proxy.trim.conversation import Kind
from skein_proxy.trim.draft import Draft, edit_of, is_removed, surrounded
from skein_proxy.trim.lines import line_of, verdict_of
from skein_proxy.trim.report import FRAME, Edit, Reason, Shown
from skein_proxy.trim.size import Size, json_bytes
from skein_proxy.trim.steps import LONG, Call, Item, Turn, Voice

_ONLY_A_SIZE = re.compile(r"-> \d+ (?:lines|characters)$")  # the end of a plain read's line
_LONGEST_STRETCH = 200  # turns, which bounds the search for a carrier
_FURTHEST = 2000  # turns back that the record may reach


class Record:
    """Collects lines and excerpts for one cut, and then writes them into the draft."""

    def __init__(self, draft: Draft, start: int) -> None:
        self._draft = draft
        self._start = start  # turns before this one are left as they are
        self._lines: dict[Call, Turn] = {}
        self._excerpts: dict[Call, list[Block]] = defaultdict(list)
        self._taken: set[tuple[Call, int]] = set()  # the positions of the excerpts' blocks
        self._carriers: dict[int, int] = {}  # a folded turn's number -> its carrier's
        self._gap = draft.costs.of_marker(markers.GAP) + 1
        heading = (markers.CONDENSED, markers.EARLIER_STEPS, markers.THIS_RESULT)
        self._heading = Size(sum(map(draft.costs.of_marker, heading)), json_bytes(heading))
        self.size = Size()  # about what writing will add to the draft

    def need(self, budget: Size) -> Size:
        """About what `add_lines` would take now."""
        size = self._heading
        for stretch in self._stretches():
            for turn in stretch:
                size = sum(map(_size_of_line, turn.calls), size)
                if not size.within(budget):
                    return budget
        return size

    def add_lines(self, budget: Size) -> None:
        """A line for each folded call, newest first. A line that repeats is listed once.

        Plain reads come last: one that is forgotten is only read again, but an edit is made twice.
        """
        limit, listed = self._draft.size + budget, set()
        reads: list[tuple[Turn, Call]] = []

        def add(turn: Turn, call: Call) -> bool:
            size = _size_of_line(call)
            if not (self._draft.size + self.size + size).within(limit):
                return False
            if line_of(call) not in listed:
                listed.add(line_of(call))
                self._lines[call] = turn
                self.size += size
            return True

        for stretch in self._stretches():
            carrier = self._carrier(stretch)
            if carrier:
                if not self._draft.offer([carrier], limit - self.size - self._heading):
                    return
                self.size += self._heading
                self._carriers |= {turn.number: carrier.turn.number for turn in stretch}
            for turn in stretch:
                for call in turn.calls if turn.number not in self._draft.shown else ():
                    is_long = any(len(item.text) > LONG for item in call.results)
                    if is_long and _ONLY_A_SIZE.search(line_of(call)[0]):
                        reads.append((turn, call))
                    elif not add(turn, call):
                        return
        for turn, call in reads:
            if not add(turn, call):
                return

    def add_excerpt(self, block: Block, limit: Size) -> bool:
        """Take the block, and the line that it goes under, if they fit."""
        # A block on its own makes a new gap, and one between two others closes one.
        call, at = block.call, block.position
        gaps = 1 - ((call, at - 1) in self._taken) - ((call, at + 1) in self._taken)
        size = Size(
            block.tokens + gaps * self._gap, json_bytes(block.text) + gaps * len(markers.GAP)
        )
        is_folded = block.turn not in self._draft.shown or block.turn < self._start
        if is_folded and not (self._lines or self._carriers):
            return False  # there was no room for the record itself
        if is_folded and block.call not in self._lines:
            size += _size_of_line(block.call)
        elif (
            not is_folded and block.call not in self._excerpts and block.turn not in self._carriers
        ):
            size += self._heading
        if not (self._draft.size + self.size + size).within(limit):
            return False
        self.size += size
        self._excerpts[block.call].append(block)
        self._taken.add((call, at))
        if is_folded:
            self._lines[block.call] = self._draft.history.turns[block.turn]
        return True

    def write(self) -> None:
        hosts = self._hosts()
        carried: dict[int, list[tuple[int, Call]]] = defaultdict(list)
        for call, turn in sorted(self._lines.items(), key=_in_order) if hosts else ():
            # Work with no small call of its own goes with the next result that is in view.
            later = (host.turn.number for host in hosts if host.turn.number > turn.number)
            host = self._carriers.get(turn.number) or next(later, hosts[-1].turn.number)
            carried[host].append((turn.number, call))
        for shown in hosts:
            self._draft.put(self._written(shown, carried[shown.turn.number]))

    def mark_if_empty(self) -> None:
        """With no room for the record itself, the model must still know that it did more."""
        host = next((shown for shown in self._hosts() if shown.reason not in FRAME), None)
        if host and not self._lines and next(self._stretches(), None):
            head = (markers.CONDENSED, markers.EARLIER_STEPS, markers.GAP, markers.THIS_RESULT)
            text, tokens = _joined(list(map(self._marker, head)))
            edits = surrounded(host, _results(host.turn)[0], text + "\n", "", tokens, Reason.RECORD)
            self._draft.put(self._draft.edited(host, edits))

    def _hosts(self) -> list[Shown]:
        """The turns in view that have a result to write in."""
        shown = self._draft.in_order()
        return [each for each in shown if each.turn.number >= self._start and _results(each.turn)]

    def _stretches(self) -> Iterator[list[Turn]]:
        """Each run of folded work, newest first."""
        turns, stretch = self._draft.history.turns, []
        first = max(self._start, len(turns) - _FURTHEST)
        for number in reversed(range(first, len(turns))):
            turn, is_shown = turns[number], number in self._draft.shown
            if turn.voice is Voice.WORK and not is_shown:
                stretch.append(turn)
            ends = is_shown and turn.voice is not Voice.NOTE
            if stretch and (ends or number == first or len(stretch) == _LONGEST_STRETCH):
                yield stretch
                stretch = []

    def _carrier(self, stretch: Sequence[Turn]) -> Shown | None:
        """The newest of the stretch's cheapest turns, if that is small."""
        complete = (turn for turn in stretch if turn.calls and all(c.results for c in turn.calls))
        turn = min(complete, key=_tokens_beside_results, default=None)
        if turn is None:
            return None
        shown = self._draft.brief(turn, Reason.CARRIER)
        return shown if self._draft.history.is_small(shown.size) else None

    def _written(self, shown: Shown, carried: Sequence[tuple[int, Call]]) -> Shown:
        """The turn with excerpts for its own removed results, and the record around them."""
        draft, turn, results = self._draft, shown.turn, _results(shown.turn)
        for call in turn.calls:
            for item in call.results:
                edit = self._own_excerpt(shown, call, item, bool(carried) and item is results[0])
                shown = draft.edited(shown, {item.place: edit}) if edit else shown
        calls = [*turn.calls, *(call for _, call in carried)]
        shown = replace(
            shown,
            excerpts=[block for call in calls for block in self._excerpts.get(call, ())],
            recorded=[number for number, _ in carried if number >= self._start],
        )
        earlier = self._entries(call for number, call in carried if number < turn.number)
        later = self._entries(call for number, call in carried if number > turn.number)
        if carried:
            head = [
                self._marker(markers.EARLIER_STEPS),
                *earlier,
                self._marker(markers.THIS_RESULT),
            ]
            text, tokens = _joined([self._marker(markers.CONDENSED), *(head if earlier else ())])
            edits = surrounded(shown, results[0], text + "\n", "", tokens, Reason.RECORD)
            shown = draft.edited(shown, edits)
        if later:
            text, tokens = _joined([self._marker(markers.LATER_STEPS), *later])
            edits = surrounded(shown, results[-1], "", "\n" + text, tokens, Reason.RECORD)
            shown = draft.edited(shown, edits)
        return shown

    def _own_excerpt(self, shown: Shown, call: Call, item: Item, has_heading: bool) -> Edit | None:
        """What is left of a removed result whose call stays, with how it ended."""
        blocks = [block for block in self._excerpts.get(call, ()) if block.item is item]
        if not (blocks or (has_heading and is_removed(shown, item))):
            return None
        entries = [] if has_heading else [self._marker(markers.CONDENSED)]
        entries.append(self._excerpt(blocks) if blocks else self._marker(markers.GAP))
        verdict = verdict_of(item.text)
        if verdict and verdict not in entries[-1][0]:
            entries.append((f"-> {verdict}", item.tokens_in(verdict) + 1))
        return edit_of(item, *_joined(entries), Reason.OLD_RESULT)

    def _entries(self, calls: Iterable[Call]) -> list[tuple[str, int]]:
        entries = []
        for call in calls:
            entries.append(line_of(call))
            if call in self._excerpts:
                entries.append(self._excerpt(self._excerpts[call]))
        return entries

    def _excerpt(self, blocks: Iterable[Block]) -> tuple[str, int]:
        """The blocks in their order, with a mark wherever text is missing, and their tokens."""
        parts, tokens, previous = [], 0, None
        for block in sorted(blocks, key=lambda block: block.position):
            follows = block.position == previous.position + 1 if previous else block.is_first
            if not follows:
                open_line = bool(previous and not previous.text.endswith("\n"))
                parts.append("\n" * open_line + markers.GAP + "\n")
                tokens += self._gap
            parts.append(block.text)
            tokens += block.tokens
            previous = block
        text = "".join(parts).removesuffix("\n")
        if previous and not previous.is_last:
            return f"{text}\n{markers.GAP}", tokens + self._gap
        return text, tokens

    def _marker(self, marker: str) -> tuple[str, int]:
        return marker, self._draft.costs.of_marker(marker)


def _size_of_line(call: Call) -> Size:
    text, tokens = line_of(call)
    return Size(tokens + 1, json_bytes(text))


def _tokens_beside_results(turn: Turn) -> int:
    given = sum(item.size.tokens for item in turn.items if item.kind is not Kind.RESULT)
    return turn.frames.tokens + given


def _in_order(line: tuple[Call, Turn]) -> tuple[int, int]:
    call, turn = line
    return turn.number, turn.calls.index(call)


def _results(turn: Turn) -> list[Item]:
    return [item for item in turn.items if item.kind is Kind.RESULT and turn.voice is Voice.WORK]


def _joined(entries: Sequence[tuple[str, int]]) -> tuple[str, int]:
    return "\n".join(text for text, _ in entries), sum(tokens + 1 for _, tokens in entries)
