"""Runs one tool call of pydantic-ai, and tells the framework its saved result."""

import json
from collections.abc import Awaitable, Callable
from contextlib import ExitStack
from contextvars import ContextVar
from dataclasses import dataclass, field, replace
from typing import Any

from pydantic_ai import Agent, DeferredToolRequests, RunContext, ToolDenied
from pydantic_ai import messages as ai
from pydantic_ai.capabilities import (
    UseThreadExecutor,
    WrapToolExecuteHandler,
)
from pydantic_ai.exceptions import (
    ApprovalRequired,
    CallDeferred,
    ModelRetry,
    SkipToolExecution,
    ToolFailed,
    ToolFailedError,
    ToolRetriesExceeded,
    ToolRetryError,
)

from safepoint._api.session import Session, SessionResult
from safepoint._errors import OutcomeUnknown
from safepoint._failures import causes
from safepoint._messages import ToolCall
from safepoint._tools.context import ToolContext, answers
from safepoint._tools.results import as_text, leaves
from safepoint._tools.threads import CallThreads
from safepoint.adapters._mcp_errors import is_rejection
from safepoint.adapters.pydantic_ai._history import (
    dump,
    load,
    return_of,
    sendable,
    text_and_native,
)
from safepoint.machines.call import Outcome

_DEFERRED = "What is the result of "
is_in_a_body = ContextVar("safepoint.pydantic_ai.body", default=False)


def _as_json(pending: Any) -> dict[str, Any]:
    options = {"priority": pending.priority, "placement": pending.placement}
    return {"messages": dump(pending.messages), "options": options}


def _question(call: ToolCall, metadata: dict[str, Any] | None) -> str:
    return f"{_DEFERRED}{call.name}({call.arguments})? {as_text(metadata or '')}".rstrip()


