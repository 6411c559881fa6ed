"""What people can see: log lines, metrics, the page and the other `/_proxy/` routes.

`activity` turns each request's record into log lines, `metrics`, a `tally` and the `history`.
`routes` serves `/_proxy/`. `explain` runs a request without sending it, and `account` says where
its tokens went.

`page` renders the templates. The main page has `watch` look at the backend, and takes its wording
from `outcome` and `cost`. `view` shows one request: `steps` says what became of each step, and
`texts` supplies the text for `--inspect`.
"""
