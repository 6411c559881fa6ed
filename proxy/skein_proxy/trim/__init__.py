"""What to keep of a conversation that is too large. It knows no API or server, and does no I/O.

A trimmed prompt is the task, then a **journal** of what happened, then a **working set** of
verbatim old lines, then the recent steps. Start at the table in `cut`.

    the model    conversation, which every API is read into; size; steps, its turns and calls;
                 splitting, how messages become those
    the facts    facts and files, the indexes over the history; actions, shell, changes and
                 outcomes, what each call did to which file and how it ended
    the policy   policy, every share and weight
    the passes   passes, which propose what to keep; draft, what they see. They choose from
                 journal (its entries), blocks, rank and topic (the working set), recall, and
                 shorten (one text that is too large)
    the cut      cut, the table of passes and the driver
    rendering    render, where things go; wording and markers, what the model reads
    the replay   plan, the way in; replay, when to cut
    the report   report, what became of each message and why
    helpers      text, where a text may be cut; names and terms, the words in it
    the tools    tools, how they are slimmed; tool_use, which of them are spared

The **room** is the limit less the system prompt and tools. The **frame** is the task, the latest
request and the newest step. A step that leaves the prompt is **folded**, and the kept call whose
result holds a stretch of the journal is its **carrier**. The **seam** is the first turn after the
working set: the one that was newest at the last cut.
"""
