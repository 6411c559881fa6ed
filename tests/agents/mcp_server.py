"""An MCP server on standard input and output that lists the tools in a file, and runs none."""

import json
import sys
from pathlib import Path


def answer(method, given):
    match method:
        case "initialize":
            about = {"capabilities": {"tools": {}}, "serverInfo": {"name": "list", "version": "1"}}
            return {"result": about | {"protocolVersion": given["protocolVersion"]}}
        case "tools/list":
            return {"result": {"tools": json.loads(Path(sys.argv[1]).read_text())}}
    return {"error": {"code": -32601, "message": "Method not found"}}


if __name__ == "__main__":
    for request in map(json.loads, sys.stdin):
        if "id" in request:
            said = answer(request["method"], request.get("params"))
            print(json.dumps({"jsonrpc": "2.0", "id": request["id"], **said}), flush=True)
