"""The passes of a cut. Each proposes one kind of material, best first, and changes nothing.

`table` gives their order and their budgets. A pass goes on only after the driver has accepted
or refused its last proposal, so `draft.kept` and `draft.left` are always up to date.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import islice

from skein_proxy.calls.record import Author
from skein_proxy.trim import markers
from skein_proxy.trim.conversation import REASONING, Kind
from skein_proxy.trim.cut.draft import Draft, Proposal, Proposals
from skein_proxy.trim.history.steps import Item, Turn, Voice
from skein_proxy.trim.material.blocks import Block
from skein_proxy.trim.material.journal import Entry, Form, entries_of
from skein_proxy.trim.material.selection import ChangedFile, Definition, Heading, Keep, Thing
from skein_proxy.trim.policy import POLICY
from skein_proxy.trim.report import Reason
from skein_proxy.trim.size import Size, bulk, json_bytes

_NEWEST = 100  # notes, or edits, that a pass looks at
_SMALL_ENTRY = 160  # characters. If one of these does not fit, the budget is spent.
_HEADING = Size(20, 160)  # the line that says where an excerpt is from


def frame_at_its_least(draft: Draft) -> Proposals:
    """The frame's messages, calls and newest image, with markers for its long texts.

    If even that does not fit, the calls are shortened to leave the texts their share.
    """
    facts = draft.facts
    turns = [*facts.frame(), *filter(None, [facts.unanswered])]
    proposal = [keep for turn in turns for keep in draft.minimal(turn)]
    proposal += map(draft.item, _items(facts.newest, Kind.MEDIA)[-1:])
    if not draft.fits(proposal):
        texts = _items(facts.frame(), Kind.TEXT, Kind.RESULT, Kind.ARGUMENTS, Kind.INPUT)
        rigid = [item for item in texts if facts.turns[item.turn].is_always_whole(item)]
        budget = sum((item.size for item in rigid), draft.left - draft.cost(proposal))
        shares = _shares({item: item.size for item in texts}, budget)
        proposal += [
            draft.fitted(item, share - item.size) for item, share in shares if item in rigid
        ]
    yield proposal


def parallel_calls(draft: Draft) -> Proposals:
    """A line for each call of the newest step that had to be folded, the last one first."""
    calls = (call for turn in reversed(draft.facts.parallel) for call in turn.calls)
    return (draft.entries(draft.entries_of(call)[:1]) for call in calls)


def frame(draft: Draft) -> Proposals:
    """The frame whole. If it does not fit, its largest texts are cut down to one size."""
    facts, turns = draft.facts, draft.facts.frame()
    old = _items(
        (turn for turn in turns if turn.interrupts and turn not in facts.newest), Kind.MEDIA
    )
    items = [item for turn in turns for item in turn.items if item.kind not in REASONING]
    items = [item for item in items if not (item in old or facts.gives_way(item))]
    images = [item for item in reversed(items) if item.kind is Kind.MEDIA]
    for proposal in (list(map(draft.item, items)), [_as_before(draft, item) for item in items]):
        if draft.fits(proposal):
            yield from (proposal, list(map(draft.item, _items(facts.newest, *REASONING))))
            return
    # What the user sent stays whole while it takes no more than half.
    requests = [turn for turn in turns if turn.voice is Voice.REQUEST]
    asked = [draft.item(item) for item in _items(requests, Kind.TEXT) if item in items]
    attached = (item for item in images if facts.turns[item.turn] in requests)
    for proposal in (asked, *([draft.item(item)] for item in attached)):
        if draft.cost(proposal).within(draft.left * (1 / 2)):
            yield proposal
    texts = {item: draft.item(item) for item in items if item.kind is not Kind.MEDIA}
    yield list(texts.values())
    sizes = {item: keep.size for item, keep in texts.items() if item not in draft.kept}
    yield from ([draft.fitted(item, share)] for item, share in _shares(sizes, draft.left))
    yield from ([draft.item(item)] for item in images)


def words(draft: Draft) -> Proposals:
    """The user's short turns, newest first, each with the end of the reply before it.

    First, in part of the budget, come the notes: system messages and reminders in mid-conversation.
    Of those that differ only in their numbers, the newest is enough.
    """
    floor = draft.left * (1 - POLICY.notes)
    for note in islice(reversed(draft.facts.notes.values()), _NEWEST):
        extra = draft.left - floor - draft.cost(draft.minimal(note))
        texts = _items([note], Kind.TEXT)
        proposal = draft.minimal(note) + [draft.fitted(item, extra) for item in texts]
        if _is_worth_showing(draft, extra) or not any(keep.edit for keep in proposal):
            yield proposal if draft.fits(proposal) else []
    yield from map(draft.minimal, reversed(draft.facts.short_requests))


def words_in_view(draft: Draft) -> Proposals:
    """In a cut that only makes room for a reply: the user's short turns that were in view."""
    turns = reversed(draft.facts.short_requests) if draft.is_squeeze else ()
    return map(draft.minimal, filter(draft.previous.__contains__, turns))


