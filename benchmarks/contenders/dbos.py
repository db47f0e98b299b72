"""pydantic-ai under DBOS on SQLite. A run is a workflow, and each model or tool call a step."""

import asyncio

from dbos import DBOS
from pydantic_ai.durable_exec.dbos import DBOSDurability

from benchmarks.contenders import pydantic_ai


class Durable(pydantic_ai.Contender):
    def __init__(self, script, store):
        url = f"sqlite:///{store}"
        DBOS(config={"name": "bench", "system_database_url": url, "log_level": "ERROR"})
        self.readers = {}
        durability = DBOSDurability(event_stream_handler=self.hand_over if script.client else None)
        super().__init__(script, capabilities=[durability], wrap=DBOS.step())
        run, take_turn = super().run, super().take_turn

        @DBOS.workflow()
        async def workflow(run_id):
            return await run(run_id)

        @DBOS.workflow()
        async def streamed(name):
            await self.agent.run(name)

        @DBOS.workflow()
        async def turn():
            return await take_turn()

        self.run, self.streamed, self.take_turn = workflow, streamed, turn

    async def hand_over(self, context, events):
        await pydantic_ai.read_text(events, self.readers[context.prompt])

    async def chat(self, name, keep):
        self.readers[name] = keep
        await self.streamed(name)

    async def __aenter__(self):
        DBOS.launch()
        return self

    async def __aexit__(self, *error):
        await asyncio.to_thread(DBOS.destroy, destroy_registry=True)


def Contender(script, store=None):
    return Durable(script, store) if store else pydantic_ai.Contender(script)
