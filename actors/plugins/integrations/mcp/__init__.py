"""The MCP client. Only `connection`, and what it imports, may import the `mcp` package."""
