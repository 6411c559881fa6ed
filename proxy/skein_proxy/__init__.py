"""skein-proxy: a full context window never ends an agent's work.

The words used throughout:

window    `n_ctx`: the tokens that the server allocated to one request, for prompt and reply together.
guard     llama-skein's check before it forwards a request: a byte count against `max_safe_ctx`.
meter     one of the two measures that a prompt must pass: tokens for the window, bytes for the guard.
reserve   room kept for the reply: an eighth of the window, up to a setting.
ceiling   the prompt limit that we advertise: the smaller of `max_safe_ctx` and window minus reserve.
look-up   a question to the backend about a model's limits. It never loads, swaps or wakes a model.
refusal   the backend's answer to a prompt that overflows either meter.
opening   the user messages before the first assistant turn: the task.
step      an assistant turn with all the tool results or the user turn that answer it.
piece     one text or image inside a message; the unit that is counted, masked or shortened.
trim      the edits that make one prompt fit; its report is one frozen record.

A request enters at `app`, is read by `apis`, sized by `fit` against the limits in `window`, cut by
`trim`, and relayed by `http`. Only `backend` knows the servers, and `status` watches it all.
"""

__version__ = "0.1.0"
