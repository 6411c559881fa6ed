"""What people can see: log lines, metrics, the page and the other `/_proxy/` routes.

`activity` turns each request's record into log lines, `metrics`, a `tally` and the `history`.
`routes` serves `/_proxy/`. `explain` runs a request without sending it, and `account` says where
its tokens went.

`page` renders the templates. On the main page, `watch` looks at the backend, `overview` chooses the
conversations, and `usage` divides the window into parts. Its wording is in `now`, `opening`,
`outcome` and `cost`. `view` shows one request, which `planned` puts in the form of a trim: `steps`
says what became of each step, and `texts` and `search` supply the text for `--inspect`.
"""
