"""pydantic-ai: `Agent.iter` with its makers' `StepPersistence`, on SQLite.

A resume takes the messages that the last run returned, or else its latest snapshot. It closes the
open calls with `repair_messages` if one may have acted or there is a new prompt. A cancel is
`AgentRun.cancel`, and messages go by `enqueue`. Sub-agents are agents run from a tool, each with a
conversation of its own in the same store.
"""

from importlib.metadata import version

import httpx2
from openai import AsyncOpenAI
from pydantic_ai import Agent, DeferredToolRequests, DeferredToolResults, RunContext, Tool
from pydantic_ai.exceptions import RunCancelled, ToolFailed
from pydantic_ai.messages import (
    FunctionToolResultEvent,
    ModelMessagesTypeAdapter,
    PartDeltaEvent,
    PartStartEvent,
    TextPart,
    TextPartDelta,
    repair_messages,
)
from pydantic_ai.models.openai import OpenAIChatModel
from pydantic_ai.providers.openai import OpenAIProvider
from pydantic_ai_harness.step_persistence import SqliteStepStore, StepPersistence
from pydantic_ai_harness.step_persistence.recovery import inspect_recovery

from safepoint.conformance import Driver

http = httpx2.AsyncClient(timeout=None, trust_env=False)


class PydanticDriver(Driver):
    runtime = "pydantic-ai"
    version = version("pydantic-ai-slim")
    features = (
        *("resume", "store", "cancel", "steer", "follow-up", "parallel-tools", "sub-agents"),
        *("approvals", "at-least-once", "text-output", "result-output"),
    )
    apis = ("chat",)
    outcome_unknown = ("interrupted before a result was produced",)

    def make_tool(self, name):
        async def body(context: RunContext, mark: str) -> str:
            try:
                return await self.call_tool(name, mark, context.tool_call_id)
            except OSError as error:
                raise ToolFailed(str(error)) from error

        return Tool(body, name=name, requires_approval=name == "payout")

    def build(self, depth):
        async def helper(context: RunContext, task: str) -> str:
            """Does a task."""
            id = context.tool_call_id
            history = await self.recover(id, has_prompt=False)
            result = await self.build(depth - 1).run(
                None if history else task, message_history=history, conversation_id=id
            )
            return result.output

        client = AsyncOpenAI(base_url=self.model_url, api_key="unused", http_client=http)
        return Agent(
            OpenAIChatModel("scripted", provider=OpenAIProvider(openai_client=client)),
            tools=[*map(self.make_tool, ["charge", "upsert", "payout"]), *[helper] * bool(depth)],
            # With none, a resume takes a reply that was cut off for the final output.
            instructions="Do as you are asked.",
            output_type=[str, DeferredToolRequests],
            capabilities=[StepPersistence(store=self.steps, capture_frontier=True)],
        )

    async def recover(self, conversation, has_prompt):
        is_unresolved = False
        for run in reversed(await self.steps.list_runs(conversation_id=conversation)):
            found = await inspect_recovery(store=self.steps, run_id=run.run_id)
            is_unresolved |= bool(found.unresolved)
            if found.latest:
                messages, returned = found.latest.messages, self.store / f"{run.run_id}.json"
                if returned.exists():
                    messages = ModelMessagesTypeAdapter.validate_json(returned.read_bytes())
                return repair_messages(messages) if is_unresolved or has_prompt else messages
        return None

    def approvals(self, history):
        [*_, reply] = (message for message in history if message.kind == "response")
        marks = {
            c.tool_call_id: c.args_as_dict()["mark"]
            for c in reply.tool_calls
            if c.tool_name == "payout"
        }
        return DeferredToolResults(approvals={id: self.answers[marks[id]] for id in marks})

    async def activate(self, prompt):
        self.steps = SqliteStepStore(database=self.store / "steps.db")
        history = await self.recover(self.run_id, has_prompt=bool(prompt))
        try:
            async with self.build(self.depth).iter(
                prompt,
                message_history=history,
                conversation_id=self.run_id,
                deferred_tool_results=self.approvals(history) if self.answers else None,
            ) as self.run:
                async for node in self.run:
                    if Agent.is_model_request_node(node) or Agent.is_call_tools_node(node):
                        async with node.stream(self.run.ctx) as events:
                            async for event in events:
                                self.forward(event)
        except RunCancelled:
            return "cancelled"
        result = self.run.result
        (self.store / f"{result.run_id}.json").write_bytes(result.all_messages_json())
        return "completed" if isinstance(result.output, str) else "suspended"

    def forward(self, event):
        match event:
            case PartStartEvent(part=TextPart(content=text)):
                self.output(text)
            case PartDeltaEvent(delta=TextPartDelta(content_delta=text)):
                self.output(text)
            case FunctionToolResultEvent():
                self.output(str(event.part.content))

    async def cancel(self, after, timeout):
        self.run.cancel()

    async def steer(self, text):
        self.run.enqueue(text)

    async def follow_up(self, text):
        self.run.enqueue(text, priority="when_idle")


PydanticDriver.main()
