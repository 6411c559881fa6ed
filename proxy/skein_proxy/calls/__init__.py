"""What a tool call did, and who wrote a message. It claims only what it can know, and has no I/O.

A gap makes a model look again, but a falsehood makes it act. So a status needs evidence, a change
is certain only when an edit tool says that it was made, and words in data prove nothing.

`reading.read_call` turns a call and its result into a `record.Record`, and `authors` says who wrote
a message's text. Both choose among the descriptions in `agents/`, one
file for each agent, whose form `agent` defines. Any other agent gets the rules in `general`.

`arguments` reads what a call asks for, with `shell` for commands and `patches` for diffs. `written`
finds calls in the replies of agents that have no tools. `envelopes` opens results that are JSON,
`verdicts` knows test runners and compilers, and `headlines` picks a result's most telling lines.
`lines` says which file each line of a result is from, and `paths` whether two paths are one file.
"""
