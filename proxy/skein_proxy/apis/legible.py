"""Reading a body that has half a character in it.

An agent that cuts a JavaScript string inside an emoji sends the half as an escape. Strict parsers,
ours among them, refuse that. Lenient servers read it as U+FFFD, and go on to cut the prompt.
"""

import re

# An escaped backslash and a whole pair are matched only so that they are skipped.
_ESCAPES = re.compile(rb"\\\\|\\ud[89ab]\w\w\\ud[c-f]\w\w|(\\ud[89a-f]\w\w)", re.IGNORECASE)


def as_lenient_servers_read(body: bytes) -> bytes:
    return _ESCAPES.sub(lambda match: rb"\ufffd" if match[1] else match[0], body)
