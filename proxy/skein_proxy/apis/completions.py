"""Raw completions and infill. They get the headers, and are never trimmed."""

import re

from skein_proxy.apis.base import Api


class Completions(Api):
    name = "completions"
    paths = ("/completions", "/completion", "/infill")
    last_event = re.compile(rb'^data: ?\[DONE\]|"stop": ?true', re.MULTILINE)
