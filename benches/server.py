"""A plain MCP server. Argument: a JSON file of tools to list in place of its own."""

import functools
import json
import sys
import threading
from typing import Any

lock = threading.Lock()
TOOLS = [
    {"name": name, "inputSchema": {"type": "object", "properties": {argument: {"type": "integer"}}}}
    for name, argument in (("echo", "n"), ("big", "size"), ("rows", "size"), ("slow", "ms"))
]
if sys.argv[1:]:
    with open(sys.argv[1]) as file:
        TOOLS = json.load(file)


def send(request: dict[str, Any], **response: Any) -> None:
    line = json.dumps({"jsonrpc": "2.0", "id": request["id"], **response}).encode() + b"\n"
    with lock:
        sys.stdout.buffer.write(line)
        sys.stdout.buffer.flush()


def answer(request: dict[str, Any], text: str) -> None:
    send(request, result={"content": [{"type": "text", "text": text}]})


@functools.cache
def rows(size: int) -> str:
    row = {"id": 1, "title": "x" * 60, "labels": ["bug"], "author": {"name": "y"}, "due": None}
    return json.dumps([row] * (size // len(json.dumps(row) + ", ")))


for line in sys.stdin.buffer:
    request = json.loads(line)
    method, params = request.get("method"), request.get("params", {})
    if method == "tools/call":
        arguments = params["arguments"]
        if params["name"] == "slow":
            threading.Timer(arguments["ms"] / 1000, answer, (request, "done")).start()
        elif params["name"] == "rows":
            answer(request, rows(arguments["size"]))
        elif params["name"] == "big":
            answer(request, "x" * arguments["size"])
        else:
            answer(request, json.dumps(arguments))
    elif method == "initialize":
        about = {"capabilities": {"tools": {}}, "serverInfo": {"name": "bench", "version": "1"}}
        send(request, result={"protocolVersion": params["protocolVersion"], **about})
    elif method == "tools/list":
        send(request, result={"tools": TOOLS})
    elif "id" in request:
        send(request, error={"code": -32601, "message": "Method not found"})
