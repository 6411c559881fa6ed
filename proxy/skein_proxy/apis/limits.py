"""The limit on the number of values in JSON that we parse.

A parsed value takes about a hundred times the two bytes that it can be written in, so a body that
is within the limit on bytes could still take gigabytes. This check builds nothing.
"""

import re

MOST_VALUES = 1_000_000  # a history of 5 MB has about 30,000

# Each value but the outermost follows a comma or an opening bracket that is outside any string.
_STRING = rb'"(?:[^"\\]++|\\.)*+"'
_UP_TO_VALUE = rb'(?:%b|[^",\[{]++)*+[,\[{]' % _STRING
_TOO_MANY = re.compile(rb"(?:%b){%d}+" % (_UP_TO_VALUE, MOST_VALUES), re.DOTALL)


class TooManyValues(Exception):
    pass


def has_too_many_values(text: bytes) -> bool:
    if len(text) < 2 * MOST_VALUES or sum(map(text.count, b",[{")) < MOST_VALUES:
        return False
    return bool(_TOO_MANY.match(text))
