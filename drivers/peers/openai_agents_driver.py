"""OpenAI Agents: `Runner.run_streamed` on the Responses API, with a `SQLiteSession` in a file.

The cancels are `cancel("immediate")` and `cancel("after_turn")`. A resume runs the session again
with no new input, or the `RunState` of a suspension until its calls have results. Sub-agents are
`Agent.as_tool`.
"""

import json
from contextlib import closing
from importlib.metadata import version

import httpx2
from agents import (
    Agent,
    OpenAIResponsesModel,
    Runner,
    RunState,
    SQLiteSession,
    function_tool,
    set_tracing_disabled,
)
from agents.tool_context import ToolContext
from openai import AsyncOpenAI

from safepoint.conformance import Driver

MAX_TURNS = 50
http = httpx2.AsyncClient(timeout=None, trust_env=False)
set_tracing_disabled(True)


class AgentsDriver(Driver):
    runtime = "OpenAI Agents"
    version = version("openai-agents")
    features = (
        *("resume", "store", "cancel", "cancel-after-tools", "parallel-tools", "sub-agents"),
        *("approvals", "sub-agent-approvals", "at-least-once", "text-output"),
    )
    apis = ("responses",)

    def __init__(self):
        self.decided = {}

    def make_tool(self, name):
        async def body(context: ToolContext, mark: str) -> str:
            return await self.call_tool(name, mark, context.tool_call_id)

        return function_tool(body, name_override=name, needs_approval=name == "payout")

    def build(self, depth):
        tools = [*map(self.make_tool, ["charge", "upsert", "payout"])]
        if depth:
            tools.append(self.build(depth - 1).as_tool("helper", "Does a task."))
        client = AsyncOpenAI(base_url=self.model_url, api_key="unused", http_client=http)
        return Agent(f"level {depth}", model=OpenAIResponsesModel("scripted", client), tools=tools)

    async def activate(self, prompt):
        agent, self.saved = self.build(self.depth), self.store / "state.json"
        if not self.saved.exists():
            return await self.run(agent, prompt or [])
        # A turn that was suspended is finished first, with a refusal if there is a new prompt.
        state = await RunState.from_string(agent, self.saved.read_text())
        for question in state.get_interruptions():
            if (approved := self.answers.get(json.loads(question.arguments)["mark"])) is not None:
                self.decided[question.call_id] = approved
            approved = self.decided.get(question.call_id, False if prompt else None)
            if approved is None:
                return "suspended"
            (state.approve if approved else state.reject)(question)
        status = await self.run(agent, state)
        return await self.activate(prompt) if prompt else status

    async def run(self, agent, given):
        self.cancelled = False
        with closing(SQLiteSession(self.run_id, self.store / "sessions.db")) as session:
            self.result = Runner.run_streamed(agent, given, session=session, max_turns=MAX_TURNS)
            async for event in self.result.stream_events():
                if event.type == "raw_response_event" and event.data.type.endswith("text.delta"):
                    self.output(event.data.delta)
                elif event.type == "run_item_stream_event" and event.name == "tool_output":
                    self.saved.unlink(missing_ok=True)
        if self.result.interruptions:
            self.saved.write_text(self.result.to_state().to_string())
            return "suspended"
        return "cancelled" if self.cancelled and self.result.final_output is None else "completed"

    async def cancel(self, after, timeout):
        self.cancelled = True
        self.result.cancel("after_turn" if after else "immediate")


AgentsDriver.main()
