"""The tools of an MCP server, on the official SDK, over stdio or streamable HTTP."""

import json
import shlex
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from functools import partial
from pathlib import Path
from typing import Any

import anyio

from safepoint._errors import OutcomeUnknown, Refused, SafepointError, needs_extra
from safepoint._tools.context import ToolContext
from safepoint._tools.tool import Tool
from safepoint.adapters._history import encode, portable_name

with needs_extra("mcp"):
    import httpx2
    import mcp_types as types
    from mcp import Client, ConnectionClosedError, MCPError, StdioServerParameters
    from mcp.client.streamable_http import streamable_http_client

__all__ = ["mcp_tools"]

_CLOSE_SECONDS = 5
_CONNECT_SECONDS = 30
# Any other code may stand for a lost or unreadable reply, such as a gateway's timeout.
_REJECTIONS = (types.INVALID_PARAMS, types.METHOD_NOT_FOUND)


class McpError(SafepointError):
    """An MCP server could not be reached, or said that a call failed."""


@asynccontextmanager
async def mcp_tools(
    server: str | Sequence[str],
    *,
    prefix: str = "",
    trust_hints: bool = False,
    needs_approval: bool = False,
    headers: Mapping[str, str] | None = None,
    env: Mapping[str, str] | None = None,
    cwd: str | Path | None = None,
    timeout: float = 60,
) -> AsyncIterator[list[Tool]]:
    """Connect to a server for the length of the block, and give its tools.

    `server` is a URL, a command line (split as a shell would, but run without one) or a list of
    arguments. `headers` are for a URL; `env` and `cwd` are for a command. `timeout` bounds the
    seconds until the tools are listed. With `trust_hints`, a tool that the server calls read-only
    or idempotent is treated so, and may run again after a crash.
    """
    connection = _Connection(_target(server, env, cwd), headers, timeout)
    failure: BaseException | None = None
    async with anyio.create_task_group() as group:
        group.start_soon(connection.hold)
        try:
            listed = await connection.tools()
            yield [
                _as_tool(connection, remote, name, trust_hints, needs_approval)
                for remote, name in zip(listed, _names(listed, prefix), strict=True)
            ]
        except (Exception, KeyboardInterrupt, SystemExit) as error:
            failure = error  # raised outside the task group, which would wrap it
        finally:
            connection.close()
    if failure is not None:
        raise failure


def _target(
    server: str | Sequence[str], env: Mapping[str, str] | None, cwd: str | Path | None
) -> str | StdioServerParameters:
    if isinstance(server, str) and server.strip().lower().startswith(("http://", "https://")):
        return server.strip()
    try:
        words = shlex.split(server) if isinstance(server, str) else list(map(str, server))
    except ValueError as error:
        raise Refused(f"The MCP server's command line cannot be read: {error}.") from None
    if not words:
        raise Refused("An MCP server is given by a URL or a command, and this one is empty.")
    # The SDK starts it in a session of its own, out of reach of the terminal's Ctrl-C.
    return StdioServerParameters(command=words[0], args=words[1:], env=dict(env or {}), cwd=cwd)


