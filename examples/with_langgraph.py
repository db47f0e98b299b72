"""A LangGraph agent under a `Controller`: both safe points, and a timeout that escalates.

Run it with `python examples/with_langgraph.py`. It needs langchain and langgraph, and no key.
"""

import asyncio
from contextlib import suppress

from langchain.agents import create_agent
from langchain.agents.middleware import AgentMiddleware
from langchain_core.language_models import FakeMessagesListChatModel
from langchain_core.messages import AIMessage, ToolMessage
from langgraph.checkpoint.memory import InMemorySaver

import safepoint as sp

UNKNOWN = "Outcome unknown: this call was cut off. Check before you call it again."


class Stopped(Exception):
    """Leaves the graph at a safe point. Its checkpointer has every step up to there."""


class SafePoints(AgentMiddleware):
    """Takes the controller from the invocation's `context`, so one graph serves every run."""

    async def abefore_model(self, state, runtime):
        if state["messages"][-1].type == "tool" and runtime.context.stop_at(sp.Mode.AFTER_TOOLS):
            raise Stopped

    async def aafter_model(self, state, runtime):
        if state["messages"][-1].tool_calls and runtime.context.stop_at(sp.Mode.AFTER_MODEL):
            raise Stopped

    # The interrupt cancels the calls and not the graph, which must still write its checkpoint.
    async def awrap_model_call(self, request, handler):
        with request.runtime.context.interruptible():
            return await handler(request)

    async def awrap_tool_call(self, request, handler):
        try:
            with request.runtime.context.interruptible():
                return await handler(request)
        except sp.StreamCancelled:  # LangGraph would run a call with no result again
            return ToolMessage(UNKNOWN, tool_call_id=request.tool_call["id"], status="error")


async def run_under(control, graph, thread, prompt=None):
    """Run until the end or a stop, and return the messages. With no prompt, go on."""
    config = {"configurable": {"thread_id": thread}}
    saved = (await graph.aget_state(config)).values.get("messages")
    if prompt and saved and getattr(saved[-1], "tool_calls", None):
        raise ValueError("this thread has unprocessed tool calls; go on with no prompt first")
    given = prompt and {"messages": [("user", prompt)]}
    with suppress(Stopped, sp.StreamCancelled):
        await graph.ainvoke(given, config, context=control, durability="sync")
    return (await graph.aget_state(config)).values["messages"]


class FakeModel(FakeMessagesListChatModel):
    def bind_tools(self, tools, **options):
        return self


async def main():
    async def refund() -> str:
        """Refund the order."""
        print("refunding")
        return "refunded"

    call = AIMessage("", tool_calls=[{"id": "1", "name": "refund", "args": {}}])
    model = FakeModel(responses=[call, AIMessage("Order 7 is refunded.")])
    graph = create_agent(model, [refund], middleware=[SafePoints()], checkpointer=InMemorySaver())
    async with sp.Controller() as control:
        handle = control.cancel(sp.Mode.AFTER_TOOLS, timeout=60)  # as a Stop button would
        await run_under(control, graph, "t1", "Refund order 7.")
    print(await handle.wait())
    async with sp.Controller() as control:
        messages = await run_under(control, graph, "t1")
    print(messages[-1].text)


if __name__ == "__main__":
    asyncio.run(main())
