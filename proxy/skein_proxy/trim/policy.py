"""Every share and weight that trimming is tuned by. Each has one meaning.

The shares come from what a trim must keep. The weights were chosen with tests/bench/loss.py. A
number that only bounds one loop or one pattern stands beside that use instead.
"""

from msgspec import Struct


class Policy(Struct, frozen=True):
    # Lengths of text, in characters.
    short: int = 600  # a short text has at most this many
    long: int = 1000  # a long text has more
    telling: int = 24  # a model can write a shorter line without having seen it
    passage: int = 320  # what recall brings back at a time
    small_edit: int = 320  # the journal quotes an edit whole if it adds no more
    most_read: int = 400_000  # of a larger text, only the ends and the errors are looked at

    # How far back a cut looks, which bounds its work however large the history is.
    recent_turns: int = 8  # these count as the latest
    furthest_turns: int = 2000
    reserve: int = 32_768  # tokens of old lines that a later cut may bring back; a room at least
    era: int = 262_144  # tokens of history that a replay covers at most,
    era_rooms: int = 3  # or this many rooms, if that is more

    # The most that each kind of material takes, as a share of the room.
    words: float = 1 / 3  # the user's
    words_held: float = 1 / 8  # of those, what stays even if the frame must be shortened for it
    relayed: float = 1 / 16  # the user's words inside tool results
    images: float = 1 / 3  # that the user attached
    images_held: float = 0.1  # of those, what stays however full the prompt is
    file_names: float = 1 / 16  # of the changed files
    later_edits: float = 1 / 16  # of files whose reads are in view
    later_edits_held: float = 1 / 32
    verdicts: float = 1 / 16  # the latest of the tests, a commit and a push
    orders: float = 1 / 5  # with the to-do list, running jobs and the agent's summary
    orders_held: float = 1 / 8  # of those, what stays beside long texts that fill the room
    named_files: float = 1 / 8  # of code, that the user named
    last_replies: float = 1 / 2  # in a chat that has moved on from a paste
    journal: float = 0.44  # with the user's words; past that it is thinned
    journal_held: float = 1 / 7  # of the journal, what stays beside long texts that fill the room
    parallel: float = 1 / 3  # the lines for the newest step's calls, if it is folded in part
    definitions: float = 1 / 6  # the whole descriptions of shortened tools
    recall: float = 1 / 16

    # Other shares.
    small: float = 0.1  # of the room: a small step
    vast: float = 0.74  # of the room: a reply that counts as a long text
    crowded: float = 1 / 2  # of the room: parallel calls that take more can be parted
    notes: float = 1 / 3  # of the budget for the user's words: the agent's notes
    thinned: float = 0.72  # of the journal's budget: what is left after thinning
    finds: float = 1 / 4  # of a shortened text, each: its errors, its matches, its odd lines
    worth_showing: float = 1 / 32  # of the room: a text is left out rather than cut to less

    # How full a cut leaves the room.
    freed: float = 1 / 8  # what a shortened text leaves free, so that the next turns keep the cache
    slack: float = 1 / 32  # the margin for sizes that are estimates
    spare: float = 0.8  # the journal and what steers the work stop here
    depth: float = 0.35  # the working set takes this share of the room that is still free,
    reread: float = 0.3  # less this share of the old long texts, which the server reads again too,
    depth_least: float = 0.1  # but at least this share
    least_fill: float = 0.53  # a cut fills this much at least, with whole turns if need be
    rung: float = 0.99  # the room is rounded down to a power of this

    # An order's claim to room, against that of the newest of its kind.
    earlier_order: float = 0.4  # what is left of it after each later one of its kind,
    order_fading: float = 0.85  # and after each task that was finished since
    report_as_plan: float = 0.3  # a reply that ended some work is less likely to be a plan
    least_order: float = 0.15  # below this it is no longer in force
    paste_requests: int = 8  # after so many, a paste of prose gives way to the last replies

    # The worth of a sentence in an order.
    in_focus: float = 6.0  # in the section that is being worked on
    binding: float = 3.0  # added, if it forbids or requires something
    example: float = 0.2  # code, and items that are ticked off

    # The worth of a token in the journal, against one of a short reply.
    said: float = 1.25  # the user's words, and the model's between calls
    noted: float = 0.5  # the agent's notes and skills, beyond what is kept of them as orders
    edge: float = 1.5  # a message's first and last sentence
    asked: float = 5.0  # the same in a long message of the user's
    failure: float = 2.5  # a failed call's line
    changing: float = 1.8  # the line of a call that changed a file, lest it be made twice
    looking: float = 0.4  # the line of a call that only looked
    repeated: float = 0.4  # a call that was made again later
    code: float = 0.4  # code inside a message
    quote: float = 0.4  # lines of a result or an edit
    specific: float = 1.5  # a sentence with a name, a number or a reason in it
    announcing: float = 0.3  # a sentence that only says what the next call will do
    milestone: float = 2.5  # the line of a commit or a push
    length_power: float = -0.2  # of a long text's length
    half_life: float = 100  # turns

    # The worth of a line in the working set. A name that nobody has written is worth 1.
    fading: float = 0.99  # what is left of a use after each further turn
    talk_fading: float = 0.85  # the same for a word of the topic
    forgotten: float = 0.05  # a faded count below this is dropped
    used: float = 6.0  # for a name or a line that the model or the user wrote
    file_name: float = 4.0  # a file's name, against any other
    searched: float = 3.0  # a name from a call about no single file, such as a search or a build
    section: int = 16  # lines that are compared with the topic together
    text_power: float = 1.8  # of the topic in a section's text
    age_power: float = -0.5  # of its age in turns
    copy_power: float = 0.35  # of its text's length: the model copies from long texts
    copied: float = 0.02  # a whole line, against a name
    gap_tokens: int = 7  # a gap's mark and the break in the text, which a line beside another saves
    neighbours_tokens: int = 12  # what a line that tells nothing alone costs in company
    any_text: float = 0.005  # for each token, so that spare room goes to the newest text

    # Matching text to a request.
    stem: int = 6  # letters of a word that count, so that its inflections match
    common: float = 0.05  # a word in more than this share of the passages tells nothing
    covered: float = 0.25  # a match has this much of the weight of the request's words,
    near_best: float = 0.6  # and this much of the best match's


POLICY = Policy()
