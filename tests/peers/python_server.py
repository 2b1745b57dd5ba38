"""The official Python SDK's server over Streamable HTTP. Argument: the port."""

import sys

from mcp.server.mcpserver import MCPServer

server = MCPServer("numbers")


@server.tool()
def double(number: int) -> int:
    return 2 * number


server.run("streamable-http", host="127.0.0.1", port=int(sys.argv[1]))
