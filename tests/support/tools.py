"""Lists of tools, as MCP servers give them and as agents send them."""

import json
import os
from pathlib import Path

from tests.support.conversations import prose

# Names a folder with a SERVER.json for each of some real servers' answers to `tools/list`.
REAL_LISTS = os.environ.get("SKEIN_TEST_MCP_LISTS")
_SIZES = {"atlassian": 63, "filesystem": 14, "github": 44, "notion": 24, "playwright": 24}


def sentence(words, seed):
    return " ".join(prose(words, seed).replace(".", "").split()).capitalize() + "."


def tool(name, seed=0, parameters=4, required=("p0",)):
    properties = {
        f"p{n}": {"type": "string", "description": f"{sentence(8, seed + n)} {sentence(9, n)}"}
        for n in range(parameters)
    }
    schema = {
        "$schema": "http://json-schema.org/draft-07/schema#",
        "type": "object",
        "properties": properties,
        "required": list(required),
        "$defs": {"unused": {"type": "string", "description": sentence(20, seed)}},
    }
    description = f"{sentence(7, seed)} {sentence(20, seed + 1)}\n\n{sentence(40, seed + 2)}"
    return {"name": name, "description": description, "inputSchema": schema}


def server_lists():
    """The real ones, or else made-up ones of about their size: 169 tools in 60,000 tokens."""
    if REAL_LISTS:
        return {
            path.stem: json.loads(path.read_text())
            for path in sorted(Path(REAL_LISTS).glob("*.json"))
        }
    return {
        server: [tool(f"do_{n}", n, 6, ["p0"] * (n % 10 > 0)) for n in range(size)]
        for server, size in _SIZES.items()
    }


def prefixed(lists):
    """As opencode names them."""
    return [
        each | {"name": f"{server}_{each['name']}"} for server in lists for each in lists[server]
    ]


def undeclared(tools):
    """From any API's form, by name."""
    functions = [each.get("function", each) for each in tools]
    return {
        each["name"]: (each["description"], each.get("parameters", each.get("input_schema")))
        for each in functions
    }
