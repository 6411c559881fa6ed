"""One cut: the prompt is laid out afresh, beginning with what goes last.

    1. the frame: the task, the latest request and the newest step
    2. the user's words, each with the end of the reply before it
    3. the two newest long texts
    4. small things that steer the work
    5. the record of folded work
    6. the recent steps, and excerpts of the older ones

The first five take what they need, up to their shares. The sixth takes only part of what is then
left, so that the prompt can grow for many turns before the next cut.
"""

from collections.abc import Iterable, Mapping, Sequence

from msgspec import Struct
from msgspec.structs import replace

from skein_proxy.trim import markers
from skein_proxy.trim.blocks import Block
from skein_proxy.trim.conversation import Kind, Place
from skein_proxy.trim.draft import Draft, is_removed, surrounded
from skein_proxy.trim.frame import shorten_frame
from skein_proxy.trim.rank import Pool, Ranking
from skein_proxy.trim.record import Record
from skein_proxy.trim.report import Edit, Reason, Shown
from skein_proxy.trim.size import UNLIMITED, Size, json_bytes
from skein_proxy.trim.steps import LONG, SHORT, Call, Item, Turn, Voice

# Shares of the room.
WORDS = 1 / 3  # the most that the user's words take
WORDS_HELD = 1 / 8  # what they hold against the frame and the long texts
NOTES = 1 / 3  # of either: the most that system notes and reminders take
STEERING = 1 / 4
RECORD = 1 / 5
RECENT = 1 / 8  # the newest steps stay whole up to this
FREED = 1 / 8  # every cut frees this, unless only the frame and the long texts are left
RESERVE = 0.5  # the best blocks that were left out, which a later cut may bring back

_LEAST_TEXT = Size(64, 256)  # a long text is not worth showing in less
_MISSES = 8  # blocks that do not fit, after which the excerpts are full


class View(Struct, frozen=True):
    """The prompt as a cut left it."""

    shown: Sequence[Shown] = ()
    settled: int = 0  # the turns before this one are condensed already
    shortened: Mapping[Place, Edit] = {}  # texts that were too large; they stay as they are
    pool: Pool = Pool()


