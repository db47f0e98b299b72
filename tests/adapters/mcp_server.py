"""A real MCP server. Usage: mcp_server.py [LISTENING_FD]; without one it speaks on stdio."""

import os
import socket
import sys

import anyio
import mcp_types as types
from mcp import MCPError, stdio_server
from mcp.server import Server

PAGE = 3
READ_ONLY = types.ToolAnnotations(read_only_hint=True)
IDEMPOTENT = types.ToolAnnotations(idempotent_hint=True)
HINTS = {"echo": READ_ONLY, "count": IDEMPOTENT}
NAMES = ["echo", "count", "hang", "was_cancelled", "fail", "reject", "die", "a.b", "a/b", "about"]


async def list_tools(ctx, params):
    start = int(params.cursor) if params and params.cursor else 0
    tools = [
        types.Tool(
            name=name,
            description=f"Does {name}.",
            input_schema={"type": "object"},
            annotations=HINTS.get(name),
        )
        for name in NAMES[start : start + PAGE]
    ]
    following = "0" if os.environ.get("ENDLESS_LIST") else str(start + PAGE)
    return types.ListToolsResult(
        tools=tools, next_cursor=following if start + PAGE < len(NAMES) else None
    )


def say(text, *more, **options):
    return types.CallToolResult(content=[types.TextContent(text=text), *more], **options)


async def call_tool(ctx, params):
    match params.name:
        case "echo":
            return say(params.arguments["text"])
        case "count":
            await ctx.session.report_progress(1, 2)
            await ctx.session.report_progress(2, 2, "Nearly there")
            return say("Counted.", types.ImageContent(data="AAAA", mime_type="image/png"))
        case "hang":
            try:
                await ctx.session.report_progress(0, None, "Started")
                await anyio.sleep_forever()
            finally:
                cancelled.set()
        case "was_cancelled":
            await cancelled.wait()
            return say("yes")
        case "fail":
            return say("No such order.", is_error=True)
        case "reject":
            raise MCPError(types.INVALID_PARAMS, "order is required")
        case "die":
            os._exit(1)
        case "about":
            facts = {"leads_session": os.getsid(0) == os.getpid(), "pid": os.getpid()}
            facts["env"] = {name: os.environ.get(name) for name in ("GIVEN", "NOT_GIVEN")}
            facts["team"] = ctx.request and ctx.request.headers.get("x-team")
            return types.CallToolResult(content=[], structured_content=facts)
    return say(params.name)


async def main():
    global cancelled
    cancelled = anyio.Event()
    server = Server("test", on_list_tools=list_tools, on_call_tool=call_tool)
    if len(sys.argv) > 1:
        import uvicorn

        config = uvicorn.Config(server.streamable_http_app(), log_level="critical")
        await uvicorn.Server(config).serve([socket.socket(fileno=int(sys.argv[1]))])
    else:
        async with stdio_server() as streams:
            await server.run(*streams, server.create_initialization_options())


if __name__ == "__main__":
    anyio.run(main)