class _Connection:
    """A session in a task of its own, so that its failure fails calls and cancels nobody."""

    def __init__(
        self, target: str | StdioServerParameters, headers: Mapping[str, str] | None, timeout: float
    ) -> None:
        self._target = target
        self._headers = headers
        self._timeout = timeout
        self._client: Client | None = None
        self._listed: list[types.Tool] | None = None
        self._problem = f"no answer within {timeout:g} s"
        self._settled = anyio.Event()
        self._closing = anyio.Event()
        # Shielded: a run that is being cancelled must still be able to tell the server so.
        self._scope = anyio.CancelScope(shield=True, deadline=anyio.current_time() + timeout)

    def __str__(self) -> str:
        """The host or the program alone: the rest may hold a token."""
        if isinstance(self._target, str):
            authority = self._target.split("/")[2].split("?")[0]
            return f"MCP server at {authority.rpartition('@')[2]}"
        return f"MCP server {self._target.command!r}"

    async def hold(self) -> None:
        try:
            with self._scope:
                async with AsyncExitStack() as stack:
                    client = await self._connect(stack)
                    self._listed = await _list_tools(client)
                    self._client = client
                    if not self._closing.is_set():
                        self._scope.deadline = float("inf")
                    self._settled.set()
                    await self._closing.wait()
        except Exception as error:
            self._problem = _describe(error)
        finally:
            self._client = None
            self._settled.set()

    def close(self) -> None:
        self._scope.deadline = anyio.current_time() + (_CLOSE_SECONDS if self._client else 0)
        self._closing.set()

    async def tools(self) -> list[types.Tool]:
        await self._settled.wait()
        if self._listed is None:
            raise McpError(f"Could not open the {self}: {self._problem}. Check that it runs.")
        return self._listed

    async def call(self, name: str, arguments: dict[str, Any], ctx: ToolContext) -> str:
        async def report(progress: float, total: float | None, message: str | None) -> None:
            count = f"{progress:g}" if total is None else f"{progress:g}/{total:g}"
            ctx.report(f"{message or count}\n")

        not_sent = McpError(f"The {self} is not connected, so the call was not sent.")
        if self._client is None:
            raise not_sent
        # Through `encode`, as a lone surrogate would break the transport for every call.
        values = json.loads(encode(arguments))
        try:
            result = await self._client.call_tool(name, values, progress_callback=report)
        except Exception as error:
            if isinstance(error.__cause__, httpx2.ConnectError | httpx2.ConnectTimeout):
                raise not_sent from error
            if isinstance(error, MCPError) and error.code in _REJECTIONS:
                raise McpError(error.message) from error
            if isinstance(error, ConnectionClosedError) and not isinstance(self._target, str):
                self._client = None  # a pipe never comes back, though a URL may
            raise OutcomeUnknown(f"The {self} gave no result: {_describe(error)}.") from error
        if result.is_error:
            raise McpError(_text(result))
        return _text(result)

    async def _connect(self, stack: AsyncExitStack) -> Client:
        transport: Any = self._target
        if isinstance(transport, str):
            # No limit on reading: a call may be silent for long, and a cancel is what ends it.
            limits = httpx2.Timeout(_CONNECT_SECONDS, read=None)
            http = httpx2.AsyncClient(headers=self._headers, timeout=limits)
            await stack.enter_async_context(http)
            transport = streamable_http_client(
                transport, http_client=http, keep_open_on_network_error=True
            )
        # A result that misses its own schema is still the result of a call that took effect.
        return await stack.enter_async_context(Client(transport, validate_tool_results=False))


async def _list_tools(client: Client) -> list[types.Tool]:
    tools: list[types.Tool] = []
    cursor: str | None = None
    seen: set[str] = set()
    while True:
        page = await client.list_tools(cursor=cursor)
        tools += page.tools
        if not (cursor := page.next_cursor):
            return tools
        if cursor in seen:
            raise McpError("its list of tools never ends")
        seen.add(cursor)


def _names(tools: list[types.Tool], prefix: str) -> list[str]:
    """MCP allows names that the model providers refuse."""
    names: list[str] = []
    for tool in tools:
        name = stem = portable_name(prefix + tool.name)
        number = 1
        while name in names:
            number += 1
            name = f"{stem[:58]}_{number}"
        names.append(name)
    return names


def _as_tool(
    connection: _Connection, remote: types.Tool, name: str, trust_hints: bool, needs_approval: bool
) -> Tool:
    hints = (remote.annotations if trust_hints else None) or types.ToolAnnotations()
    return Tool(
        name=name,
        description=remote.description or remote.title or "",
        parameters={"type": "object", "properties": {}} | remote.input_schema,
        call=partial(connection.call, remote.name),
        read_only=bool(hints.read_only_hint),
        idempotent=bool(hints.idempotent_hint),
        needs_approval=needs_approval,
    )


def _text(result: types.CallToolResult) -> str:
    lines = []
    for block in result.content:
        item = block.resource if isinstance(block, types.EmbeddedResource) else block
        if isinstance(item, types.TextContent | types.TextResourceContents):
            lines.append(item.text)
        elif isinstance(item, types.ResourceLink):
            lines.append(f"[{item.name}: {item.uri}]")
        else:
            lines.append(f"[{item.mime_type or 'binary'} content, not shown]")
    has_text = any(isinstance(block, types.TextContent) for block in result.content)
    if result.structured_content is not None and not has_text:
        lines.append(json.dumps(result.structured_content, ensure_ascii=False))
    return "\n".join(lines)


def _describe(error: BaseException) -> str:
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    return " ".join(str(error).split()).rstrip(".") or type(error).__name__
