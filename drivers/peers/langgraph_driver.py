"""LangGraph: `create_agent` with a SQLite checkpointer and `durability="sync"`.

A cancel is asyncio's, and a stop at either safe point is `RunControl.request_drain`. Sub-agents
are graphs called from a tool, which inherit the checkpointer and the control.
"""

import asyncio
from contextlib import AsyncExitStack
from pathlib import Path

import httpx2
from langchain.agents import create_agent
from langchain.tools import ToolRuntime, tool
from langchain_openai import ChatOpenAI
from langgraph.checkpoint.sqlite.aio import AsyncSqliteSaver
from langgraph.errors import GraphDrained
from langgraph.runtime import RunControl
from serving import Activation, http, serve

sync_http = httpx2.Client(trust_env=False)  # unused, but each ChatOpenAI would build its own
checkpointers = {}
connections = AsyncExitStack()


async def checkpointer_of(store):
    """One connection that outlives the activations, as in an application."""
    if store not in checkpointers:
        opening = AsyncSqliteSaver.from_conn_string(str(Path(store, "checkpoints.db")))
        checkpointers[store] = await connections.enter_async_context(opening)
    return checkpointers[store]


class LangGraphActivation(Activation):
    def build(self, depth, checkpointer=None):
        @tool
        async def charge(mark: str, runtime: ToolRuntime) -> str:
            """Has an effect that must not be repeated."""
            return await self.post("charge", mark, runtime.tool_call_id)

        @tool
        async def upsert(mark: str, runtime: ToolRuntime) -> str:
            """Is safe to repeat."""
            return await self.post("upsert", mark, runtime.tool_call_id)

        @tool
        async def helper(task: str) -> str:
            """Does a task."""
            state = await child.ainvoke({"messages": [("user", task)]}, durability="sync")
            return state["messages"][-1].text

        child = self.build(depth - 1) if depth else None
        model = ChatOpenAI(
            model="scripted",
            base_url=self.command["model_url"],
            api_key="unused",
            http_client=sync_http,
            http_async_client=http,
            use_responses_api=False,
        )
        tools = [charge, upsert, helper] if depth else [charge, upsert]
        return create_agent(model, tools, checkpointer=checkpointer)

    async def run(self):
        self.control = RunControl()
        prompt = self.command["prompt"]
        graph = self.build(self.command["depth"], await checkpointer_of(self.command["store"]))
        try:
            async for mode, data in graph.astream(
                {"messages": [("user", prompt)]} if prompt else None,
                {"configurable": {"thread_id": self.command["run"]}},
                stream_mode=["messages", "updates"],
                durability="sync",
                control=self.control,
            ):
                if mode == "messages" and data[1]["langgraph_node"] == "model":
                    self.show(data[0].text)
                elif mode == "updates":
                    for result in (data.get("tools") or {}).get("messages", ()):
                        self.show(result.text)
        except (GraphDrained, asyncio.CancelledError):
            return "cancelled"
        return "completed"

    def cancel(self, after):
        if after:
            self.control.request_drain()
        else:
            self.task.cancel()


async def main():
    features = "resume store cancel cancel-after-either parallel-tools sub-agents"
    async with connections:
        await serve(
            LangGraphActivation,
            runtime="LangGraph",
            package="langgraph",
            features=f"{features} text-output result-output",
        )


asyncio.run(main())
