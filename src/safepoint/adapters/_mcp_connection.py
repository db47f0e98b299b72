"""Keeps a session with one MCP server, and opens a new one for the next call when it is lost."""

import logging
import math
import sys
from collections.abc import AsyncIterator, Callable, Iterator, Mapping
from contextlib import AsyncExitStack, asynccontextmanager, contextmanager, suppress
from typing import Any

import anyio
import httpx2
import mcp_types as types
from anyio.abc import TaskGroup
from mcp import Client, StdioServerParameters, stdio_client
from mcp.client.streamable_http import streamable_http_client
from mcp.shared.dispatcher import ProgressFnT

from safepoint._errors import OutcomeUnknown, SafepointError
from safepoint._tools.results import MAX_RESULT
from safepoint.adapters._mcp_evidence import Evidence, note_response

log = logging.getLogger("safepoint")

_CLOSE_SECONDS = 5
_CONNECT_SECONDS = 30
_MAX_EVENT_BYTES = 4 * MAX_RESULT  # the SDK's 1 MiB would lose any result with a screenshot

Target = str | StdioServerParameters


class McpError(SafepointError):
    """An MCP server could not be reached, or said that a call failed."""


class Connection:
    """Sends each call at most once, whatever becomes of its session."""

    def __init__(
        self, group: TaskGroup, target: Target, headers: Mapping[str, str] | None, timeout: float
    ) -> None:
        self._group = group
        self._target = target
        self._headers = headers
        self._timeout = timeout
        self._sessions: list[_Session] = []  # the newest, and lost ones that still have calls
        self._is_closed = False

    def __str__(self) -> str:
        """The host or the program alone: the rest may hold a token."""
        if isinstance(self._target, str):
            authority = self._target.split("/")[2].split("?")[0]
            return f"MCP server at {authority.rpartition('@')[2]}"
        return f"MCP server {self._target.command!r}"

    async def tools(self) -> list[types.Tool]:
        session = self._session()
        await session.settled.wait()
        if session.tools is None:
            raise McpError(f"Could not open the {self}: {session.problem}. Check that it runs.")
        return session.tools

    async def call(
        self, name: str, arguments: dict[str, Any], meta: Any, report: ProgressFnT
    ) -> types.CallToolResult:
        """Raises McpError if the call did not run or was rejected, and else OutcomeUnknown."""
        if self._is_closed:
            raise McpError(f"The {self} is not connected, so the call was not sent.")
        with self._session().in_use() as session:
            await session.settled.wait()
            if session.client is None or session.is_lost:
                raise McpError(
                    f"The {self} is not connected ({session.problem}), so the call was not sent."
                )
            with Evidence() as evidence:
                try:
                    return await session.client.call_tool(
                        name, arguments, progress_callback=report, meta=meta
                    )
                except Exception as error:
                    if evidence.shows_lost_session():
                        session.lose()
                    raise self._outcome(evidence, error) from error

    def close(self) -> None:
        self._is_closed = True
        for session in self._sessions:
            session.close()

    def _session(self) -> "_Session":
        if not self._sessions or self._sessions[-1].is_lost:
            if self._sessions:
                log.info("connecting to the %s again", self)
            session = _Session(self._target, self._headers, self._timeout)
            self._sessions = [*(old for old in self._sessions if not old.is_closing), session]
            self._group.start_soon(session.hold)
        return self._sessions[-1]

    def _outcome(self, evidence: Evidence, error: Exception) -> Exception:
        cause = evidence.cause(error)
        if evidence.shows_not_sent(error):
            return McpError(f"The {self} could not be reached, so the call was not sent.")
        if evidence.shows_lost_session():
            return McpError(
                f"The {self} had lost the session ({cause}), so the call did not run. "
                "The next call opens a new session."
            )
        if evidence.shows_refusal():
            return McpError(f"The {self} refused the call, which did not run: {cause}.")
        if evidence.shows_rejection(error):
            return McpError(str(error))
        return OutcomeUnknown(f"The {self} gave no result: {cause}.")


