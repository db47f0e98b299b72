"""Strands: `Agent.stream_async` with a `SnapshotSessionManager` that saves on each message.

An immediate cancel is asyncio's, and the other is `cancel(after_current_tools=True)`. An approval
is an interrupt. Sub-agents are agents run from a tool, with a session for each task.
"""

from importlib.metadata import version

import httpx2
from openai import AsyncOpenAI
from strands import Agent, ToolContext, tool
from strands.models.openai import OpenAIModel
from strands.session import SnapshotSessionManager
from strands.storage import LocalFileStorage

from safepoint.conformance import Driver

http = httpx2.AsyncClient(timeout=None, trust_env=False)


class StrandsDriver(Driver):
    runtime = "Strands"
    version = version("strands-agents")
    features = (
        *("resume", "store", "cancel", "cancel-after-tools", "parallel-tools", "sub-agents"),
        *("approvals", "at-least-once", "text-output"),
    )
    apis = ("chat",)
    outcome_unknown = ("interrupted", "cancelled")

    def make_tool(self, name):
        @tool(name=name, description="Has an effect.", context=True)
        async def body(mark: str, tool_context: ToolContext) -> str:
            if name == "payout" and not tool_context.interrupt("approval", reason=mark):
                return "A person refused this call."
            return await self.call_tool(name, mark, tool_context.tool_use["toolUseId"])

        return body

    def build(self, depth, session):
        @tool
        async def helper(task: str) -> str:
            """Does a task."""
            child = self.build(depth - 1, task.encode().hex())
            return str(await child.invoke_async(None if child.messages else task))

        client = AsyncOpenAI(base_url=self.model_url, api_key="unused", http_client=http)
        storage = LocalFileStorage(str(self.store))
        return Agent(
            OpenAIModel(client=client, model_id="scripted"),
            tools=[*map(self.make_tool, ["charge", "upsert", "payout"]), *[helper] * bool(depth)],
            session_manager=SnapshotSessionManager(
                session, storage=storage, save_latest_on="message"
            ),
            callback_handler=None,
        )

    async def activate(self, prompt):
        self.agent = self.build(self.depth, self.run_id)
        state = self.agent.take_snapshot(preset="session").data["interrupt_state"]
        if not state["activated"]:
            return await self.invoke(prompt)
        # An interrupted agent takes nothing but responses, so a prompt comes after a refusal.
        responses = {
            id: self.answers.get(one["reason"], one["response"] or (False if prompt else None))
            for id, one in state["interrupts"].items()
        }
        if None in responses.values():
            return "suspended"
        status = await self.invoke(
            [
                {"interruptResponse": {"interruptId": id, "response": r}}
                for id, r in responses.items()
            ]
        )
        return await self.activate(prompt) if prompt else status

    async def invoke(self, given):
        async for event in self.agent.stream_async(given):
            if "data" in event:
                self.output(event["data"])
        statuses = {"interrupt": "suspended", "cancelled": "cancelled"}
        return statuses.get(event["result"].stop_reason, "completed")

    async def cancel(self, after, timeout):
        if after:
            self.agent.cancel(after_current_tools=True)
        else:
            await super().cancel(after, timeout)


StrandsDriver.main()
