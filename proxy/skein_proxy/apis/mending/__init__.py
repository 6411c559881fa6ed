"""Changing what a server cannot take, whatever the prompt's size.

A client sends its whole history on every turn, so one such thing would end the conversation for
good. `table` lists the mends. Each works on a `patient`, and has a file: `surrogates`, `cut_calls`,
`media` and `roles`. `shapes` names the orders of roles that some chat templates do not take.
"""
