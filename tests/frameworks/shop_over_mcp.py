"""An MCP server on stdio that notes each effect in the file that it is given."""

import os
import sys

from mcp import MCPError
from mcp.server.mcpserver import MCPServer

server = MCPServer("shop")


@server.tool()
def charge(then: str) -> str:
    with open(sys.argv[1], "a") as effects:
        print(then, file=effects)
    if then == "die":
        os._exit(1)
    if then == "break":
        raise MCPError(-32603, "Internal error")
    if then == "blame":  # as the SDK's server says of any ValidationError in a tool
        raise MCPError(-32602, "Invalid request parameters")
    return "charged"


server.run()
