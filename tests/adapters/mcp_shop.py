"""A real MCP server that notes each effect. Usage: mcp_shop.py FOLDER [PORT]; without one, stdio.

Over HTTP it has sessions and resumable streams, behind a gateway that the file `gateway` in the
folder controls: "before 401" answers in the server's place, and "after 504" once it has acted.
"""

import json
import os
import sys
from pathlib import Path

import anyio
import mcp_types as types
import pydantic
from mcp import stdio_server
from mcp.server import Server
from mcp.server.streamable_http import EventMessage, EventStore

FOLDER = Path(sys.argv[1])
SCHEMA = {"type": "object", "properties": {"then": {"type": "string"}, "items": {"type": "array"}}}


async def list_tools(ctx, params):
    tools = [types.Tool(name=name, input_schema=SCHEMA) for name in ("charge", "look")]
    return types.ListToolsResult(tools=tools)


async def call_tool(ctx, params):
    effect = {"key": params.meta["safepoint/idempotency-key"], "pid": os.getpid()}
    with (FOLDER / "effects").open("a") as effects:
        print(json.dumps(effect | params.arguments), file=effects)
    content = [types.TextContent(text="charged")]
    match params.arguments.get("then"):
        case "wait":
            await ctx.session.report_progress(0)
            while not (FOLDER / "go").exists():
                await anyio.sleep(0.01)
        case "break the stream":
            await ctx.close_sse_stream()
        case "fail to validate":
            pydantic.TypeAdapter(int).validate_python("a reply of the bank")
        case "take a screenshot":
            content.append(types.ImageContent(data="A" * 5_000_000, mime_type="image/png"))
    return types.CallToolResult(content=content)


class Events(EventStore):
    def __init__(self):
        self.events = []

    async def store_event(self, stream_id, message):
        self.events.append((stream_id, message))
        return str(len(self.events) - 1)

    async def replay_events_after(self, last_event_id, send_callback):
        last = int(last_event_id)
        stream = self.events[last][0]
        for number, (stream_id, message) in enumerate(self.events):
            if number > last and stream_id == stream and message is not None:
                await send_callback(EventMessage(message, str(number)))
        return stream


def behind_gateway(app):
    async def ignore(message):
        pass

    async def gateway(scope, receive, send):
        rule = FOLDER / "gateway"
        when, status = rule.read_text().split() if rule.exists() else ("never", 0)
        if dict(scope.get("headers", ())).get(b"mcp-protocol-version", b"") >= b"2026":
            when, status = "before", 400  # later versions of the protocol have no sessions
        if scope["type"] != "http" or when == "never":
            return await app(scope, receive, send)
        if when == "after":
            await app(scope, receive, ignore)
        await send({"type": "http.response.start", "status": int(status), "headers": []})
        return await send({"type": "http.response.body", "body": b""})

    return gateway


async def main():
    server = Server("shop", on_list_tools=list_tools, on_call_tool=call_tool)
    if len(sys.argv) > 2:
        import uvicorn

        app = behind_gateway(server.streamable_http_app(event_store=Events(), retry_interval=20))
        config = uvicorn.Config(app, host="127.0.0.1", port=int(sys.argv[2]), log_level="critical")
        await uvicorn.Server(config).serve()
    elif not (FOLDER / "broken").exists():
        async with stdio_server() as streams:
            await server.run(*streams, server.create_initialization_options())


if __name__ == "__main__":
    anyio.run(main)
