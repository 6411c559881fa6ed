"""What to keep of a conversation that is too large. It knows no API or server, and does no I/O.

Read the modules in this order:

    conversation  the one model that every API is read into; size, what its parts cost
    steps         the history in steps, and each step in turns: request, reply, work and note
    history       what the turns so far say about each other: the task, the long texts, repeats
    plan          the way in; replay, which decides when to cut
    cut           one cut, from what goes last; with frame, words and fill for its parts
    draft         the forms that a turn can take in the prompt; shorten, one text made shorter
    record        what stands for folded work; lines, one for each call
    excerpts      which old lines stay; rank and topic, their worth; blocks and names, their parts
    recall        what a new request brings back
    tools         slimmer tool descriptions
    report        the result; account, where its tokens went and why

The **room** is the limit less the system prompt and tools. Work that leaves the prompt is
**folded**, and the kept call whose result holds the record of it is its **carrier**.
"""
