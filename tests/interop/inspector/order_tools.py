"""An MCP server over HTTP. A call for an order in `held` is answered only once that order's event is set."""

import json
import threading
from http.server import ThreadingHTTPServer

import vendor

from .parts import GET_ORDER

TOOLS = {"get_order": "has shipped", "refund": "is refunded"}


class OrderTools(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}/mcp"
        self.held = {}
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()


class Handler(vendor.Handler):
    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["content-length"])))
        if "id" not in request:
            return self.reply(202, "")
        result = self.result(request["method"], request.get("params"))
        outcome = {"result": result} if result else {"error": {"code": -32601, "message": "no such method"}}
        self.reply(200, json.dumps({"jsonrpc": "2.0", "id": request["id"], **outcome}))

    def result(self, method, params):
        match method:
            case "initialize":
                return {"protocolVersion": params["protocolVersion"], "capabilities": {"tools": {}}}
            case "tools/list":
                return {"tools": [{"name": name, "inputSchema": GET_ORDER["parameters"]} for name in TOOLS]}
            case "tools/call":
                order = params["arguments"]["order_id"]
                if order in self.server.held:
                    self.server.held[order].wait(30)
                return {"content": [{"type": "text", "text": f"{order} {TOOLS[params['name']]}"}]}
        return None
