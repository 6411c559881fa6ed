"""The history as turns, and small indexes over them.

`splitting` makes `steps` of the messages. `facts` indexes the task, the long texts and the jobs.
`orders` has the orders in force, `files` each file's changes, and `staleness` finds the old lines
that those made untrue.
"""
