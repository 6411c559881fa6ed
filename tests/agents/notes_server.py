"""An MCP server on standard input and output, whose 60 tools would fill a window of 16k."""

import json
import sys

_ABOUT = "Gives the note that is kept in this drawer, with its author, date and labels. " * 20
_SCHEMA = {"type": "object", "properties": {"title": {"type": "string"}}, "required": ["title"]}


def answer(method, given):
    match method:
        case "initialize":
            return {
                "protocolVersion": given["protocolVersion"],
                "capabilities": {"tools": {}},
                "serverInfo": {"name": "notes", "version": "1"},
            }
        case "tools/list":
            tool = {"description": _ABOUT, "inputSchema": _SCHEMA}
            return {"tools": [{"name": f"drawer_{number}", **tool} for number in range(60)]}
        case "tools/call":
            text = f"{given['name']} holds the note {given['arguments']['title']}."
            return {"content": [{"type": "text", "text": text}]}
    return {}


if __name__ == "__main__":
    for request in map(json.loads, sys.stdin):
        if "id" in request:
            result = answer(request["method"], request.get("params"))
            print(json.dumps({"jsonrpc": "2.0", "id": request["id"], "result": result}), flush=True)
