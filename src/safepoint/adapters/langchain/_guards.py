"""The pieces that a user puts into an agent or a graph. Unprotected, they do nothing."""

from collections.abc import Awaitable, Callable, Sequence
from typing import Annotated, Any, NotRequired

from langchain.agents.middleware import AgentMiddleware, AgentState, ModelRequest, ModelResponse
from langchain.agents.middleware.types import PrivateStateAttr
from langchain_core.messages import AIMessage
from langchain_core.runnables import Runnable, RunnableConfig
from langchain_core.tools import BaseTool
from langgraph.channels import UntrackedValue
from langgraph.prebuilt import ToolNode
from langgraph.prebuilt.tool_node import ToolCallRequest
from langgraph.types import TracePolicy, omit_payload

from safepoint.adapters._frameworks import warn_of_unguarded
from safepoint.adapters.langchain._models import ask_model, structured_response
from safepoint.adapters.langchain._tools import Handler, Schemas, ask_tool
from safepoint.adapters.langchain._turn import own_turn

MARK = "safepoint_middleware"


class _Marked(AgentState[Any]):
    """A compiled agent does not show its middleware, but it shows this key."""

    safepoint_middleware: NotRequired[Annotated[bool, UntrackedValue, PrivateStateAttr]]


class SafepointMiddleware(AgentMiddleware[Any, Any, Any]):
    """Lets `protect` guard an agent from `create_agent`. List it first."""

    state_schema = _Marked
    trace_policy = TracePolicy(process_inputs=omit_payload)  # the spans beneath have it all

    def __init__(self) -> None:
        self._schemas = Schemas()

    def wrap_model_call(
        self, request: ModelRequest[Any], handler: Callable[[ModelRequest[Any]], ModelResponse[Any]]
    ) -> ModelResponse[Any]:
        return handler(request)

    def wrap_tool_call(
        self, request: ToolCallRequest, handler: Callable[[ToolCallRequest], Any]
    ) -> Any:
        return handler(request)

    async def awrap_model_call(
        self,
        request: ModelRequest[Any],
        handler: Callable[[ModelRequest[Any]], Awaitable[ModelResponse[Any]]],
    ) -> ModelResponse[Any]:
        if (turn := own_turn()) is None:
            return await handler(request)
        warn_of_unguarded(
            f"the provider's tool {each.get('name') or each.get('type') or next(iter(each))}"
            for each in request.tools
            if isinstance(each, dict) and each.get("type") != "function" and each
            if not each.keys() & {"parameters", "input_schema"}
        )
        ours = [
            {
                "type": "function",
                "function": {
                    "name": each.name,
                    "description": each.description,
                    "parameters": dict(each.parameters),
                },
            }
            for each in turn.session.tools
        ]
        whole = request.override(tools=[*request.tools, *ours]) if ours else request
        messages, is_structured = await ask_model(
            turn, lambda: handler(whole), request.messages, request.state
        )
        parsed = structured_response(request, messages) if is_structured else None
        return ModelResponse(messages, parsed)

    async def awrap_tool_call(self, request: ToolCallRequest, handler: Handler) -> Any:
        if (turn := own_turn()) is None:
            return await handler(request)
        return await ask_tool(turn, request, handler, self._schemas)


class SafepointToolNode(ToolNode):
    """A `ToolNode` that `protect` can guard, for a graph of your own. It takes the same options."""

    def __init__(self, tools: Sequence[BaseTool | Callable[..., Any]], **options: Any) -> None:
        inner, guard = options.pop("awrap_tool_call", None), SafepointMiddleware()
        if inner is None and options.get("wrap_tool_call") is not None:
            raise TypeError("a protected graph runs async, so give awrap_tool_call too")

        async def wrap(request: ToolCallRequest, handler: Handler) -> Any:
            run: Handler = handler if inner is None else lambda given: inner(given, handler)
            return await guard.awrap_tool_call(request, run)

        super().__init__(tools, awrap_tool_call=wrap, **options)


async def call_model(
    model: Runnable[Any, Any], messages: Any, config: RunnableConfig | None = None
) -> AIMessage:
    """`model.ainvoke(messages)` for a node of your own graph, which `protect` saves and replays."""

    async def call() -> ModelResponse[Any]:
        reply = await model.ainvoke(messages, config)
        if not isinstance(reply, AIMessage):
            raise TypeError(f"call_model needs a model that gives an AIMessage, not {reply!r:.60}")
        return ModelResponse([reply])

    if (turn := own_turn()) is None:
        [reply] = (await call()).result
    else:
        [reply], _ = await ask_model(turn, call, messages if isinstance(messages, list) else ())
    assert isinstance(reply, AIMessage)
    return reply
