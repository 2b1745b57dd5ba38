"""An MCP server that runs on Windows' Python. It starts a child, which outlives its input."""

import json
import os
import subprocess
import sys

TOOLS = [
    {"name": "arguments", "inputSchema": {"type": "object"}, "annotations": {"readOnlyHint": True}},
    {"name": "note", "inputSchema": {"type": "object", "properties": {"text": {"type": "string"}}}},
]


def answer(method, params):
    if method == "initialize":
        about = {"name": "notes", "version": "1"}
        return {"protocolVersion": "2025-11-25", "capabilities": {"tools": {}}, "serverInfo": about}
    if method == "tools/list":
        return {"tools": TOOLS}
    if params["name"] == "note":
        with open("notes.txt", "a") as notes:
            notes.write(params["arguments"]["text"])
    return {"content": [{"type": "text", "text": json.dumps([sys.platform, *sys.argv[1:]])}]}


if marker := os.environ.get("CHILD"):
    subprocess.Popen([sys.executable, "-c", "import time; time.sleep(600)", marker], stdin=-3)
for line in sys.stdin:
    request = json.loads(line)
    if "id" in request:
        reply = {"jsonrpc": "2.0", "id": request["id"]}
        if request["method"] in ("initialize", "tools/list", "tools/call"):
            reply["result"] = answer(request["method"], request.get("params"))
        else:
            reply["error"] = {"code": -32601, "message": "unknown"}
        print(json.dumps(reply), flush=True)
