"""Deciding what to send: size a prompt as cheaply as possible, and trim it if it must be.

`fitter` makes the decisions for one request. It asks `judge` whether the prompt may be too large,
given what its `thread` remembers of the conversation, and has a `counter` settle any doubt. `cut`
then turns the trimmer's plan into a body that is known to fit, within what `room` allows.
"""
