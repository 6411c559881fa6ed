"""Deciding what to send: size a prompt as cheaply as possible, and trim it if it must be.

There is one path, `Fitter.prepare`, for every server. It asks `judge` whether the `request` may be
too large, given what its `thread` remembers of the conversation, and has the `counter` settle any
doubt. `cut` then turns the trimmer's plan into a body that is known to fit, within what `room`
allows. Once the reply has come, `audit` looks for a cut by the server, and `advice` at the set-up.
"""