class Cut:
    """`draft` holds the turns before `start`, which are left as they are for the cache's sake."""

    def __init__(
        self, draft: Draft, start: int, limit: Size, newest: Sequence[Turn], before: View
    ) -> None:
        self.draft = draft
        self._history = draft.history
        self._room = draft.history.room
        self._start = start
        self._limit = limit
        self._roomy = limit - self._room * FREED
        self._newest = newest
        self._before = before
        self._settled = newest[0].number if newest else len(self._history.turns)

    # What must stay

    def keep_frame(self) -> bool:
        """Whether the frame fits beside the words that hold against it."""
        history, draft = self._history, self.draft
        reply = history.unanswered_reply()
        for turn in history.task():
            self._keep(turn, Reason.TASK)
        for turn in history.latest_requests():
            self._keep(turn, Reason.REQUEST)
        if reply and reply.number not in draft.shown:
            draft.put(draft.brief(reply, Reason.LEAD))
        for turn in self._newest:
            for form in self._with_lead(draft.whole(turn, Reason.NEWEST)):
                draft.put(form)
        self._bare = draft.in_order()
        self.keep_words(WORDS_HELD, limit=None)
        return self._size().within(self._limit)

    def shorten_frame(self) -> bool:
        """Whether the frame fits once it is shortened, if need be without the other words."""
        for shown in (self.draft.in_order(), self._bare):
            self.draft.reset(shown)
            warnings = self._size() - self.draft.size
            if shorten_frame(self.draft, self._newest, self._limit - warnings):
                if self._newest:  # it is for this turn only, so nothing is saved for the next
                    self._roomy = self._limit - self._room * (FREED / 4)
                return True
        return False

    def keep_words(self, share: float, limit: Size | None) -> bool:
        """Newest first. Says whether the user's every turn since `start` is in view."""
        history, budget = self._history, self._room * share
        spent, _ = self._keep_newest(reversed(history.notes.values()), budget * NOTES, limit)
        return self._keep_newest(reversed(history.requests), budget - spent, limit)[1]

    def keep_long_texts(self, may_shorten: bool) -> bool:
        """Whether they stay as they were. If they cannot, the older one gives way first."""
        draft = self.draft
        texts = [pair for pair in self.long_texts() if pair[0].number >= self._start]
        before = draft.in_order()
        for turn, item in texts:
            for form in self._with_text(turn, item, self._before.shortened.get(item.place)):
                draft.put(form)
        if self._size().within(self._limit):
            return True
        draft.reset(before)
        for turn, item in texts if may_shorten else ():
            limit = self._roomy - (self._size() - draft.size)
            forms = self._with_text(turn, item, None)
            if turn in self._newest or draft.offer(forms, limit):
                continue
            text = item.with_earlier or item
            wanted = text.size - (draft.size + draft.growth(forms) - limit)
            wanted = Size(min(wanted.tokens, text.size.tokens), wanted.guard_bytes)
            if _LEAST_TEXT.within(wanted):
                edit = draft.shortened(turn, text, wanted, Reason.TOO_LARGE)
                draft.offer(self._with_text(turn, item, edit), self._limit)
        return False

    def long_texts(self) -> list[tuple[Turn, Item]]:
        """The two newest, newest first. A result too large to be whole costs one turn only."""
        task = self._history.task()
        beside_task = self._room - sum(
            (self.draft.shown[turn.number].size for turn in task), Size()
        )
        texts = [
            (turn, item)
            for turn, item in reversed(self._history.long_texts)
            if turn not in task
            if turn.voice is Voice.REQUEST
            or turn in self._newest
            or ((item.with_earlier or item).size + turn.frames).within(beside_task)
        ]
        return texts[:2]

    def keep_the_rest(self, depth: float, most: Size) -> View:
        """`depth` is the share of the spare room that recent steps and excerpts fill."""
        draft = self.draft
        self._roomy = self._roomy.at_most(most)
        self._restore_shortened()
        bare = draft.in_order()
        shortened = {
            place: edit
            for shown in bare
            for place, edit in shown.edits.items()
            if shown.reason in _PINNED and edit.reason in (Reason.TOO_LARGE, Reason.OLD_MEDIA)
            if shown.turn.number >= self._start
        } | {
            place: edit
            for place, edit in self._before.shortened.items()
            if any(place in shown.edits for shown in bare if shown.turn.number < self._start)
        }
        self._keep_steering()
        pool = self._fill(depth)
        self._warn()
        if not draft.size.within(self._limit):  # the record's size was only a guess
            draft.reset(bare)
            self._warn()
        return View(draft.in_order(), self._settled, shortened, pool)

    def keep_words_in(self, present: Sequence[Shown]) -> None:
        """Keep each of the user's turns that is in view now, whatever their share."""
        turns = [shown.turn for shown in reversed(present) if shown.turn.voice is Voice.REQUEST]
        self._keep_newest(turns, self._room, self._limit)
        self.keep_more_words()

    def keep_more_words(self) -> bool:
        return self.keep_words(WORDS, self._roomy)

    def _keep(self, turn: Turn, reason: Reason) -> None:
        if turn.number >= self._start:
            shown = self.draft.whole(turn, reason)
            places = (item.place for item in turn.items)
            before = self._before.shortened
            shown = self.draft.edited(shown, {at: before[at] for at in places if at in before})
            for form in self._with_lead(shown):
                self.draft.put(form)

    def _keep_newest(
        self, turns: Iterable[Turn], budget: Size, limit: Size | None
    ) -> tuple[Size, bool]:
        """Keep turns in brief until one does not fit. Gives their size, and whether all did."""
        draft, spent = self.draft, Size()
        for turn in turns:
            if turn.number < self._start:
                break
            present = draft.shown.get(turn.number)
            if present and present.reason is not Reason.WORDS:
                continue
            shown = present or draft.brief(turn, Reason.WORDS)
            if turn.voice is Voice.NOTE and draft.whole(turn, Reason.WORDS).size.within(
                budget - spent
            ):
                shown = draft.whole(turn, Reason.WORDS)
            forms = self._with_lead(shown)
            lead = draft.shown.get(turn.lead.number) if turn.lead else None
            size = sum((form.size for form in forms), Size())
            size += lead.size if lead and lead.reason is Reason.LEAD else Size()
            if not (spent + size).within(budget) or not draft.offer(forms, limit or _NO_LIMIT):
                return spent, False
            spent += size
        return spent, True

    def _with_lead(self, shown: Shown) -> list[Shown]:
        """A user turn needs the reply before it. The work before it comes too, if it is small."""
        lead = shown.turn.lead
        if lead is None or lead.number in self.draft.shown:
            return [shown]
        brief = self.draft.brief(lead, Reason.LEAD)
        needed = lead.voice is Voice.REPLY or self._history.is_small(brief.size)
        return [brief, shown] if needed else [shown]

    def _with_items(self, turn: Turn, items: Sequence[Item], reason: Reason) -> list[Shown]:
        """The forms that show these items of a turn whole."""
        present = self.draft.shown.get(turn.number)
        if present and present.reason in _FRAME:
            return []
        shown = self.draft.restored(present or self.draft.brief(turn, reason), items)
        return self._with_lead(replace(shown, reason=reason))

    def _with_text(self, turn: Turn, item: Item, edit: Edit | None) -> list[Shown]:
        forms = self._with_items(turn, [item], Reason.LONG_TEXT)
        if forms and edit:
            forms[-1] = self.draft.edited(forms[-1], {item.place: edit})
        return forms

    def _restore_shortened(self) -> None:
        """A text that was once too large is whole again as soon as there is plenty of room."""
        for shown in self.draft.in_order():
            items = [item for item in shown.turn.items if item.place in self._before.shortened]
            if items and shown.turn.number >= self._start and shown.reason in _PINNED:
                self.draft.offer([self.draft.restored(shown, items)], self._roomy)

    def _keep_steering(self) -> None:
        history, draft = self._history, self.draft
        limit = self._roomy.at_most(draft.size + self._room * STEERING)
        tools = sorted(history.small_calls.values(), key=lambda pair: _tokens(pair[1]))
        wanted = [
            *((turn, call.results, Reason.DOCUMENT) for turn, call in history.documents.values()),
            *((turn, call.results, Reason.TOOL) for turn, call in tools),
        ]
        summary = history.summary
        if summary and summary.number >= self._start:
            # It can stay only together with the user turn that answers it.
            answer = next((turn for turn in history.requests[:8] if turn.lead is summary), None)
            forms = self._with_items(summary, summary.items, Reason.SUMMARY)
            if answer and answer.number not in draft.shown:
                forms.append(draft.emptied(answer))
            if len(summary.text) > SHORT / 2 and (answer or summary.number in draft.shown):
                draft.offer(forms, limit)
        for turn, items, reason in wanted:
            if turn.number >= self._start:
                draft.offer(self._with_items(turn, items, reason), limit)

    # What fills the rest

    def _fill(self, depth: float) -> Pool:
        """Adds the record, recent steps and excerpts, and gives the pool for the next cut."""
        draft, record = self.draft, Record(self.draft, self._start)
        pool = self._before.pool.with_turns(self._history.turns)
        for_record = record.need((self._room * RECORD).at_most(self._roomy - draft.size))
        spare = (self._limit - draft.size - for_record) * depth
        target = self._roomy.at_most(draft.size + for_record + spare)
        # Where there are few old results to choose from, as in a chat, more steps stay whole.
        old = self._missing(pool.blocks)
        supply = Size(sum(block.tokens for block in old), sum(len(block.text) for block in old))
        recent = (self._room * RECENT).at_least(spare - supply)
        self._keep_recent((target - for_record).at_most(draft.size + recent), in_part=not old)
        record.add_lines((self._room * RECORD).at_most(self._roomy - draft.size))

        missing = self._missing(old)
        others = set(pool.blocks).difference(missing)
        in_view = [block for block in pool.blocks if block in others and self._is_in_view(block)]
        chosen, reserve, misses = [], self._room * RESERVE, 0
        for block in Ranking(pool).best_first(missing, self._seen(in_view)):
            if misses < _MISSES and record.add_excerpt(block, target):
                chosen.append(block)
                continue
            misses += 1
            reserve -= Size(block.tokens, len(block.text))
            if not Size().within(reserve) and misses >= _MISSES:
                break
            others.add(block)
        record.write()
        others.update(chosen)
        excerpts = [block for block in self._before.pool.excerpts if block.turn < self._start]
        blocks = [block for block in pool.blocks if block in others]
        return Pool(blocks, frozenset([*excerpts, *chosen]), pool.mentions, pool.turns)

    def _keep_recent(self, limit: Size, in_part: bool) -> None:
        """Whole turns, from the newest back. With `in_part`, also what fits of the next one."""
        history, draft = self._history, self.draft
        notes = set(history.notes.values())
        for number in range(self._settled - 1, self._start - 1, -1):
            turn, present = history.turns[number], draft.shown.get(number)
            if (present and present.reason in _FRAME) or (
                turn.voice is Voice.NOTE and turn not in notes
            ):
                continue
            reason = present.reason if present and present.reason in _STAYING else Reason.RECENT
            whole = draft.settled(turn, reason)
            forms = self._with_lead(whole)
            if draft.offer(forms, limit):
                self._settled = number
                continue
            if in_part and turn.items and turn.voice is not Voice.WORK and reason not in _PINNED:
                item = max(turn.items, key=lambda item: len(item.text))
                wanted = item.size - (draft.size + draft.growth(forms) - limit)
                can_part = len(item.text) > (LONG if turn.by_user else 0)
                if _LEAST_TEXT.within(wanted) and item.kind is Kind.TEXT and can_part:
                    reason = Reason.OLD_REPLY if turn.voice is Voice.REPLY else Reason.OLD_TEXT
                    edit = draft.shortened(turn, item, wanted, reason)
                    forms[-1] = draft.edited(whole, {item.place: edit})
                    if Size().within(draft.growth(forms)) and draft.offer(forms, limit):
                        self._settled = number
            return

    def _missing(self, blocks: Iterable[Block]) -> list[Block]:
        """The blocks that this cut can show as excerpts."""
        shown = self.draft.shown
        return [
            block
            for block in blocks
            if block.turn >= self._start
            if block.turn not in shown or is_removed(shown[block.turn], block.item)
        ]

    def _is_in_view(self, block: Block) -> bool:
        shown = self.draft.shown.get(block.turn)
        is_whole = shown is not None and block.item.place not in shown.edits
        return is_whole or (block.turn < self._start and block in self._before.pool.excerpts)

    def _seen(self, in_view: Iterable[Block]) -> set[str]:
        """The names and lines that the prompt shows already."""
        seen: set[str] = set()
        for block in in_view:
            seen.update(block.names, block.lines)
        return seen

    # An order is never shown as if it still stood

    def _outdated(self) -> list[tuple[Shown, Item]]:
        """The text of each request in view whose next request is not."""
        found = []
        for shown in self.draft.shown.values():
            following = self._history.request_after(shown.turn)
            after = self.draft.shown.get(following.number) if following else shown
            if (
                following
                and shown.reason is not Reason.BRIDGE
                and (not after or after.reason is Reason.BRIDGE)
            ):
                texts = [item for item in shown.turn.items if item.kind in (Kind.TEXT, Kind.MEDIA)]
                texts = [
                    item for item in texts if item.kind is Kind.TEXT or item.place in shown.edits
                ]
                if texts and shown.turn.number >= self._start:
                    found.append((shown, texts[-1]))
        return found

    def _size(self) -> Size:
        """The draft's, with the warnings that it will get."""
        tokens = self.draft.costs.of_marker(markers.TURNS_MISSING)
        warning = Size(tokens, json_bytes(markers.TURNS_MISSING))
        return self.draft.size + warning * len(self._outdated())

    def _warn(self) -> None:
        tokens = self.draft.costs.of_marker(markers.TURNS_MISSING)
        for shown, item in self._outdated():
            edits = surrounded(shown, item, "", markers.TURNS_MISSING, tokens, Reason.WARNED)
            self.draft.put(self.draft.edited(shown, edits))


_FRAME = (Reason.TASK, Reason.REQUEST, Reason.NEWEST)
_PINNED = (*_FRAME, Reason.LONG_TEXT)
_STAYING = (Reason.LONG_TEXT, Reason.WORDS, Reason.DOCUMENT, Reason.TOOL, Reason.SUMMARY)
_NO_LIMIT = Size(UNLIMITED * 2, UNLIMITED * 2)


def _tokens(call: Call) -> int:
    return sum(item.size.tokens for item in filter(None, [call.given, *call.results]))