@dataclass(eq=False)
class Body:
    session: Session
    call: ToolCall
    ctx: RunContext[Any]
    part: ai.ToolCallPart
    args: dict[str, Any] | None  # None for an external tool
    handler: Callable[[Any], Awaitable[Any]]
    enqueued: set[str]  # the ids of the queued messages that some call's result holds
    native: dict[str, Any] = field(default_factory=dict)
    has_begun: bool = False
    error: Exception | None = None
    returned: tuple[str, Any] | None = None  # the text, and the value
    is_entering: bool = False
    has_entered: bool = False
    value: Any = None

    async def run(self, arguments: dict[str, Any], ctx: ToolContext) -> str:
        self.has_begun, before = True, {each.enqueue_id for each in self._pending()}
        try:
            return await self._run(arguments, ctx)
        finally:
            new = [e for e in self._pending() if e.enqueue_id not in before | self.enqueued]
            self.enqueued.update(each.enqueue_id for each in new)
            if new:
                self._keep(enqueued=list(map(_as_json, new)))

    def _pending(self) -> list[Any]:
        return self.ctx.pending_messages or []

    def _keep(self, **facts: Any) -> None:
        self.native |= facts
        self.session.keep(self.native, self.call)

    async def _run(self, arguments: dict[str, Any], ctx: ToolContext) -> str:
        for question, answer in answers(ctx).items():
            if question.startswith(_DEFERRED):  # the body has handed its work over already
                return answer
        self.error = None
        try:
            with ExitStack() as stack:
                if not any(
                    isinstance(c, UseThreadExecutor) for c in self.ctx.capabilities.values()
                ):
                    threads = stack.enter_context(CallThreads(ctx))
                    stack.enter_context(Agent.using_thread_executor(threads))
                try:
                    value = await self._execute(arguments)
                except CallDeferred as deferred:
                    value = await self._hand_over(deferred.metadata, ctx)
        except SkipToolExecution as skip:
            value = skip.result
        except ApprovalRequired as asked:
            self.session.approve(self.call, as_text(asked.metadata or ""))
            raise RuntimeError("the tool asks for approval although it has it") from asked
        except Exception as error:
            failure = self._failure(self.error or error)
            raise failure from failure.__cause__
        if isinstance(value, ToolDenied):
            raise ToolFailed(value.message)
        text, native = text_and_native(value)
        if self.error is not None:
            self._keep(recovered=text)
            raise self._failure(self.error)
        if native is not None:
            self._keep(**native)
            self.returned = text, value
        return text

    async def _hand_over(self, metadata: dict[str, Any] | None, ctx: ToolContext) -> Any:
        """To the user's handlers, or else to a person."""
        call_id, root = self.part.tool_call_id, self.ctx.root_capability
        assert root is not None
        is_in_a_body.set(True)
        request = DeferredToolRequests(
            calls=[self.part], metadata={call_id: metadata} if metadata else {}
        )
        results = await root.handle_deferred_tool_calls(self.ctx, requests=request)
        if results is None or call_id not in results.calls:
            return await ctx.ask(_question(self.call, metadata))
        if isinstance(value := results.calls[call_id], Exception):
            raise value
        return value

    async def _execute(self, arguments: dict[str, Any]) -> Any:
        is_edited = arguments != json.loads(self.call.arguments)
        is_newly_approved = self.session.is_approved(self.call) and not self.ctx.tool_call_approved
        if self.args is None or not (is_edited or is_newly_approved):
            return await self.handler(self.args)
        manager = self.ctx.tool_manager
        assert manager is not None
        validated = await manager.validate_tool_call(
            replace(self.part, args=json.dumps(arguments)) if is_edited else self.part,
            approved=is_newly_approved or self.ctx.tool_call_approved,
            wrap_validation_errors=False,
        )
        if is_edited:
            self.args = validated.validated_args or {}
        if not is_newly_approved:
            return await self.handler(self.args)
        # Only the manager can make a handler whose context says that the call is approved.
        self.is_entering, self.has_entered = True, False
        try:
            value = await manager.execute_tool_call(replace(validated, deferral=None))
        finally:
            self.is_entering = False
        return self.value if self.has_entered else value

    async def enter(self, handler: WrapToolExecuteHandler) -> Any:
        """The outer hooks are passed a second time on the way here, and that has no effect."""
        if self.has_entered:
            raise RuntimeError("a hook tried to run this call a second time")
        self.has_entered = True
        try:
            self.value = await handler(self.args or {})
        except (ApprovalRequired, CallDeferred, SkipToolExecution):
            raise
        except Exception as error:
            self.error = self.error or error
            raise
        return self.value

    def _failure(self, error: Exception) -> BaseException:
        """What the tool raised, without the framework's wrapping."""
        cause: BaseException = error
        if isinstance(error, ToolRetryError | ToolFailedError | ToolRetriesExceeded):
            cause = error.__cause__ or error
        if _may_have_acted(cause):
            return cause if isinstance(cause, OutcomeUnknown) else OutcomeUnknown(str(cause))
        if isinstance(cause, ModelRetry):
            self._keep(retry=cause.message)
        return cause

    def tell(self, result: SessionResult) -> Any:
        native = result.native or {}
        for pending in () if self.has_begun else native.get("enqueued", ()):
            messages = load(pending["messages"])
            content: Any = messages[0].parts if len(messages) == 1 else messages
            again = self.ctx.enqueue(*content, **pending["options"])
            self.enqueued.add(again or "")
        if result.outcome is Outcome.OK:
            if self.returned is not None and self.returned[0] == result.text:
                return self.returned[1]
            whole = return_of(result, native)
            return whole if whole.content or whole.metadata or whole.tools else whole.return_value
        if "retry" in native:
            raise ModelRetry(sendable(native["retry"]))
        if "recovered" in native:
            return sendable(native["recovered"])
        raise ToolFailed(sendable(result.text))


def _may_have_acted(error: BaseException) -> bool:
    """pydantic-ai invites a retry after its own timeout, and after an MCP call with no result."""
    if isinstance(error, ModelRetry) and isinstance(error.__context__, TimeoutError):
        return error.message.startswith("Timed out after")
    return any(
        isinstance(leaf, OutcomeUnknown)
        or (
            any(kind.__name__ in ("MCPError", "McpError") for kind in type(leaf).__mro__)
            and not is_rejection(leaf)
        )
        for cause in causes(error)
        for leaf in leaves(cause)
    )
