"""From what a cut keeps to the edits of each message.

`placing` says where things go, `wording` writes their lines, and `shown` is the result.
"""