def relayed_words(draft: Draft) -> Proposals:
    """The user's words inside tool results, newest first. Blocks that name no user come last."""
    calls = islice(reversed(draft.facts.relayed.values()), _NEWEST)
    for call in sorted(calls, key=lambda call: not call.is_from_user):
        own = [entry for entry in draft.entries_of(call) if entry.form is Form.RELAYED]
        yield from [whole] if draft.fits(whole := draft.entries(own)) else map(draft.entry, own)


def attached_images(draft: Draft) -> Proposals:
    """The images in the user's turns that are in view, newest first.

    Those that follow a tool's result come last.
    """
    in_view = filter(draft.kept.__contains__, draft.facts.requests[-POLICY.furthest_turns :])
    turns = sorted(in_view, key=lambda turn: not turn.interrupts)
    return ([draft.item(item)] for item in _items(turns, Kind.MEDIA)[::-1])


def changed_files(draft: Draft) -> Proposals:
    """The names of the changed files, the latest change first."""
    paths = reversed(draft.facts.files.written)
    return (
        [Keep(ChangedFile(path), Size(int(bulk(path)) + 1, json_bytes(path)))] for path in paths
    )


def long_texts(draft: Draft) -> Proposals:
    """The two newest long results or pastes that are still current, counting the newest step's.

    One that does not fit whole is shortened enough to free part of the room.
    """
    for item in draft.facts.newest_long_texts()[:2]:
        minimal = draft.minimal(draft.facts.turns[item.turn])
        yield from ([*minimal, keep] for keep in (draft.item(item), _as_before(draft, item)))
        extra = draft.left - draft.cost(minimal) - draft.facts.room * POLICY.freed
        if item not in draft.kept and _is_worth_showing(draft, extra):
            yield [*minimal, draft.fitted(item, extra)]


def texts_in_rotation(draft: Draft) -> Proposals:
    """After a text that was in view is read again: the other long texts that were in view.

    The model is going back and forth between them, and would read each that goes.
    """
    facts, texts = draft.facts, draft.facts.newest_long_texts()
    new = _items(facts.newest, Kind.RESULT)
    old = {each.text for each in draft.previous if isinstance(each, Item) and each not in new}
    if any(item in new and item.text in old for item in texts):
        for item in filter(draft.previous.__contains__, texts):
            yield [*draft.minimal(facts.turns[item.turn]), _as_before(draft, item)]


def last_replies(draft: Draft) -> Proposals:
    """Once an old paste of prose has given way: the last few replies, and then that paste."""
    facts = draft.facts
    pastes = [item for item in _items(facts.task(), Kind.TEXT) if facts.gives_way(item)]
    if pastes := [item for item in pastes if item.author is Author.USER]:
        turns = reversed(facts.turns[-POLICY.recent_turns :])
        yield from (draft.whole(turn) for turn in turns if turn.voice is Voice.REPLY)
        yield from ([draft.item(item)] for item in pastes)


def milestones(draft: Draft) -> Proposals:
    """The lines of the latest run of the tests, the latest commit and the latest push."""
    calls = sorted(draft.facts.milestones.values(), key=lambda call: -call.number)
    return (draft.entries(draft.entries_of(call)[:1]) for call in calls)


def later_changes(draft: Draft) -> Proposals:
    """The edits of files whose reads are in view, since those lose the lines that were replaced."""
    facts, true = draft.facts, set(draft.candidates.entries)
    reads = (facts.turns[each.turn].call_of(each) for each in draft.kept if isinstance(each, Item))
    events = (each for call in reads if call for each in islice(facts.files.since(call), _NEWEST))
    edits = {event.call for event in events if event.call}
    for edit in sorted(edits, key=lambda edit: -edit.number):
        yield draft.entries(filter(true.__contains__, draft.entries_of(edit)))


def journal(draft: Draft) -> Proposals:
    """The journal as it was, with the best of the new entries.

    When that is too large it is thinned: the best are chosen afresh. The same happens if much
    that a crowded prompt pushed out would fit again.
    """
    most, previous = draft.left, draft.previous
    offers = {
        each: draft.entry(each) for each in draft.candidates.entries if _may_tell(draft, each)
    }
    best = _within(draft, offers, most * POLICY.thinned)
    grown = {
        # An old entry gains no heading, which would change the cached text.
        entry: [keep for keep in proposal if not _is_new_heading(draft, entry, keep.what)]
        for entry, proposal in offers.items()
        if entry in previous or (entry in best and entry.item in previous)
    }
    missed = draft.cost([keep for entry in best if entry not in grown for keep in best[entry][:1]])
    can_grow = len(_within(draft, grown, most)) == len(grown) and missed.within(most * (1 / 2))
    yield from (grown if can_grow and previous else best).values()


