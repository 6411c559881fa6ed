"""The table of passes. The driver takes its rows in order, so what is highest is the last to go."""

from collections.abc import Callable

from msgspec import Struct

from skein_proxy.trim.cut import order_passes, passes, recall_passes
from skein_proxy.trim.cut.draft import Draft, Proposals
from skein_proxy.trim.policy import POLICY
from skein_proxy.trim.report import Reason
from skein_proxy.trim.size import UNLIMITED


class Row(Struct, frozen=True):
    """A pass and its budget. The three sizes are shares of the room."""

    propose: Callable[[Draft], Proposals]
    reason: Reason  # for the report
    max_share: float = 1  # what the pass may take, in this row and any earlier one
    fill_to: float | None = 1  # how full it may make the prompt (None is DEPTH),
    min_share: float = 0  # unless that would give it less than this
    misses: int = 8  # the pass ends after this many proposals in a row that do not fit
    is_soft: bool = False  # in a nearly empty prompt, half of a proposal may pass the budget
    # Another pass whose spending counts against `max_share`.
    shares_with: Callable[[Draft], Proposals] | None = None


ROOMY = 1 - POLICY.freed  # as full as a prompt may be and still have room for the next turns
DEPTH = None  # stands for a level that is worked out for each cut; see `driver`

RECALL = (
    Row(recall_passes.items_pointed_at, Reason.RECALL, POLICY.recall, fill_to=1 - POLICY.slack),
    Row(recall_passes.recalled, Reason.RECALL, POLICY.recall, fill_to=1 - POLICY.slack),
)
NEW_DEFINITIONS = Row(passes.new_definitions, Reason.DEFINED, max_share=POLICY.definitions)
TABLE = (
    # The frame: the task, the latest request and the newest step. It is shortened to fit beside
    # the user's newest words.
    Row(passes.frame_at_its_least, Reason.NEWEST),
    Row(passes.words, Reason.WORDS, max_share=POLICY.words_held, misses=1),
    Row(passes.parallel_calls, Reason.JOURNAL, max_share=POLICY.parallel, misses=1),
    Row(passes.frame, Reason.NEWEST, misses=UNLIMITED),
    # What the work cannot go on without.
    Row(passes.relayed_words, Reason.JOURNAL, max_share=POLICY.relayed),
    Row(passes.changed_files, Reason.JOURNAL, max_share=POLICY.file_names, misses=1),
    Row(passes.long_texts, Reason.LONG_TEXT),
    Row(passes.words, Reason.WORDS, max_share=POLICY.words, fill_to=ROOMY, misses=1),
    Row(passes.words_in_view, Reason.WORDS, fill_to=1 - POLICY.slack, misses=1),
    Row(
        passes.attached_images,
        Reason.WORDS,
        max_share=POLICY.images,
        fill_to=ROOMY,
        min_share=POLICY.images_held,
    ),
    # What steers the work, and its story.
    Row(passes.milestones, Reason.JOURNAL, max_share=POLICY.verdicts, fill_to=1 - POLICY.slack),
    Row(passes.last_replies, Reason.RECENT, max_share=POLICY.last_replies, fill_to=ROOMY),
    Row(
        order_passes.steering,
        Reason.STEERING,
        max_share=POLICY.orders,
        fill_to=1 - POLICY.slack,
    ),
    Row(
        order_passes.orders,
        Reason.STEERING,
        max_share=POLICY.orders,
        fill_to=POLICY.spare,
        min_share=POLICY.orders_held,
        shares_with=order_passes.steering,
    ),
    Row(order_passes.named_files, Reason.STEERING, POLICY.named_files, fill_to=POLICY.spare),
    Row(
        passes.later_changes,
        Reason.JOURNAL,
        max_share=POLICY.later_edits,
        fill_to=ROOMY,
        min_share=POLICY.later_edits_held,
    ),
    Row(
        passes.journal,
        Reason.JOURNAL,
        max_share=POLICY.journal,
        fill_to=POLICY.spare,
        min_share=POLICY.journal_held,
        shares_with=passes.words,
    ),
    Row(passes.definitions, Reason.DEFINED, max_share=POLICY.definitions, fill_to=ROOMY),
    Row(passes.pushed_out, Reason.RECENT, fill_to=ROOMY),
    *RECALL,
    Row(passes.texts_in_rotation, Reason.LONG_TEXT),
    # The working set, and whole turns where there is little to put in it.
    Row(passes.excerpts, Reason.RECORD, fill_to=DEPTH, is_soft=True),
    Row(passes.recent_turns, Reason.RECENT, fill_to=POLICY.least_fill, misses=1, is_soft=True),
)
