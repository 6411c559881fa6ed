"""skein-proxy: a full context window never ends an agent's work.

The words used throughout:

window    the tokens that the server allocated to one request, for prompt and reply together.
front end a backend that starts another server for each model, and forwards requests to it.
guard     a front end's check before it forwards a request: a byte count against `max_safe_ctx`.
meter     a measure that a prompt must pass: tokens for the window, bytes for the guard.
reserve   room kept for the reply: a share of the window, up to a setting.
ceiling   the prompt limit that we advertise: window minus reserve, or `max_safe_ctx` if smaller.
cap       the most tokens that a request allows its reply, such as its `max_tokens`.
shortage  a refusal that no figure explains. Prompts stay smaller until the next idle gap.
pool      memory that a server's slots share, though each reports all of it as its window.
look-up   a question to the backend about a model's limits. It never loads, swaps or wakes a model.
survey    a look-up of every model, for the model list or the page.
armed     said of a model's look-ups when they are due again.
woken     said of a model that has just answered, and so is known to be running.
refusal   the backend's answer to a prompt that overflows either meter.
setback   an error after which a request may be sent again. A refusal is one.
mend      to change what a server would fail at any size: cut-off tool calls, unsupported media.
squeeze   a cut below the ceiling, to make room after a reply that was cut off.
opening   a conversation's first messages, which hold its task and tell it from others.
step      an assistant turn with all the tool results or the user turn that answer it.
piece     one text or image inside a message; the unit that is counted, masked or shortened.
journal   a trimmed prompt's summary of the old steps. The working set, old lines verbatim, follows.
slim      to shorten tool definitions, when they leave the conversation too little room.
stub      an unused MCP tool, listed without its parameters until the model calls it.
trim      the edits that make one prompt fit; its report is one frozen record.

The core types, in the order in which a request meets them:

Api       (apis)      one generation API: the shape of its prompts, replies and errors.
Backend   (backends)  one kind of server: how to recognise it, read its window, and count with it.
Catalog   (backends)  which backend is there, and each `Model` with its `Limits`.
Visit     (backends)  one request's look-ups of its model. Its scope keeps clients' counts apart.
Server    (backends)  what runs a model: the backend itself, or a server behind a front end.
Overflow  (backends)  what that server does with too long a prompt: refuse it, or cut it silently.
Exchange  (http)      one generation request, from its first send to the end of its reply.
Attempts  (http)      what one request sends first, and after each setback.
Fitter    (fit)       makes a request's prompt fit.
Attempt   (fit)       a body to send: the client's own, or a trim of it.
Thread    (fit)       what is remembered of one conversation, so that it need not be counted again.
Counter   (fit)       counts texts and prompts, exactly or by estimate.
Document  (apis)      a parsed body, which gives a `Conversation` and takes a `Trim` back.
Ticket    (http)      one attempt's place in the queue for a pool.
Reply     (http)      the backend's answer to one attempt.
Framing   (apis)      how an API's stream is split into events: server-sent events, or JSON lines.
Outlet    (http)      the way back to the client.
Record    (http)      what happened to one request, for the log, the metrics and the page.
"""

__version__ = "0.1.0"
