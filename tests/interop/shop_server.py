"""An MCP server of 40 tools, over standard input and output."""

import json
import sys

SCHEMA = {"type": "object", "properties": {"order_id": {"type": "string"}}, "required": ["order_id"]}
TOOLS = [
    {
        "name": f"lookup_{n:02}",
        "description": f"Finds an order in warehouse w{n}.",
        "inputSchema": SCHEMA,
        "annotations": {"readOnlyHint": True},
    }
    for n in range(40)
]


def answer(method, params):
    match method:
        case "initialize":
            return {
                "protocolVersion": params["protocolVersion"],
                "capabilities": {"tools": {}},
                "serverInfo": {"name": "shop", "version": "1"},
            }
        case "tools/list":
            return {"tools": TOOLS}
        case "tools/call":
            text = f"{params['arguments']['order_id']} has shipped" if params["name"] == "lookup_39" else "Not here."
            return {"content": [{"type": "text", "text": text}]}
    return None


for request in map(json.loads, sys.stdin):
    if "id" in request:
        result = answer(request["method"], request.get("params"))
        outcome = {"result": result} if result else {"error": {"code": -32601, "message": "no such method"}}
        print(json.dumps({"jsonrpc": "2.0", "id": request["id"], **outcome}), flush=True)
