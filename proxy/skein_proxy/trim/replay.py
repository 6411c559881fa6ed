"""When to cut.

The history is replayed from its start, one step at a time, and cut whenever it passes the limit. A
cut goes deep and is then left alone until the prompt is full again. So a longer history repeats
every earlier cut exactly, the server's prompt cache stays warm, and nothing has to be stored.

A cut that had to shorten the newest step holds for that one turn. The next step is added to the
prompt as it was before that cut, so what the oversized step pushed out can return.

A very long history has eras, whose starts follow from its texts' sizes alone. Each begins with a
cut that owes nothing to earlier ones, so a replay need make no cuts before the last era.
"""

import copy
import dataclasses
from collections.abc import Mapping, Sequence
from itertools import accumulate, pairwise, takewhile

from skein_proxy.trim.conversation import Kind, Message, Role
from skein_proxy.trim.cut.draft import Draft
from skein_proxy.trim.cut.driver import Layout, cut, with_more
from skein_proxy.trim.cut.table import NEW_DEFINITIONS, RECALL
from skein_proxy.trim.history.facts import Facts
from skein_proxy.trim.history.splitting import turns_of
from skein_proxy.trim.history.steps import Turn, Voice
from skein_proxy.trim.material.rank import Stock
from skein_proxy.trim.material.selection import Keep
from skein_proxy.trim.policy import POLICY
from skein_proxy.trim.render.placing import shown_as
from skein_proxy.trim.render.shown import Shown
from skein_proxy.trim.report import Reason
from skein_proxy.trim.size import Costs, Size

_MESSAGE_FRAME = 8  # tokens
_WORK = (Kind.RESULT, Kind.ARGUMENTS, Kind.INPUT, Kind.MEDIA)


