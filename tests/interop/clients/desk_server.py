"""A server on the official Python SDK, mounted as Starlette applications usually are, so that /mcp redirects to /mcp/."""

import sys
from typing import Annotated

import anyio
import uvicorn
from mcp.server.mcpserver import MCPServer
from mcp.types import ToolAnnotations
from pydantic import Field
from starlette.applications import Starlette
from starlette.routing import Mount

server = MCPServer("desk")
refunds = []


@server.tool()
def find(region: Annotated[str, Field(json_schema_extra={"x-mcp-header": "Region"})], serial: int) -> str:
    return f"{region} has {serial}"


@server.tool()
async def refund() -> str:
    refunds.append(1)
    await anyio.sleep(3)
    return "refunded"


@server.tool()
def count_refunds() -> str:
    return str(len(refunds))


@server.tool(annotations=ToolAnnotations(destructive_hint=True))
def wipe() -> str:
    return "wiped"


mount = Mount("/mcp", server.streamable_http_app(streamable_http_path="/"))
app = Starlette(routes=[mount], lifespan=lambda _: server.session_manager.run())
uvicorn.run(app, host="127.0.0.1", port=int(sys.argv[-1]), log_level="warning")
