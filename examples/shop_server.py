"""A tiny MCP server with made-up orders, so that the example needs nothing but Python."""

import json
import sys
from typing import Any

PRICES = {"tea": 4, "coffee": 7, "cocoa": 5}
LIST_ORDERS = {
    "name": "list_orders",
    "description": "Lists one month's orders.",
    "inputSchema": {
        "type": "object",
        "properties": {"month": {"type": "integer", "description": "1 to 12"}},
        "required": ["month"],
    },
    "annotations": {"readOnlyHint": True},
}


def orders(month: int) -> list[dict[str, Any]]:
    products = list(PRICES) * 100
    return [
        {"id": month * 1000 + n, "product": product, "total": PRICES[product] * (1 + n * month % 5)}
        for n, product in enumerate(products)
    ]


def answer(method: str, params: dict[str, Any]) -> dict[str, Any]:
    if method == "initialize":
        return {
            "result": {
                "protocolVersion": "2025-06-18",
                "capabilities": {"tools": {}},
                "serverInfo": {"name": "shop", "version": "1"},
            }
        }
    if method == "tools/list":
        return {"result": {"tools": [LIST_ORDERS]}}
    if method == "tools/call":
        text = json.dumps(orders(int(params["arguments"]["month"])))
        return {"result": {"content": [{"type": "text", "text": text}]}}
    return {"error": {"code": -32601, "message": "Method not found"}}


for line in sys.stdin:
    request = json.loads(line)
    if "id" in request:
        response = answer(request["method"], request.get("params", {}))
        print(json.dumps({"jsonrpc": "2.0", "id": request["id"], **response}), flush=True)