class Replay:
    """A history and its prompt, step by step. Sizes leave out the system prompt and tools."""

    def __init__(
        self, costs: Costs, room: Size, folder: str, definitions: Mapping[str, str]
    ) -> None:
        self.facts, self.prompt, self.is_squeezed = Facts(room, folder), Layout(), False
        self._draft = Draft(
            self.facts, costs, definitions
        )  # it holds what one cut hands to the next
        # The prompt as it was before a cut that had to shorten the newest step.
        self._before_oversized: Layout | None = None
        self._tokens = 0, 0  # in all messages so far, before the last step and with it

    def fork(self, costs: Costs, definitions: Mapping[str, str]) -> "Replay":
        """A copy that can go on by itself."""
        twin = copy.copy(self)
        twin.facts, twin.prompt = self.facts.fork(), _copy_of(self.prompt)
        twin._draft = dataclasses.replace(
            self._draft, facts=twin.facts, costs=costs, definitions=definitions
        )
        self._draft.library.rewind(len(self.facts.turns))
        return twin

    def era_starts(self, messages: Sequence[Message], steps: Sequence[range]) -> set[int]:
        """Return the positions, among these next steps, of those that begin an era."""
        length = max(POLICY.era, POLICY.era_rooms * self.facts.room_in_tokens)
        sizes = (self._tokens_in(messages, step) for step in steps[:-1])
        starts = (self._tokens[0], *accumulate(sizes, initial=self._tokens[1]))
        return {
            at for at, (old, new) in enumerate(pairwise(starts)) if new // length > old // length
        }

    def take_in(self, messages: Sequence[Message], steps: Sequence[range]) -> list[Turn]:
        """Add a step, and any prefill after it, to the facts but not to the prompt."""
        self._tokens = self._tokens[1], self._tokens[1] + self._tokens_in(messages, steps[0])
        terms = self._draft.costs, self.facts.room, self.facts.has_calls
        turns = [turn for step in steps for turn in turns_of(messages, step, *terms)]
        if steps[0].start == 0 and messages[0].role is not Role.ASSISTANT:
            turns = [turn for turn in turns if turn.voice is not Voice.NOTE]  # the system prompt
        self.facts.add(turns)
        return turns

    def add(self, messages: Sequence[Message], steps: Sequence[range], begins_era: bool) -> None:
        """Add a step to the prompt, and cut if that makes it too large."""
        facts, since = self.facts, self.facts.last_by_user
        if not (turns := self.take_in(messages, steps)):
            return
        before = _copy_of(self._before_oversized) if self._before_oversized else self.prompt
        self._append(before, turns, since)
        self.prompt = before
        if begins_era:
            old, stock = self._draft, self._new_stock()
            self._draft = Draft(facts, old.costs, old.definitions, library=old.library, stock=stock)
            self.prompt = self._cut(Layout())
            self._before_oversized, self.is_squeezed = None, False
            return
        is_asked = any(turn.voice is Voice.REQUEST for turn in facts.newest)
        rows = [*RECALL] if is_asked and before.seam is not None else []
        if any(call.name in self._draft.definitions for turn in turns for call in turn.calls):
            rows.append(NEW_DEFINITIONS)
        if rows and before.size.within(facts.room):
            self.prompt = with_more(self._draft, before, rows)
        if not self.prompt.size.within(facts.room):
            self.prompt = self._cut(before)
            recent = (
                self._draft.pushed_out
                if self._before_oversized
                else facts.turns[before.seam : turns[0].number]
            )
            self._before_oversized = before if any(map(self._is_shortened, facts.newest)) else None
            self._draft.pushed_out = (
                recent[-POLICY.furthest_turns :] if self._before_oversized else ()
            )

    def squeeze(self, most: Size) -> None:
        """Cut old material to bring the prompt nearer to `most`, unless that shortens a text."""
        old = self.prompt
        if self._before_oversized is None and not old.size.within(most) and self.facts.turns:
            new = self._cut(old, most)
            shortened = (what for what, keep in new.kept.items() if keep.edit and what in old.kept)
            is_intact = all(old.kept[what].edit for what in shortened)
            if is_intact and new.size.share_of(most) < old.size.share_of(most):
                self.prompt, self.is_squeezed = new, True

    def uncut(self) -> list[Shown]:
        """Return every turn of the history, whole."""
        return [shown_as(self._draft, turn, {}, Reason.RECENT) for turn in self.facts.turns]

    def _append(self, prompt: Layout, turns: Sequence[Turn], since: int) -> None:
        """Add whole turns to a prompt. `since` is where the user last spoke before them."""
        draft = dataclasses.replace(self._draft, kept=prompt.kept)
        # Once the user speaks again, the template may hide the reasoning in between.
        aged = range(since, turns[0].number) if self.facts.last_by_user != since else ()
        for old in filter(None, map(prompt.shown.get, aged)):
            new = shown_as(draft, old.turn, old.edits, old.reason, old.traces)
            prompt.shown[old.turn.number], prompt.size = new, prompt.size + new.size - old.size
        for turn in turns:
            keeps = [
                draft.item(item) if item.earlier else Keep(item, Size()) for item in turn.items
            ]
            prompt.kept |= {
                keep.what: keep for keep in (Keep(turn, Size(), None, Reason.RECENT), *keeps)
            }
            edits = {
                item.place: keep.edit
                for item, keep in zip(turn.items, keeps, strict=True)
                if keep.edit
            }
            prompt.shown[turn.number] = shown_as(draft, turn, edits, Reason.RECENT)
            prompt.size += prompt.shown[turn.number].size

    def _cut(self, before: Layout, squeeze: Size | None = None) -> Layout:
        carried, facts = self._draft, self.facts
        carried.candidates = carried.candidates.with_turns(facts)
        carried.stock = carried.stock.with_turns(facts)
        draft, prompt = cut(carried, before, squeeze)
        carried.stock = carried.stock.pruned(
            draft.blocks_in_view(),
            draft.ranking.runners_up(),
            max(facts.room_in_tokens, POLICY.reserve),
        )
        return prompt

    def _new_stock(self) -> Stock:
        """An era's first cut takes its working set from the last two rooms of history."""
        turns, most = self.facts.turns, 2 * self.facts.room_in_tokens
        sizes = (
            sum((item.size for item in turn.items), turn.frames).tokens for turn in reversed(turns)
        )
        count = sum(1 for _ in takewhile(lambda tokens: tokens < most, accumulate(sizes)))
        return Stock(turns=max(len(turns) - count - 1, 0))

    def _is_shortened(self, turn: Turn) -> bool:
        """Return True if one of the turn's calls or results is not whole in the prompt."""
        keeps = (self.prompt.kept.get(item) for item in turn.items if item.kind in _WORK)
        return turn.voice is Voice.WORK and any(
            not keep or (keep.edit and keep.edit.reason is Reason.TOO_LARGE) for keep in keeps
        )

    def _tokens_in(self, messages: Sequence[Message], step: range) -> int:
        counts = self._draft.costs.counts
        pieces = (piece for index in step for piece in messages[index].pieces)
        return len(step) * _MESSAGE_FRAME + sum(sum(counts[piece.text]) for piece in pieces)


def _copy_of(prompt: Layout) -> Layout:
    return Layout(dict(prompt.kept), dict(prompt.shown), prompt.size, prompt.seam)
