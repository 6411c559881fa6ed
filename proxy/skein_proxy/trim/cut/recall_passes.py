"""The passes that bring removed text back for a request."""

from collections.abc import Sequence

from skein_proxy.calls.record import Author
from skein_proxy.trim.conversation import Kind
from skein_proxy.trim.cut.draft import Draft, Proposal, Proposals
from skein_proxy.trim.history.steps import Item
from skein_proxy.trim.material.blocks import Block
from skein_proxy.trim.material.recall import Passage, Recalled, corrections, pointed_at
from skein_proxy.trim.material.selection import Keep
from skein_proxy.trim.policy import POLICY
from skein_proxy.trim.size import Size, json_bytes

_FRAME = 8  # tokens around a recalled passage


def items_pointed_at(draft: Draft) -> Proposals:
    """The items of an earlier list that the latest request names by their numbers."""
    for asked in (item for turn in draft.facts.latest for item in turn.own_words()[-1:]):
        yield from (_beside(draft, asked, [each]) for each in pointed_at(draft.facts, asked))


def recalled(draft: Draft) -> Proposals:
    """The passages out of view that match a new request, each with what corrected it."""
    facts = draft.facts
    asked = [item for turn in facts.latest if turn in facts.newest for item in turn.own_words()]
    if asked and len(asked[-1].text) <= POLICY.short:
        found = draft.library.search(facts.turns, asked[-1])
        for passage in (part for each in found for part in each.true_parts(facts)):
            later = [each for each in corrections(facts, passage) if each.item is not asked[-1]]
            yield _beside(draft, asked[-1], [passage, *later])


def _beside(draft: Draft, asked: Item, passages: Sequence[Passage]) -> Proposal:
    """Propose those of the passages that are out of view.

    What was said goes beside the request. Tool output and a sub-agent's report go at the end of the
    newest result, since in a user message they would pass for the user's word.
    """
    turns = filter(draft.kept.__contains__, draft.facts.turns[-POLICY.recent_turns :])
    results = [item for turn in turns for item in turn.results]
    shown = {each.passage.text for each in draft.kept if isinstance(each, Recalled)}
    proposal = []
    for passage in passages:
        item, text = passage.item, passage.text
        is_output = item.kind is Kind.RESULT or item.author is Author.SUB_AGENT
        is_in_view = text in shown or text.strip() in _text_in_view(draft, item)
        if not is_in_view and (results or not is_output):
            size = Size(item.tokens_in(text) + _FRAME, json_bytes(text))
            proposal.append(Keep(Recalled(passage, results[-1] if is_output else asked), size))
    return proposal


def _text_in_view(draft: Draft, item: Item) -> str:
    keep, turn = draft.kept.get(item), draft.facts.turns[item.turn]
    if keep or (turn in draft.kept and turn.is_always_whole(item)):
        return keep.edit.text if keep and keep.edit else item.plain
    blocks = (each for each in draft.kept if isinstance(each, Block) and each.source.item is item)
    texts = [block.text for block in sorted(blocks, key=lambda block: block.position)]
    return "".join([*(entry.text for entry in draft.kept_entries(item)), *texts])
