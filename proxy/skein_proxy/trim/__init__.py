"""What to keep of a conversation that is too large. It knows no API, server or agent.

A trimmed prompt is the task, then a **journal** of what happened, then a **working set** of
verbatim old lines, then the recent steps. Each part below imports only those above it. Start at
`cut/table.py`.

    the model   `conversation`, which every API is read into; `size`; `report`; `markers`, all the
                wording that a trim adds; `policy`, every share and weight; `text`, `names` and
                `terms`, for cutting a text and finding the words in it
    opening/    shortening the tools and the lists of skills
    history/    steps, and small indexes over them
    material/   each kind of thing that can be kept
    render/     from what is kept to edits of the messages
    cut/        the table of passes, and the driver that spends the budget
    `replay`    when to cut
    `plan`      the entry point, and its checkpoint

The **room** is the limit less the system prompt and tools. The **frame** is the task, the latest
request and the newest step. A step that leaves the prompt is **folded**, and the kept call whose
result holds a stretch of the journal is its **carrier**. The **seam** is the first turn after the
working set: the one that was newest at the last cut. The **opening** is the system prompt, the
tools and the agent's first notes, and to **slim** it is to shorten it. An **order** is a skill,
plan, mode or to-do list that binds the work.
"""
