"""The kinds of thing that a cut can keep, each with its size and its worth.

`journal` makes entries, `blocks` the lines of the working set, which `rank` orders by `topic`,
`orders` the parts of an order that apply now, `recall` the passages for a new request, and
`shorten` one text that is too large, whose line `numbers` go first. `outline` says which sentence
needs which. A `selection` is what a cut has kept of them.
"""
