"""pydantic-ai, which has no store. Its `FunctionModel` would add the cost of estimating usage."""

import asyncio
from contextlib import asynccontextmanager
from dataclasses import dataclass
from datetime import UTC, datetime

import pydantic_ai
from pydantic_ai import Agent
from pydantic_ai.messages import (
    ModelResponse,
    PartDeltaEvent,
    PartStartEvent,
    TextPart,
    ToolCallPart,
)
from pydantic_ai.models import Model, StreamedResponse
from pydantic_ai.usage import RequestUsage, UsageLimits

from benchmarks.contenders.base import Base
from benchmarks.script import CHUNK, PROMPT

pydantic_ai.BANNER_ENABLED = False


@dataclass
class Streamed(StreamedResponse):
    script: object
    model_name = provider_name = "scripted"
    provider_url = None
    timestamp = datetime.now(UTC)

    async def _get_event_iterator(self):
        script, parts = self.script, self._parts_manager
        for _ in range(script.chunks):
            if script.yields:
                await asyncio.sleep(0)
            for event in parts.handle_text_delta(vendor_part_id="text", content=CHUNK):
                yield event


class Scripted(Model):
    model_name = system = "scripted"

    def __init__(self, script):
        super().__init__()
        self.script = script

    async def request(self, messages, model_settings, model_request_parameters):
        self.script.seen = len(messages)
        number = self.script.next_call(messages[-1].parts[-1].content)
        if number is None:
            part = TextPart(self.script.answer)
        else:
            part = ToolCallPart("look", f'{{"n":{number}}}', self.script.call_id(number))
        return ModelResponse([part], usage=RequestUsage(input_tokens=10, output_tokens=10))

    @asynccontextmanager
    async def request_stream(
        self, messages, model_settings, model_request_parameters, run_context=None
    ):
        yield Streamed(model_request_parameters, self.script)


def real_model(script):
    from pydantic_ai.models.openai import OpenAIChatModel
    from pydantic_ai.providers.openai import OpenAIProvider

    return OpenAIChatModel("m", provider=OpenAIProvider(openai_client=script.client))


async def read_text(events, keep):
    async for event in events:
        if isinstance(event, PartDeltaEvent):
            keep(getattr(event.delta, "content_delta", ""))
        elif isinstance(event, PartStartEvent):
            keep(getattr(event.part, "content", ""))


class Contender(Base):
    def __init__(self, script, *, capabilities=(), wrap=lambda tool: tool):
        async def look(n: int) -> str:
            """Look one up."""
            return await script.look(n)

        model = real_model(script) if script.client else Scripted(script)
        self.agent = Agent(model, tools=[wrap(look)], name="agent", capabilities=capabilities)
        self.plain = Agent(model, tools=[look])
        self.script, self.history = script, []

    async def run(self, run_id):
        result = await self.agent.run(PROMPT, usage_limits=UsageLimits(request_limit=None))
        return result.output, len(result.all_messages())

    async def take_earlier_turn(self):
        """Its stores are handed the history, so these turns can skip them, which saves minutes."""
        self.history = (await self.plain.run(PROMPT, message_history=self.history)).all_messages()

    async def take_turn(self):
        result = await self.agent.run(PROMPT, message_history=self.history)
        self.history = result.all_messages()
        return result.output, len(self.history)

    async def read(self, keep):
        await self.chat(PROMPT, keep)

    async def chat(self, name, keep):
        async with self.agent.iter(name) as run:
            node = run.next_node
            while not Agent.is_end_node(node):
                if Agent.is_model_request_node(node):
                    async with node.stream(run.ctx) as events:
                        await read_text(events, keep)
                node = await run.next(node)  # unlike `async for`, this runs a capability's hooks
