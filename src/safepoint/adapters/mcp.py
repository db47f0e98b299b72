"""The tools of an MCP server, on the official SDK, over stdio or streamable HTTP."""

import json
import os
import shlex
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import asynccontextmanager
from functools import partial
from pathlib import Path
from typing import Any

import anyio

from safepoint._errors import Refused, needs_extra
from safepoint._messages import Media
from safepoint._tools.context import ToolContext
from safepoint._tools.schemas import decode_nested
from safepoint._tools.tool import Tool, check_flag
from safepoint.adapters._providers.history import portable_name
from safepoint.adapters._providers.jsontext import encode

with needs_extra("mcp"):
    import mcp_types as types
    from mcp import StdioServerParameters

    from safepoint.adapters._mcp_connection import Connection, McpError
    from safepoint.adapters._mcp_content import content_of

__all__ = ["mcp_tools"]

_KEY_IN_META = "safepoint/idempotency-key"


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
    or idempotent is treated so, and may run again after a crash. To give one tool options of its
    own, use its `with_options`.
    """
    needs_approval = check_flag("needs_approval", needs_approval)
    trust_hints = check_flag("trust_hints", trust_hints)
    target = _target(server, env, cwd)
    failure: BaseException | None = None
    async with anyio.create_task_group() as group:
        connection = Connection(group, target, headers, timeout)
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
        words = _split(server) if isinstance(server, str) else list(map(str, server))
    except ValueError as error:
        raise Refused(f"The MCP server's command line cannot be read: {error}.") from None
    if not words:
        raise Refused("An MCP server is given by a URL or a command, and this one is empty.")
    cwd = Path(cwd or "").absolute()  # a restart must find it, wherever this process has moved
    # The SDK starts it in a session of its own, out of reach of the terminal's Ctrl-C.
    return StdioServerParameters(command=words[0], args=words[1:], env=dict(env or {}), cwd=cwd)


def _split(command_line: str) -> list[str]:
    words = shlex.shlex(command_line, posix=True)
    words.whitespace_split, words.commenters = True, ""
    if os.sep == "\\":  # on Windows a backslash is part of a path
        words.escape = ""
    return list(words)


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
    connection: Connection, remote: types.Tool, name: str, trust_hints: bool, needs_approval: bool
) -> Tool:
    hints = (remote.annotations if trust_hints else None) or types.ToolAnnotations()
    return Tool(
        name=name,
        description=remote.description or remote.title or "",
        parameters={"type": "object", "properties": {}} | remote.input_schema,
        call=partial(_call, connection, remote),
        read_only=bool(hints.read_only_hint),
        idempotent=bool(hints.idempotent_hint),
        needs_approval=needs_approval,
    )


async def _call(
    connection: Connection, remote: types.Tool, arguments: dict[str, Any], ctx: ToolContext
) -> str | list[str | Media]:
    async def report(progress: float, total: float | None, message: str | None) -> None:
        count = f"{progress:g}" if total is None else f"{progress:g}/{total:g}"
        ctx.report(f"{message or count}\n")

    # Through `encode`, as a lone surrogate would break the transport for every call.
    values = json.loads(encode(decode_nested(remote.input_schema, arguments)))
    result = await connection.call(remote.name, values, {_KEY_IN_META: ctx.idempotency_key}, report)
    items = content_of(result)
    texts = [item for item in items if isinstance(item, str)]
    if result.is_error:
        raise McpError("\n".join(texts))
    return "\n".join(texts) if len(texts) == len(items) else items
