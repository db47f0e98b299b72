"""LangGraph: `create_agent` with a SQLite checkpointer, `durability="sync"` and middleware.

A cancel is asyncio's, and a stop at either safe point is `RunControl.request_drain`. Sub-agents
are graphs called from a tool, which inherit the checkpointer and the control.
"""

import runpy
from contextlib import AsyncExitStack
from importlib.metadata import distribution, version

import httpx2
from langchain.agents import create_agent
from langchain.agents.middleware import HumanInTheLoopMiddleware, ToolErrorMiddleware
from langchain.tools import ToolRuntime, tool
from langchain_openai import ChatOpenAI
from langgraph.checkpoint.sqlite.aio import AsyncSqliteSaver
from langgraph.errors import GraphDrained
from langgraph.runtime import RunControl
from langgraph.types import Command

from safepoint.conformance import Driver

# Its one file is run, since importing the package loads two more SDKs after every kill.
PatchToolCallsMiddleware = runpy.run_path(
    str(distribution("deepagents").locate_file("deepagents/middleware/patch_tool_calls.py"))
)["PatchToolCallsMiddleware"]
http = httpx2.AsyncClient(timeout=None, trust_env=False)
sync_http = httpx2.Client(trust_env=False)  # unused, but each ChatOpenAI would build its own


class LangGraphDriver(Driver):
    runtime = "LangGraph"
    version = version("langgraph")
    features = (
        *("resume", "store", "cancel", "cancel-after-either", "parallel-tools", "sub-agents"),
        *("approvals", "sub-agent-approvals", "at-least-once", "text-output", "result-output"),
    )
    apis = ("chat",)
    outcome_unknown = ("did not complete - no result was recorded",)
    not_run = ("could not be executed",)

    def __init__(self):
        self.connections, self.checkpointer = AsyncExitStack(), None

    def make_tool(self, name):
        @tool(name, description="Has an effect.")
        async def body(mark: str, runtime: ToolRuntime) -> str:
            return await self.call_tool(name, mark, runtime.tool_call_id)

        return body

    def build(self, depth, checkpointer=None):
        @tool
        async def helper(task: str) -> str:
            """Does a task."""
            state = await child.ainvoke({"messages": [("user", task)]}, durability="sync")
            return state["messages"][-1].text

        child = self.build(depth - 1) if depth else None
        model = ChatOpenAI(
            model="scripted",
            base_url=self.model_url,
            api_key="unused",
            http_client=sync_http,
            http_async_client=http,
            use_responses_api=False,
        )
        tools = [*map(self.make_tool, ["charge", "upsert", "payout"]), *[helper] * bool(depth)]
        middleware = [
            PatchToolCallsMiddleware(),
            ToolErrorMiddleware(lambda error, _: str(error) if type(error) is OSError else None),
            HumanInTheLoopMiddleware({"payout": True}),
        ]
        return create_agent(model, tools, middleware=middleware, checkpointer=checkpointer)

    def decisions(self, interrupt):
        approved = [self.answers[a["args"]["mark"]] for a in interrupt.value["action_requests"]]
        return {"decisions": [{"type": "approve" if yes else "reject"} for yes in approved]}

    async def activate(self, prompt):
        if self.checkpointer is None:
            opening = AsyncSqliteSaver.from_conn_string(str(self.store / "checkpoints.db"))
            self.checkpointer = await self.connections.enter_async_context(opening)
        self.control = RunControl()
        graph = self.build(self.depth, self.checkpointer)
        config = {"configurable": {"thread_id": self.run_id}}
        given = {"messages": [("user", prompt)]} if prompt else None
        if self.answers and (interrupts := (await graph.aget_state(config)).interrupts):
            given = Command(resume={one.id: self.decisions(one) for one in interrupts})
        status = "completed"
        try:
            async for mode, data in graph.astream(
                given,
                config,
                stream_mode=["messages", "updates"],
                durability="sync",
                control=self.control,
            ):
                if mode == "messages" and data[1]["langgraph_node"] == "model":
                    self.output(data[0].text)
                elif mode == "updates":
                    status = "suspended" if "__interrupt__" in data else status
                    for result in (data.get("tools") or {}).get("messages", ()):
                        self.output(result.text)
        except GraphDrained:
            return "cancelled"
        return status

    async def cancel(self, after, timeout):
        if after:
            self.control.request_drain()
        else:
            await super().cancel(after, timeout)

    async def close(self):
        await self.connections.aclose()


LangGraphDriver.main()
