"""A prompt being put together, and the forms that a turn can take in it."""

from collections.abc import Iterable, Mapping, Sequence
from itertools import takewhile

from msgspec.structs import replace

from skein_proxy.trim import markers
from skein_proxy.trim.conversation import Kind, Message, Place, Role
from skein_proxy.trim.history import History
from skein_proxy.trim.report import FRAME, Edit, Fate, Reason, Shown, Trim
from skein_proxy.trim.shorten import end_of, shorten_arguments, shorten_end, shorten_text, start_of
from skein_proxy.trim.size import UNLIMITED, Costs, Size, json_bytes
from skein_proxy.trim.steps import LONG, SHORT, Item, Turn, Voice

LEAST_TEXT = Size(64, 256)  # a long text is not worth showing in less

_REPLY_END = 160  # characters that are left of an old reply
_REASONING = (Kind.REASONING, Kind.THINK)


class Draft:
    """The turns in view, by number, and the size of the prompt that they make."""

    def __init__(self, history: History, costs: Costs, fixed: Size, shown: Iterable[Shown]) -> None:
        self.history = history
        self.costs = costs
        self._fixed = fixed
        self.reset(shown)

    def reset(self, shown: Iterable[Shown]) -> None:
        self.shown = {each.turn.number: each for each in shown}
        self.size = sum((each.size for each in self.shown.values()), self._fixed)

    def in_order(self) -> list[Shown]:
        return [self.shown[number] for number in sorted(self.shown)]

    def put(self, shown: Shown) -> None:
        self.size += self.growth([shown])
        self.shown[shown.turn.number] = shown

    def growth(self, forms: Iterable[Shown]) -> Size:
        """What putting these in would add."""
        size = Size()
        for form in forms:
            present = self.shown.get(form.turn.number)
            size += form.size - present.size if present else form.size
        return size

    def offer(self, forms: Sequence[Shown], limit: Size | None = None) -> bool:
        """Put all of these in if they fit, and otherwise none."""
        fits = limit is None or (self.size + self.growth(forms)).within(limit)
        if fits:
            for form in forms:
                self.put(form)
        return fits

    def size_of(self, turn: Turn, item: Item) -> Size:
        edit = self.shown[turn.number].edits.get(item.place)
        return edit.size if edit else item.size

    def _shows_earlier(self, note: Item) -> bool:
        """Whether the result that a note points at is in view, in its place or at another note."""
        for shown in self.shown.values():
            for item in shown.turn.items:
                edit = shown.edits.get(item.place)
                if item is note.earlier and (edit is None or item.text in edit.text):
                    return True
                is_other_note = item.earlier is note.earlier and item is not note
                if is_other_note and edit and edit.reason is Reason.REPEAT:
                    return True
        return False

    def as_trim(self, messages: Sequence[Message], size: Size, whole: Size) -> Trim:
        """The draft message by message."""
        history, in_order = self.history, self.in_order()
        opening = takewhile(lambda pair: pair[1].role is not Role.ASSISTANT, enumerate(messages))
        kept = {index: Reason.FIXED for index, each in opening if each.role is Role.SYSTEM}
        # The frame has moved on since the last cut gave its reasons.
        frame = dict.fromkeys(history.newest_step(), Reason.NEWEST)
        frame |= dict.fromkeys(history.latest_requests(), Reason.REQUEST)
        frame |= dict.fromkeys(history.task(), Reason.TASK)
        edits: dict[int, dict[int, Edit]] = {}
        parted: dict[int, Role] = {}
        for shown in in_order:
            reason = Reason.RECENT if shown.reason in FRAME else shown.reason
            for index in shown.turn.messages:
                if index in kept:
                    del parted[index]  # both of its turns are here
                elif messages[index].role is Role.USER and messages[index].answers:
                    parted[index] = Role.TOOL if shown.turn.voice is Voice.WORK else Role.USER
                kept[index] = frame.get(shown.turn, reason)
            for (index, number), edit in shown.edits.items():
                edits.setdefault(index, {})[number] = edit
        for index, pieces in edits.items():
            reasons = (edit.reason for edit in pieces.values())
            kept[index] = max(reasons, key=lambda each: list(Fate).index(each.fate))
        kept = dict(sorted((kept | dict.fromkeys(parted, Reason.PARTED)).items()))
        return Trim(size, whole, len(messages), kept, edits, parted, in_order, history.turns)

    # The forms of a turn

    def with_lead(self, shown: Shown) -> list[Shown]:
        """A user turn needs the reply before it. The work before it comes too, if that is small."""
        lead = shown.turn.lead
        if lead is None or lead.number in self.shown:
            return [shown]
        brief = self.brief(lead, Reason.LEAD)
        needed = lead.voice is Voice.REPLY or self.history.is_small(brief.size)
        return [brief, shown] if needed else [shown]

    def whole(self, turn: Turn, reason: Reason) -> Shown:
        return self.restored(Shown(turn, {}, Size(), reason), turn.items)

    def settled(self, turn: Turn, reason: Reason) -> Shown:
        """Whole but for its reasoning."""
        whole = self.whole(turn, reason)
        return self.edited(whole, self.without_reasoning(turn))

    def brief(self, turn: Turn, reason: Reason) -> Shown:
        """The least that is worth showing: whole calls and short words, and little of the rest."""
        edits = self.without_reasoning(turn)
        for item in turn.items:
            edit = self._brief(turn, item)
            if edit and not item.size.within(edit.size):
                edits[item.place] = edit
        return self.edited(Shown(turn, {}, Size(), reason), edits)

    def emptied(self, turn: Turn) -> Shown:
        """A user turn that stays only so that roles alternate."""
        shown = self.brief(turn, Reason.BRIDGE)
        stubs = ((item, self._stub(item, markers.REMOVED, Reason.BRIDGE)) for item in turn.items)
        edits = {
            item.place: stub
            for item, stub in stubs
            if item.kind is Kind.TEXT and len(item.text) > len(stub.text)
        }
        return self.edited(shown, edits) if edits else replace(shown, reason=Reason.WORDS)

    def restored(self, shown: Shown, items: Iterable[Item]) -> Shown:
        """With these items whole. A note that points at a missing result gets that result."""
        edits = dict(shown.edits)
        for item in items:
            edits.pop(item.place, None)
            if item.earlier and not self._shows_earlier(item):
                both = item.with_earlier()
                edits[item.place] = Edit(both.text, both.size, Reason.REPEAT)
        return self.edited(replace(shown, edits={}), edits)

    def edited(self, shown: Shown, edits: Mapping[Place, Edit]) -> Shown:
        """With these edits too, and sized afresh."""
        turn, edits = shown.turn, {**shown.edits, **edits}
        old = turn.number < self.history.last_by_user
        tokens, guard_bytes = turn.frames.tokens, turn.frames.guard_bytes
        for item in turn.items:
            edit = edits.get(item.place)
            size = edit.size if edit else item.old_size if old else item.size
            tokens += size.tokens
            guard_bytes += size.guard_bytes
        return Shown(
            turn, edits, Size(tokens, guard_bytes), shown.reason, shown.recorded, shown.excerpts
        )

    # The edits of an item

    def without_reasoning(self, turn: Turn) -> dict[Place, Edit]:
        """Removed reasoning is empty, because a model would copy a marker as its own thought."""
        thoughts = [item for item in turn.items if item.kind in _REASONING]
        old = turn.number < self.history.last_by_user
        if all((item.old_size if old else item.size) == Size() for item in thoughts):
            return {}  # the template hides it already
        return {item.place: edit_of(item, "", 0, Reason.OLD_REASONING) for item in thoughts}

    def without_media(self, item: Item) -> Edit:
        stub = self._stub(item, markers.MEDIA_REMOVED, Reason.OLD_MEDIA)
        frame = Size(0, markers.TEXT_PART_BYTES if item.size.guard_bytes else 0)
        return replace(stub, size=stub.size + frame)

    def shortened(self, turn: Turn, item: Item, wanted: Size, reason: Reason) -> Edit:
        """`item` within `wanted`, or as near as its marker allows."""
        if item.kind is Kind.MEDIA:
            return self.without_media(item)
        # A meter that has no limit must not decide where the cut falls.
        room = self.history.room
        is_guarded = item.size.guard_bytes and room.guard_bytes < UNLIMITED // 2
        wanted = Size(
            wanted.tokens
            if room.tokens < UNLIMITED // 2
            else max(wanted.tokens, item.size.tokens * 2),
            wanted.guard_bytes if is_guarded else UNLIMITED,
        )
        if item.kind is Kind.ARGUMENTS:
            text = shorten_arguments(item.text, item.counts, wanted)
            return edit_of(item, text, min(wanted.tokens, len(text.encode())), reason)
        if _is_the_models(turn, item):
            text, kept = shorten_end(item.text, item.counts, wanted - Size(0, 2))
            return edit_of(item, text, kept.tokens, reason)
        gap = self.gap()
        text, kept = shorten_text(item.text, item.counts, wanted - gap)
        return edit_of(item, text, kept.tokens + gap.tokens, reason)

    def gap(self) -> Size:
        return Size(self.costs.of_marker(markers.SHORTENED), json_bytes(markers.SHORTENED))

    def _brief(self, turn: Turn, item: Item) -> Edit | None:
        if item.kind is Kind.MEDIA:
            return self.without_media(item)
        if item.kind is Kind.RESULT and turn.voice is Voice.WORK:
            return self._stub(item, markers.REMOVED, Reason.OLD_RESULT)
        if _is_the_models(turn, item):
            if turn.is_call(item) or len(item.text) <= _REPLY_END:
                return None
            text = end_of(item.text, _REPLY_END)
            return edit_of(item, text, item.tokens_in(text), Reason.OLD_REPLY)
        if item.kind in (Kind.TEXT, Kind.RESULT) and len(item.text) > LONG:
            head, tail = start_of(item.text, SHORT // 2), end_of(item.text, SHORT // 2)
            tokens = item.tokens_in(head + tail) + self.gap().tokens
            return edit_of(item, head + markers.SHORTENED + tail, tokens, Reason.OLD_TEXT)
        return None

    def _stub(self, item: Item, marker: str, reason: Reason) -> Edit:
        return edit_of(item, marker, self.costs.of_marker(marker), reason)


def edit_of(item: Item, text: str, tokens: int, reason: Reason) -> Edit:
    return Edit(text, Size(tokens, json_bytes(text) if item.size.guard_bytes else 0), reason)


def surrounded(
    shown: Shown, item: Item, before: str, after: str, tokens: int, reason: Reason
) -> dict[Place, Edit]:
    """An edit that puts text, of that many tokens, around what is shown of `item`."""
    present = shown.edits.get(item.place) or Edit(item.text, item.size, reason)
    if present.reason.fate is Fate.SHORTENED:
        reason = present.reason
    text = before + present.text + after
    return {item.place: edit_of(item, text, present.size.tokens + tokens, reason)}


def is_removed(shown: Shown, item: Item) -> bool:
    edit = shown.edits.get(item.place)
    return edit is not None and edit.reason in (Reason.OLD_RESULT, Reason.RECORD)


def _is_the_models(turn: Turn, item: Item) -> bool:
    return item.kind is Kind.TEXT and turn.voice in (Voice.REPLY, Voice.WORK)
