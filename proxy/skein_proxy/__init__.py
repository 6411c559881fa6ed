"""skein-proxy: a full context window never ends an agent's work.

The words used throughout:

window    the tokens that the server allocated to one request, for prompt and reply together.
guard     a front end's check before it forwards a request: a byte count against `max_safe_ctx`.
meter     a measure that a prompt must pass: tokens for the window, bytes for the guard.
reserve   room kept for the reply: a share of the window, up to a setting.
ceiling   the prompt limit that we advertise: window minus reserve, or `max_safe_ctx` if smaller.
pool      memory that a server's slots share, though each reports all of it as its window.
look-up   a question to the backend about a model's limits. It never loads, swaps or wakes a model.
refusal   the backend's answer to a prompt that overflows either meter.
setback   an error after which a request may be sent again. A refusal is one.
woken     said of a model that has just answered; "armed" of look-ups that are due again.
squeeze   a cut below the ceiling, to make room after a reply that was cut off.
opening   the user messages before the first assistant turn: the task.
step      an assistant turn with all the tool results or the user turn that answer it.
piece     one text or image inside a message; the unit that is counted, masked or shortened.
journal   what a trimmed prompt tells of the old steps; the working set, their lines, follows it.
trim      the edits that make one prompt fit; its report is one frozen record.

The core types, in the order in which a request meets them:

Exchange  (http)      one generation request, from its first send to the end of its reply.
Backend   (backends)  one kind of server: its marks, its window, its counting and its overflow.
Catalog   (backends)  which backend is there, and each model's `Limits`.
Visit     (backends)  one request's look-ups of its model. Its scope keeps clients' counts apart.
Attempts  (http)      what one request sends first, and after each setback.
Fitter    (fit)       makes a request's prompt fit.
Attempt   (fit)       a body to send: the client's own, or a trim of it.
Thread    (fit)       what is remembered of one conversation, so that it need not be counted again.
Counter   (fit)       counts texts and prompts, exactly or by estimate.
Document  (apis)      a parsed body, which gives a `Conversation` and takes a `Trim` back.
Turn      (http)      one attempt's place in the queue for a pool.
Reply     (http)      the backend's answer to one attempt.
Outlet    (http)      the way back to the client.
Record    (http)      what happened to one request, for the log, the metrics and the page.
"""

__version__ = "0.1.0"