def new_definitions(draft: Draft) -> Proposals:
    """The description of each shortened tool that the newest step calls, unless it is in view."""
    in_view = {each.name for each in draft.kept if isinstance(each, Definition)}
    return _definitions(draft, draft.facts.newest, in_view)


def definitions(draft: Draft) -> Proposals:
    """The descriptions of the shortened tools that have been called lately."""
    return _definitions(draft, draft.facts.turns[-POLICY.recent_turns :], set())


def pushed_out(draft: Draft) -> Proposals:
    """The recent turns that an oversized step pushed out, now that it is old: all, or none."""
    yield [keep for turn in draft.pushed_out for keep in draft.whole(turn)]


def excerpts(draft: Draft) -> Proposals:
    """The lines of old results and edits that the next actions are most likely to use."""
    return (_excerpt(draft, blocks, 1 - beside) for blocks, beside in draft.ranking.best_first())


def recent_turns(draft: Draft) -> Proposals:
    """Whole turns, newest first, and then the last sentences of the first one that does not fit."""
    notes = set(draft.facts.notes.values())
    turns = reversed(draft.facts.turns[-POLICY.furthest_turns :])
    for turn in (each for each in turns if each.voice is not Voice.NOTE or each in notes):
        if not draft.fits(whole := draft.whole(turn)):
            yield from (draft.entry(each) for each in entries_of(turn)[::-1] if each.call is None)
            return
        yield whole


def _items(turns: Iterable[Turn], *kinds: Kind) -> list[Item]:
    return [item for turn in turns for item in turn.items if item.kind in kinds]


def _definitions(draft: Draft, turns: Sequence[Turn], in_view: set[str]) -> Proposals:
    """Each goes in its call's result, or in the newest one if that call is folded."""
    kept = [turn for turn in turns if turn in draft.kept and turn.results]
    for call in (call for turn in reversed(turns) for call in turn.calls if kept):
        if (text := draft.definitions.get(call.name)) and call.name not in in_view:
            in_view.add(call.name)
            is_in_view = call.results and draft.facts.turns[call.turn] in kept
            host = call.results[-1] if is_in_view else kept[-1].results[-1]
            size = draft.costs.of_marker(text) + draft.costs.of_marker(markers.DEFINITION)
            yield [Keep(Definition(call.name, host), size)]


def _as_before(draft: Draft, item: Item) -> Keep:
    """Keep a text as the last cut shortened it, so that the cache holds; otherwise whole."""
    keep = draft.previous.get(item)
    return keep if keep and keep.edit and keep.edit.reason is Reason.TOO_LARGE else draft.item(item)


def _shares(sizes: Mapping[Item, Size], budget: Size) -> Iterator[tuple[Item, Size]]:
    """An equal share for each text, with part of the budget left free.

    What a small text does not need goes to the larger ones.
    """
    budget = budget.at_least(Size()) * (1 - POLICY.freed)
    for done, item in enumerate(sorted(sizes, key=lambda item: sizes[item].share_of(budget))):
        yield item, (share := budget * (1 / (len(sizes) - done)))
        budget -= sizes[item].at_most(share)


def _is_worth_showing(draft: Draft, size: Size) -> bool:
    return (draft.facts.room * POLICY.worth_showing).within(size)


def _is_new_heading(draft: Draft, entry: Entry, what: Thing) -> bool:
    is_new = entry in draft.previous and what not in draft.previous
    return is_new and isinstance(what, Entry) and what.item.turn <= entry.item.turn


def _may_tell(draft: Draft, entry: Entry) -> bool:
    """Return False for an entry that would bring back a short user turn that was left out.

    Those go oldest first, so that an order is never shown without the turn that withdrew it.
    """
    turn = draft.facts.turns[entry.item.turn]
    request = draft.facts.request_after(turn) if turn.voice is Voice.REPLY else turn
    return not request or request in draft.kept or not request.is_short_request


def _within(draft: Draft, offers: Mapping[Entry, Proposal], budget: Size) -> dict[Entry, Proposal]:
    """The first offers that fit the budget together. A large one is passed over."""
    paid, taken = set[Thing](), {}
    for entry, proposal in offers.items():
        if (cost := draft.cost(proposal, paid)).within(budget):
            budget, taken[entry] = budget - cost, proposal
            paid.update(keep.what for keep in proposal)
        elif len(entry.text) <= _SMALL_ENTRY:
            break
    return taken


def _excerpt(draft: Draft, blocks: Sequence[Block], gaps: int) -> Proposal:
    first, gap = blocks[0], draft.costs.of_marker(markers.GAP)
    keeps = [Keep(each, Size(each.tokens, json_bytes(each.text) + 2)) for each in blocks]
    keeps[0].size += gap * gaps
    source = first.source
    label = source.change.path if source.change else source.call.record.label
    if first.heading:
        keeps.append(
            Keep(first.heading, Size(first.heading.tokens, json_bytes(first.heading.text)) + gap)
        )
    return [*keeps, Keep(Heading(label, source.item.kind), _HEADING)]
