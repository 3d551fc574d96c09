"""An MCP server on the official package: over stdio, or over HTTP on the listening socket that it is given."""

import os
import sys
from pathlib import Path

import anyio
from mcp.server.mcpserver import Context, MCPServer
from mcp.types import ToolAnnotations

peer = MCPServer("peer", log_level="CRITICAL")


@peer.tool(annotations=ToolAnnotations(read_only_hint=True))
def variable(name: str) -> str:
    return os.environ.get(name, "unset")


@peer.tool()
def header(name: str, ctx: Context) -> str:
    return ctx.request_context.request.headers[name]


@peer.tool()
async def hang(path: str) -> str:
    Path(path).write_text("begun")
    try:
        await anyio.sleep_forever()
    finally:
        Path(path).write_text("cancelled")


@peer.tool()
async def grow(ctx: Context) -> str:
    peer.add_tool(lambda: "New.", name="added")
    await ctx.notify_tools_changed()
    return "Grown."


@peer.tool()
def die() -> str:
    print("out of cheese", file=sys.stderr, flush=True)
    os._exit(3)


if sys.argv[1:]:
    import socket

    import uvicorn

    listener = socket.socket(fileno=int(sys.argv[1]))
    uvicorn.Server(uvicorn.Config(peer.streamable_http_app(), log_level="critical")).run([listener])
else:
    peer.run()
