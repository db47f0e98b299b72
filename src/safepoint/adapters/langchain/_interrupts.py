"""LangGraph's interrupts, as safepoint's approvals and questions (X2)."""

import json
from collections.abc import Awaitable, Callable, Sequence
from typing import Any, TypedDict

from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.errors import GraphInterrupt
from langgraph.graph import START, StateGraph
from langgraph.prebuilt.tool_node import ToolCallRequest
from langgraph.types import Command, Interrupt, interrupt

from safepoint._errors import Refused
from safepoint._messages import ToolCall
from safepoint._tools.context import ToolContext
from safepoint._tools.results import as_text
from safepoint.adapters.langchain._turn import Review, Turn

_APPROVE = {"type": "approve"}
_STOCK_DESCRIPTION = "Tool execution requires approval\n"


def put_off(asked: Interrupt, turn: Turn) -> Any:
    """Lets the graph go on to the guard, which holds each call under review for a person."""
    value = asked.value
    if _is_an_approval(value):
        _hold(value, turn, may_edit=True)
        return _APPROVE
    if not (isinstance(value, dict) and value.keys() >= {"action_requests", "review_configs"}):
        raise Refused(
            f"interrupt({value!r:.80}) was called outside a tool, where safepoint cannot ask a "
            "person. Call it in a tool, or in a wrap_tool_call listed after SafepointMiddleware"
        )
    for action, config in zip(value["action_requests"], value["review_configs"], strict=True):
        if "approve" not in config["allowed_decisions"]:
            raise Refused(
                f"the allowed_decisions of {action['name']!r} lack 'approve', which a protected "
                "agent needs; to have a person answer for a tool, call interrupt() in it"
            )
        _hold(action, turn, may_edit="edit" in config["allowed_decisions"])
    return {"decisions": [_APPROVE] * len(value["action_requests"])}


def _hold(action: dict[str, Any], turn: Turn, may_edit: bool) -> None:
    """Only a call that is on its way to the guard may be let on."""
    held = [
        call.id
        for call in turn.calls.values()
        if call.id not in turn.asked and action.get("tool_call_id", call.id) == call.id
        if (call.name, json.loads(call.arguments)) == (action["name"], action["args"])
    ]
    if not held:
        raise Refused(
            f"safepoint cannot ask a person about this call to {action['name']!r}, which is not "
            "as the model made it: a middleware has changed it, or it is another agent's"
        )
    turn.reviews |= dict.fromkeys(held, Review(_reason(action), may_edit))


def answer_to(asked: Interrupt, turn: Turn, call: ToolCall, ctx: ToolContext) -> Any:
    """Within a call: what a person has answered. Unwinds if nobody has yet."""
    if _is_an_approval(asked.value):
        turn.session.approve(call, _reason(asked.value))
        return _APPROVE
    text = ctx.ask_sync(as_text(asked.value))
    schema = asked.response_schema
    if not isinstance(schema, dict) or schema.get("type") == "string":
        return text
    try:
        return json.loads(text)
    except ValueError:
        return text  # for the schema to judge


def _is_an_approval(value: Any) -> bool:
    return isinstance(value, dict) and value.get("type") == "tool_approval"


def _reason(action: dict[str, Any]) -> str:
    description: str = action.get("description", "")
    return "" if description.startswith(_STOCK_DESCRIPTION) else description


class _NoState(TypedDict):
    pass


async def with_answers(
    answers: Sequence[Any],
    request: ToolCallRequest,
    handler: Callable[[ToolCallRequest], Awaitable[Any]],
) -> Any:
    """Run the tool so that its calls of `interrupt` return these.

    Only a graph that is resumed can give them, so the tool runs in a graph of one node, where
    stand-ins take all answers but the last before the tool runs at all.
    """
    tools_config, is_primed, returned = request.runtime.config, False, []
    own = tools_config["configurable"]

    async def node(state: _NoState, config: RunnableConfig) -> None:
        if not is_primed:
            for _ in answers:
                interrupt(None)
        tools_config["configurable"] = own | config["configurable"]
        try:
            returned.append(await handler(request))
        finally:
            tools_config["configurable"] = own

    builder = StateGraph(_NoState).add_node("tool", node).add_edge(START, "tool")
    graph = builder.compile(checkpointer=InMemorySaver(), store=request.runtime.store)
    mine = {key: each for key, each in own.items() if not key.startswith(("__", "checkpoint_"))}
    config: RunnableConfig = {"configurable": mine}
    context: Any = request.runtime.context
    state = await graph.ainvoke({}, config, context=context)
    for count, answer in enumerate(answers, 1):
        is_primed = count == len(answers)
        resume: Command[Any] = Command(resume={state["__interrupt__"][0].id: answer})
        state = await graph.ainvoke(resume, config, context=context)
    if not returned:
        raise GraphInterrupt(state["__interrupt__"])
    return returned[0]
