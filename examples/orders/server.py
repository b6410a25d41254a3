"""An order system's MCP server, built on the official SDK. The bridge runs its tools for any client.

pip install mcp
python server.py [--port 9000]
MAIAGENT_API_KEY=... responses-bridge serve --config bridge.toml
"""

import argparse

from mcp.server.mcpserver import MCPServer
from mcp.types import ToolAnnotations

ORDERS = {"A1024": "has shipped, and arrives on Friday", "B2048": "is being packed"}

server = MCPServer("orders")


@server.tool(annotations=ToolAnnotations(read_only_hint=True))
def get_order(order_id: str) -> str:
    """Look up the status of an order."""
    return f"{order_id} {ORDERS.get(order_id, 'is not an order')}."


@server.tool()
def refund(order_id: str) -> str:
    """Refund an order."""
    if order_id in ORDERS:
        ORDERS[order_id] = "has been refunded"
    return get_order(order_id)


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("--port", type=int, default=9000)
    server.run("streamable-http", host="127.0.0.1", port=parser.parse_args().port)
