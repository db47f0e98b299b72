"""Strands, with no printing, no context management and no session. An agent holds one run."""

import asyncio
import sys

from strands import Agent, tool
from strands.models import Model
from strands.tools.executors import SequentialToolExecutor

from benchmarks.contenders.base import Base
from benchmarks.script import CHUNK, PROMPT

sys.setrecursionlimit(10_000)  # each round is nested in the one before
USAGE = {"inputTokens": 10, "outputTokens": 10, "totalTokens": 20}


class Scripted(Model):
    def __init__(self, script):
        self.script = script

    def update_config(self, **config):
        pass

    def get_config(self):
        return {}

    def structured_output(self, *arguments, **options):
        raise NotImplementedError

    async def stream(self, messages, *arguments, **options):
        script, last = self.script, messages[-1]["content"][0]
        number = script.next_call(last.get("text") or last["toolResult"]["content"][0]["text"])
        yield {"messageStart": {"role": "assistant"}}
        if number is None:
            for _ in range(script.chunks):
                if script.yields:
                    await asyncio.sleep(0)
                yield {"contentBlockDelta": {"delta": {"text": CHUNK}}}
        else:
            use = {"name": "look", "toolUseId": f"call_{number}"}
            yield {"contentBlockStart": {"start": {"toolUse": use}}}
            yield {"contentBlockDelta": {"delta": {"toolUse": {"input": f'{{"n":{number}}}'}}}}
        yield {"contentBlockStop": {}}
        yield {"messageStop": {"stopReason": "end_turn" if number is None else "tool_use"}}
        yield {"metadata": {"usage": USAGE, "metrics": {"latencyMs": 0}}}


class Contender(Base):
    def __init__(self, script, store=None):
        @tool
        async def look(n: int) -> str:
            """Look one up."""
            return await script.look(n)

        self.model, self.look = Scripted(script), look
        if script.client:
            from strands.models.openai import OpenAIModel

            self.model = OpenAIModel(client=script.client, model_id="m")
        self.unused = [self.build()]  # so that one run's time holds no set-up

    def build(self):
        return Agent(
            self.model,
            tools=[self.look],
            callback_handler=None,
            context_manager=False,
            tool_executor=SequentialToolExecutor(),
        )

    def take(self):
        return self.unused.pop() if self.unused else self.build()

    async def run(self, run_id):
        agent = self.take()
        result = await agent.invoke_async(PROMPT)
        return result.message["content"][0]["text"], len(agent.messages)

    async def read(self, keep):
        await self.chat(PROMPT, keep)

    async def chat(self, name, keep):
        async for event in self.take().stream_async(name):
            if "data" in event:
                keep(event["data"])
