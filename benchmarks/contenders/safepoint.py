"""safepoint, through its public API and with its defaults. Every run is journalled."""

import asyncio

import safepoint as sp
from benchmarks.contenders.base import Base
from benchmarks.script import CHUNK, PROMPT, expect


class Model:
    name = "scripted"

    def __init__(self, script):
        self.script = script

    async def stream(self, request):
        script = self.script
        if (number := script.next_call(request.messages[-1].content[0].text)) is not None:
            yield sp.ToolCall(script.call_id(number), "look", f'{{"n":{number}}}')
        else:
            for _ in range(script.chunks):
                if script.yields:
                    await asyncio.sleep(0)
                yield sp.TextDelta(CHUNK)
        yield sp.Usage(10, 10)


def real_model(script):
    from safepoint.adapters.openai import OpenAIChat

    return OpenAIChat("m", client=script.client)


def open_store(place):
    if place is None:
        return sp.MemoryStore()
    return sp.PostgresStore(place) if "://" in place else sp.SqliteStore(place)


async def read_text(run, keep):
    async with run:
        async for event in run:
            if isinstance(event, sp.TextDelta):
                keep(event.text)


class Contender(Base):
    def __init__(self, script, store=None, *, max_rounds=None):
        @sp.tool
        async def look(n: int) -> str:
            """Look one up."""
            return await script.look(n)

        self.script, self.store = script, open_store(store)
        self.agent = sp.Agent(
            real_model(script) if script.client else Model(script),
            tools=[look],
            store=self.store,
            max_rounds=max_rounds or script.rounds + 1,
        )

    async def __aexit__(self, *error):
        self.store.close()

    async def run(self, run_id):
        result = await self.agent.run(PROMPT, run_id=run_id)
        return result.text, len(result.messages)

    async def take_turn(self):
        if not self.script.turn:
            return await self.run("chat")
        result = await self.agent.resume("chat", PROMPT)
        return result.text, len(result.messages)

    async def read(self, keep):
        await read_text(self.agent.start(PROMPT), keep)

    def start_chat(self, name, keep):
        run = self.agent.start(name, run_id=name)
        return asyncio.create_task(read_text(run, keep)), run.cancel

    def start(self, run_id):
        run = self.agent.start(PROMPT, run_id=run_id)

        async def wait():
            async with run:
                expect("the status", (await run.wait()).status, "cancelled")

        return asyncio.create_task(wait()), run.cancel
