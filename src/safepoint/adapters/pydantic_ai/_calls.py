"""Puts each tool call of a pydantic-ai run to the session."""

import asyncio
import json
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import partial
from typing import Any, NoReturn

from pydantic_ai import DeferredToolRequests, DeferredToolResults, RunContext
from pydantic_ai import messages as ai
from pydantic_ai.capabilities import (
    AbstractCapability,
    CapabilityOrdering,
    WrapToolExecuteHandler,
)
from pydantic_ai.exceptions import (
    CallDeferred,
    ModelRetry,
    ToolFailed,
)
from pydantic_ai.models import ModelRequestContext
from pydantic_ai.tools import ToolDefinition

from safepoint._api.session import has_run
from safepoint._messages import ToolCall
from safepoint._tools.results import as_text
from safepoint.adapters.pydantic_ai._body import Body, is_in_a_body
from safepoint.adapters.pydantic_ai._replies import Replies


@dataclass(eq=False)
class Calls(AbstractCapability[Any]):
    """The inner of the two capabilities, so that no hook can run a body twice under one mark."""

    replies: Replies
    check_names: Callable[[Iterable[str]], None] | None

    def __post_init__(self) -> None:
        self._session = self.replies.session
        self._unapproved: dict[str, bool | str] = {}  # which the framework takes for approved
        self._running: dict[str, Body] = {}
        self._enqueued: set[str] = set()
        self.replies.on_deferred = self._before_the_handlers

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
        body = self._running[call_id] = Body(
            self._session, self._saved(call), ctx, call, args, handler, self._enqueued
        )
        try:
            result = await self._session.tool(
                body.call,
                body.run,
                parameters=tool_def.parameters_json_schema,
                validate=partial(_validated, ctx, call.tool_name),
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

    async def _before_the_handlers(
        self, ctx: RunContext[Any], requests: DeferredToolRequests
    ) -> DeferredToolResults | None:
        """A handler may carry an external call out, so it is asked within that call's body."""
        if is_in_a_body.get():
            return None
        results = DeferredToolResults()
        for call in requests.approvals:
            if has_run(self._session, call.tool_call_id):
                results.approvals[call.tool_call_id] = True

        async def run(part: ai.ToolCallPart) -> None:
            async def defer(_: object) -> NoReturn:
                raise CallDeferred(requests.metadata.get(part.tool_call_id))

            body = Body(self._session, self._saved(part), ctx, part, None, defer, self._enqueued)
            result = await self._session.tool(body.call, body.run)
            try:
                results.calls[part.tool_call_id] = body.tell(result)
            except (ModelRetry, ToolFailed) as failure:
                results.calls[part.tool_call_id] = failure

        async with asyncio.TaskGroup() as group:
            for call in requests.calls:
                group.create_task(run(call))
        return results

    async def handle_deferred_tool_calls(
        self, ctx: RunContext[Any], *, requests: DeferredToolRequests
    ) -> DeferredToolResults:
        """What the user's handlers have left. The session asks a person before the body runs."""
        results = DeferredToolResults()
        for call in requests.approvals:
            reason = as_text(requests.metadata.get(call.tool_call_id) or "")
            self._unapproved[call.tool_call_id] = reason or True
            results.approvals[call.tool_call_id] = True
        return results

    def _saved(self, part: ai.ToolCallPart) -> ToolCall:
        """The session refuses a call that a hook has added or renamed."""
        saved = self.replies.calls.get(part.tool_call_id)
        return ToolCall(part.tool_call_id, part.tool_name, saved.arguments if saved else "{}")


def _validated(ctx: RunContext[Any], name: str, arguments: dict[str, Any]) -> dict[str, Any]:
    assert ctx.tool_manager is not None and ctx.tool_manager.tools is not None
    validator = ctx.tool_manager.tools[name].args_validator
    return dict(validator.validate_json(json.dumps(arguments), context=ctx.validation_context))
