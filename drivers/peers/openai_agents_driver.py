"""OpenAI Agents: `Runner.run_streamed` with a `SQLiteSession` in a file.

The cancels are `cancel("immediate")` and `cancel("after_turn")`. A resume runs the session again
with no new input. Sub-agents are `Agent.as_tool`.
"""

import asyncio
from contextlib import closing
from pathlib import Path

from agents import (
    Agent,
    OpenAIChatCompletionsModel,
    Runner,
    SQLiteSession,
    function_tool,
    set_tracing_disabled,
)
from agents.tool_context import ToolContext
from openai import AsyncOpenAI
from pydantic import BaseModel
from serving import Activation, http, serve

MAX_TURNS = 50
set_tracing_disabled(True)


class Task(BaseModel):
    task: str


class AgentsActivation(Activation):
    cancelled = False

    def build(self, depth):
        @function_tool
        async def charge(context: ToolContext, mark: str) -> str:
            """Has an effect that must not be repeated."""
            return await self.post("charge", mark, context.tool_call_id)

        @function_tool
        async def upsert(context: ToolContext, mark: str) -> str:
            """Is safe to repeat."""
            return await self.post("upsert", mark, context.tool_call_id)

        tools = [charge, upsert]
        if depth:
            child = self.build(depth - 1)
            tools.append(child.as_tool("helper", "Does a task.", parameters=Task))
        client = AsyncOpenAI(base_url=self.command["model_url"], api_key="unused", http_client=http)
        model = OpenAIChatCompletionsModel("scripted", client)
        return Agent(f"level {depth}", model=model, tools=tools)

    async def run(self):
        path = Path(self.command["store"], "sessions.db")
        with closing(SQLiteSession(self.command["run"], path)) as session:
            self.result = Runner.run_streamed(
                self.build(self.command["depth"]),
                self.command["prompt"] or [],
                session=session,
                max_turns=MAX_TURNS,
            )
            async for event in self.result.stream_events():
                if event.type == "raw_response_event" and event.data.type.endswith("text.delta"):
                    self.show(event.data.delta)
        return "cancelled" if self.cancelled and self.result.final_output is None else "completed"

    def cancel(self, after):
        self.cancelled = True
        self.result.cancel("after_turn" if after else "immediate")


FEATURES = "resume store cancel cancel-after-tools parallel-tools sub-agents text-output"
asyncio.run(
    serve(AgentsActivation, runtime="OpenAI Agents", package="openai-agents", features=FEATURES)
)
