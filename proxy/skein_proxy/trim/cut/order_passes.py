"""The passes for the orders in force, and for what else steers the work."""

from collections.abc import Iterator, Mapping
from itertools import islice

from skein_proxy.calls.paths import short_paths
from skein_proxy.trim import markers
from skein_proxy.trim.cut.draft import Draft, Proposal, Proposals
from skein_proxy.trim.history.orders import Order
from skein_proxy.trim.material.journal import entries_of
from skein_proxy.trim.material.orders import (
    Cues,
    Reading,
    parts_of,
    plain_size,
    size_in,
    to_do_lists,
    with_gaps,
)
from skein_proxy.trim.material.selection import Focus, Keep, Quoted, edit_of
from skein_proxy.trim.policy import POLICY
from skein_proxy.trim.report import Reason
from skein_proxy.trim.size import Size

_MOST_JOBS = 8
_TRIES = (0.9, 0.75, 0.5)  # shares of an order's budget
_STEADY = 1.25  # a selection stays while its share changes by less than this factor


def steering(draft: Draft) -> Proposals:
    """The to-do list, the handles of running jobs, and the agent's own summary."""
    facts, call = draft.facts, draft.facts.orders.to_do_call
    is_in_view = call and call.record.is_whole_list and facts.turns[call.turn] in draft.kept
    for text in () if is_in_view else to_do_lists(facts.orders.to_do.values()):
        if call and (size := plain_size(text)).within(draft.left * (1 / 2)):
            yield [Keep(Quoted(markers.TO_DO, text, call), size)]
            break
    for call in islice(reversed(facts.jobs.values()), _MOST_JOBS):
        yield draft.entries(draft.entries_of(call))
    yield draft.entries(entries_of(facts.summary)) if facts.summary else []


def orders(draft: Draft) -> Proposals:
    """Each order that is out of view: whole if its share allows, and else its best parts."""
    facts, weights = draft.facts, draft.facts.orders.weights()
    wanted = {
        order: weight
        for order, weight in weights.items()
        if weight >= POLICY.least_order and not _is_in_view(draft, order)
        if not (order.path and order.call and facts.files.is_deleted(order.call))
    }
    cues = Cues.of(facts) if wanted else None
    for order, share in _shares(draft, wanted):
        if draft.cost(whole := _whole(draft, order)).within(share):
            yield whole
        elif cues and (facts.room * POLICY.worth_showing).within(share * 2):
            # The markers and the indent are only known once the parts are chosen.
            tries = (_in_part(draft, order, cues, share * factor) for factor in _TRIES)
            yield next(filter(draft.fits, tries), [])


def named_files(draft: Draft) -> Proposals:
    """The newest read of each file of code that the user named, if it fits whole."""
    facts = draft.facts
    calls = (call for call in reversed(facts.named.values()) if not facts.files.is_superseded(call))
    return (draft.whole(facts.turns[call.turn], call.results) for call in calls)


def _is_in_view(draft: Draft, order: Order) -> bool:
    turn = draft.facts.turns[order.item.turn]
    return order.item in draft.kept or (turn in draft.kept and turn.is_always_whole(order.item))


def _shares(draft: Draft, weights: Mapping[Order, float]) -> Iterator[tuple[Order, Size]]:
    """Share the budget by weight. What a small order does not need goes to the larger ones."""
    left = sum(weights.values())
    for order in sorted(weights, key=lambda order: len(order.text) / weights[order]):
        yield order, draft.left * (weights[order] / left)
        left = max(left - weights[order], POLICY.least_order)


def _whole(draft: Draft, order: Order) -> Proposal:
    """In its own place an order costs no reading, but a file that has changed cannot stay there."""
    if order.is_edited:
        return _quoted(draft, order, order.text)
    return _in_place(draft, order, draft.item(order.item))


def _in_part(draft: Draft, order: Order, cues: Cues, share: Size) -> Proposal:
    """A file's parts are chosen afresh. Any other's stay as they were, so that the cache holds."""
    item, focus = order.item, Reading.of(order).focus(cues)
    if order.path or order.is_edited:
        spans = parts_of(order, focus, cues, share)
        return _quoted(draft, order, with_gaps(order, spans, markers.MISSING, markers.GAP))
    mark, before = Keep(Focus(item, focus), Size()), draft.previous.get(item)
    share -= draft.cost(draft.minimal(draft.facts.turns[item.turn]))
    edit = before.edit if before and mark.what in draft.previous else None
    if not (
        edit and edit.size.within(share * _STEADY) and share.tokens < edit.size.tokens * _STEADY**2
    ):
        gaps = draft.gap_markers(item)
        text = with_gaps(order, parts_of(order, focus, cues, share), *gaps)
        edit = edit_of(item, text, size_in(order, text).tokens, Reason.ORDER_IN_PART)
    return [mark, *_in_place(draft, order, Keep(item, edit.size, edit))]


def _in_place(draft: Draft, order: Order, keep: Keep) -> Proposal:
    return [*draft.minimal(draft.facts.turns[order.item.turn]), keep]


def _quoted(draft: Draft, order: Order, text: str) -> Proposal:
    assert order.call
    name = short_paths(order.path.removeprefix(f"{draft.facts.files.folder}/"))
    heading = markers.DOCUMENT.format(name) if order.path else markers.APPROVED_PLAN
    size = size_in(order, text) + plain_size(heading) + Size(text.count("\n"))
    return [Keep(Quoted(heading, text, order.call), size)]
