"""Puts each tool call of a pydantic-ai run to the session."""

import asyncio
import json
from collections.abc import Callable, Iterable
from contextlib import ExitStack
from dataclasses import dataclass, replace
from typing import Any

from pydantic_ai import Agent, DeferredToolRequests, DeferredToolResults, RunContext, ToolDenied
from pydantic_ai import messages as ai
from pydantic_ai.capabilities import (
    AbstractCapability,
    CapabilityOrdering,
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
from pydantic_ai.models import ModelRequestContext
from pydantic_ai.tools import ToolDefinition

from safepoint._api.session import Session, SessionResult
from safepoint._errors import OutcomeUnknown
from safepoint._failures import causes
from safepoint._messages import ToolCall
from safepoint._tools.context import ToolContext, answers
from safepoint._tools.results import as_text, leaves
from safepoint._tools.threads import CallThreads
from safepoint.adapters.pydantic_ai._history import return_of, sendable, text_and_native
from safepoint.adapters.pydantic_ai._replies import Replies
from safepoint.machines.call import Outcome

_DEFERRED = "What is the result of "
_MCP_REJECTIONS = (-32601, -32602)  # no such method, and invalid parameters


@dataclass(eq=False)
class Calls(AbstractCapability[Any]):
    """The inner of the two capabilities, so that no hook can run a body twice under one mark."""

    replies: Replies
    check_names: Callable[[Iterable[str]], None] | None

    def __post_init__(self) -> None:
        self._session = self.replies.session
        self._unapproved: dict[str, bool | str] = {}  # which the framework takes for approved
        self._running: dict[str, _Body] = {}

    def get_ordering(self) -> CapabilityOrdering:
        return CapabilityOrdering(position="innermost")

    async def before_model_request(
        self, ctx: RunContext[Any], request_context: ModelRequestContext
    ) -> ModelRequestContext:
        if self.check_names is not None and ctx.tool_manager is not None:
            self.check_names(ctx.tool_manager.tools or ())
            self.check_names = None
        return request_context

    async def after_model_request(
        self, ctx: RunContext[Any], *, request_context: ModelRequestContext, response: Any
    ) -> ai.ModelResponse:
        """This comes before the user's hooks, which see the response again in a replay."""
        return await self.replies.save(response, request_context)

    async def wrap_tool_execute(
        self,
        ctx: RunContext[Any],
        *,
        call: ai.ToolCallPart,
        tool_def: ToolDefinition,
        args: dict[str, Any],
        handler: WrapToolExecuteHandler,
    ) -> Any:
        call_id = call.tool_call_id
        if (body := self._running.get(call_id)) and body.is_entering:
            return await body.enter(handler)
        if call_id not in self.replies.calls and self._running:  # a part of a call under way
            return await handler(args)
        body = self._running[call_id] = _Body(
            self._session, self._saved(call), ctx, call, args, handler
        )
        try:
            result = await self._session.tool(
                body.call,
                body.run,
                parameters=tool_def.parameters_json_schema,
                needs_approval=self._unapproved.get(call_id, False),
            )
        finally:
            del self._running[call_id]
        return body.tell(result)

    async def on_tool_execute_error(
        self, ctx: RunContext[Any], *, call: ai.ToolCallPart, error: Exception, **_: Any
    ) -> Any:
        if body := self._running.get(call.tool_call_id):
            body.error = error  # which another hook may turn into a result
        raise error

    async def handle_deferred_tool_calls(
        self, ctx: RunContext[Any], *, requests: DeferredToolRequests
    ) -> DeferredToolResults:
        """What the user's handlers have left. The session asks a person before the body runs."""
        results = DeferredToolResults()
        for call in requests.approvals:
            reason = as_text(requests.metadata.get(call.tool_call_id) or "")
            self._unapproved[call.tool_call_id] = reason or True
            results.approvals[call.tool_call_id] = True

        async def ask(part: ai.ToolCallPart) -> None:
            call = self._saved(part)
            question = _question(call, requests.metadata.get(call.id))
            result = await self._session.tool(call, lambda _, ctx: ctx.ask(question))
            text = sendable(result.text)
            results.calls[call.id] = text if result.outcome is Outcome.OK else ToolFailed(text)

        async with asyncio.TaskGroup() as group:
            for call in requests.calls:
                group.create_task(ask(call))
        return results

    def _saved(self, part: ai.ToolCallPart) -> ToolCall:
        """The session refuses a call that a hook has added or renamed."""
        saved = self.replies.calls.get(part.tool_call_id)
        return ToolCall(part.tool_call_id, part.tool_name, saved.arguments if saved else "{}")


def _question(call: ToolCall, metadata: dict[str, Any] | None) -> str:
    return f"{_DEFERRED}{call.name}({call.arguments})? {as_text(metadata or '')}".rstrip()


@dataclass(eq=False)
class _Body:
    session: Session
    call: ToolCall
    ctx: RunContext[Any]
    part: ai.ToolCallPart
    args: dict[str, Any]
    handler: WrapToolExecuteHandler
    error: Exception | None = None
    returned: tuple[str, Any] | None = None  # the text, and the value
    is_entering: bool = False
    has_entered: bool = False
    value: Any = None

    async def run(self, arguments: dict[str, Any], ctx: ToolContext) -> str:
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
                value = await self._execute(arguments)
        except SkipToolExecution as skip:
            value = skip.result
        except ApprovalRequired as asked:
            self.session.approve(self.call, as_text(asked.metadata or ""))
            raise RuntimeError("the tool asks for approval although it has it") from asked
        except CallDeferred as deferred:
            return await ctx.ask(_question(self.call, deferred.metadata))
        except Exception as error:
            failure = self._failure(self.error or error)
            raise failure from failure.__cause__
        if isinstance(value, ToolDenied):
            raise ToolFailed(value.message)
        text, native = text_and_native(value)
        if self.error is not None:
            self.session.keep({"recovered": text}, self.call)
            raise self._failure(self.error)
        if native is not None:
            self.session.keep(native, self.call)
            self.returned = text, value
        return text

    async def _execute(self, arguments: dict[str, Any]) -> Any:
        is_edited = arguments != json.loads(self.call.arguments)
        is_newly_approved = self.session.is_approved(self.call) and not self.ctx.tool_call_approved
        if not (is_edited or is_newly_approved):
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
            self.value = await handler(self.args)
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
            self.session.keep({"retry": cause.message}, self.call)
        return cause

    def tell(self, result: SessionResult) -> Any:
        native = result.native or {}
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
            and getattr(getattr(leaf, "error", None), "code", None) not in _MCP_REJECTIONS
        )
        for cause in causes(error)
        for leaf in leaves(cause)
    )
