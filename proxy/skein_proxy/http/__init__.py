"""The client's side: relaying, streams, the retry loop and error responses.

`gate` decides who may ask, and `incoming` reads the request. One that is not a generation goes
through `forward` and `relay`. A generation runs in `exchange`, the retry loop: `attempts` says what
to send, a `ticket` waits for the pool, and `reply` reads the start of the answer, with `events`.
`delivery` and `stream` pass the answer on through the `outlet`, which `heartbeat` keeps alive, and
`ending` reads how it ended.

`errors` has the proxy's own errors, `headers` and `cors` the rules for headers, `record` what
happened to a request, and `services` the parts that all requests share.
"""