class _Session:
    """A session in a task of its own, so that its failure fails calls and cancels nobody."""

    def __init__(self, target: Target, headers: Mapping[str, str] | None, timeout: float) -> None:
        self._target = target
        self._headers = headers
        self._calls = 0
        self._closing = anyio.Event()
        # Shielded: a run that is being cancelled must still be able to tell the server so.
        self._scope = anyio.CancelScope(shield=True, deadline=anyio.current_time() + timeout)
        self.settled = anyio.Event()  # it is open, or it never will be
        self.client: Client | None = None
        self.tools: list[types.Tool] | None = None
        self.problem = f"no answer within {timeout:g} s"
        self.is_lost = False

    @property
    def is_closing(self) -> bool:
        return self._closing.is_set()

    async def hold(self) -> None:
        with Evidence() as evidence:
            try:
                with self._scope:
                    await self._open_until_closed()
            except Exception as error:
                self.problem = evidence.cause(error)
            finally:
                self.client, self.is_lost = None, True
                self._closing.set()
                self.settled.set()

    @contextmanager
    def in_use(self) -> Iterator["_Session"]:
        self._calls += 1
        try:
            yield self
        finally:
            self._calls -= 1
            if self.is_lost:
                self.lose()

    def lose(self) -> None:
        """Take no more calls. Those under way may still be answered, so close after them."""
        self.is_lost = True
        if not self._calls and self.client is not None:
            self.close()

    def close(self) -> None:
        if not self.is_closing:
            self._scope.deadline = anyio.current_time() + (_CLOSE_SECONDS if self.client else 0)
            self._closing.set()

    async def _open_until_closed(self) -> None:
        async with AsyncExitStack() as stack:
            if isinstance(self._target, str):
                transport = await _over_http(self._target, self._headers, stack)
            else:
                transport = _over_stdio(self._target, on_exit=self.lose)
            # A result that misses its own schema is still the result of a call that took effect.
            client = await stack.enter_async_context(Client(transport, validate_tool_results=False))
            self.tools = await _list_tools(client)
            self.client, self.problem = client, "the connection has closed"
            if not self.is_closing:
                self._scope.deadline = math.inf
            self.settled.set()
            if not self.is_lost:
                await self._closing.wait()


async def _over_http(url: str, headers: Mapping[str, str] | None, stack: AsyncExitStack) -> Any:
    http = httpx2.AsyncClient(
        headers=headers,
        # No limit on reading: a call may be silent for long, and a cancel is what ends it.
        timeout=httpx2.Timeout(_CONNECT_SECONDS, read=None),
        event_hooks={"response": [note_response]},
    )
    return streamable_http_client(
        url,
        http_client=await stack.enter_async_context(http),
        max_sse_event_size=_MAX_EVENT_BYTES,
        keep_open_on_network_error=True,
    )


@asynccontextmanager
async def _over_stdio(
    command: StdioServerParameters, on_exit: Callable[[], None]
) -> AsyncIterator[Any]:
    """The SDK's transport, watched: it tells of a server's exit only by failing a call."""
    send, receive = anyio.create_memory_object_stream[Any]()

    async def forward(messages: Any) -> None:
        with send, suppress(anyio.BrokenResourceError, anyio.ClosedResourceError):
            async for message in messages:
                await send.send(message)
            on_exit()

    with send, receive:
        async with (
            stdio_client(command, _stderr()) as (read, write),
            anyio.create_task_group() as group,
        ):
            group.start_soon(forward, read)
            yield receive, write
            group.cancel_scope.cancel()


def _stderr() -> Any:
    """Where the server's log goes. None is the process's own standard error."""
    try:
        sys.stderr.fileno()
    except (AttributeError, OSError, ValueError):  # a notebook's or a test's stand-in
        return None
    return sys.stderr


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
