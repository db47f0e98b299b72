"""pydantic-ai: `Agent.iter`, with each run's messages passed to the next as `message_history`.

A cancel is `AgentRun.cancel`, and a steer is `AgentRun.enqueue`. Sub-agents are agents run from a
tool. Surviving a crash takes a separate engine, such as Temporal, so `store` is not declared.
"""

import asyncio

from openai import AsyncOpenAI
from pydantic_ai import Agent, RunContext
from pydantic_ai.exceptions import RunCancelled
from pydantic_ai.messages import (
    FunctionToolResultEvent,
    PartDeltaEvent,
    PartStartEvent,
    TextPart,
    TextPartDelta,
)
from pydantic_ai.models.openai import OpenAIChatModel
from pydantic_ai.providers.openai import OpenAIProvider
from serving import Activation, http, serve

histories = {}


class PydanticActivation(Activation):
    def build(self, depth):
        async def charge(context: RunContext, mark: str) -> str:
            """Has an effect that must not be repeated."""
            return await self.post("charge", mark, context.tool_call_id)

        async def upsert(context: RunContext, mark: str) -> str:
            """Is safe to repeat."""
            return await self.post("upsert", mark, context.tool_call_id)

        async def helper(context: RunContext, task: str) -> str:
            """Does a task."""
            return (await self.build(depth - 1).run(task, usage=context.usage)).output

        client = AsyncOpenAI(base_url=self.command["model_url"], api_key="unused", http_client=http)
        model = OpenAIChatModel("scripted", provider=OpenAIProvider(openai_client=client))
        return Agent(model, tools=[charge, upsert, helper] if depth else [charge, upsert])

    async def run(self):
        agent, id = self.build(self.command["depth"]), self.command["run"]
        try:
            async with agent.iter(self.command["prompt"], message_history=histories.get(id)) as run:
                self.agent_run = run
                async for node in run:
                    if Agent.is_model_request_node(node) or Agent.is_call_tools_node(node):
                        async with node.stream(run.ctx) as events:
                            async for event in events:
                                self.forward(event)
        except RunCancelled as cancelled:
            histories[id] = cancelled.all_messages()
            return "cancelled"
        except Exception:
            histories[id] = self.agent_run.all_messages()
            raise
        histories[id] = run.all_messages()
        return "completed"

    def forward(self, event):
        match event:
            case PartStartEvent(part=TextPart(content=text)):
                self.show(text)
            case PartDeltaEvent(delta=TextPartDelta(content_delta=text)):
                self.show(text)
            case FunctionToolResultEvent():
                self.show(str(event.part.content))

    def cancel(self, after):
        self.agent_run.cancel()

    def steer(self, text):
        self.agent_run.enqueue(text)


FEATURES = "resume cancel steer parallel-tools sub-agents text-output result-output"
asyncio.run(
    serve(PydanticActivation, runtime="pydantic-ai", package="pydantic-ai-slim", features=FEATURES)
)
