"""The kinds of thing that a cut can keep, each with its size and its worth.

`journal` makes entries, `blocks` the lines of the working set, which `rank` orders by `topic`,
`recall` the passages for a new request, and `shorten` one text that is too large. A `selection` is
what a cut has kept of them.
"""
