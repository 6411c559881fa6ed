"""Deciding what to send: size a prompt as cheaply as possible, and trim it if it must be.

There is one path for every server: `Fitter.prepare`, in `fitter`. It asks `judge` whether the
`request` may be too large, given what its `thread` remembers of the conversation, and has the
`counter` settle any doubt, with `template` to measure what the chat template adds. `cut` then turns
the trimmer's plan into a body that is known to fit, within what `room` allows. Once the reply has
come, `audit` looks for a cut by the server, and `advice` for a set-up that hampers the agent.
"""
