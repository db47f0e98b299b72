"""pydantic-ai under DBOS on SQLite. A run is a workflow, and each model or tool call a step."""

import asyncio

from dbos import DBOS
from pydantic_ai.durable_exec.dbos import DBOSDurability

from benchmarks.contenders import pydantic_ai


class Durable(pydantic_ai.Contender):
    def __init__(self, script, store):
        url = f"sqlite:///{store}"
        DBOS(config={"name": "bench", "system_database_url": url, "log_level": "ERROR"})
        super().__init__(script, capabilities=[DBOSDurability()], wrap=DBOS.step())
        run = super().run

        @DBOS.workflow()
        async def workflow(run_id):
            return await run(run_id)

        self.run = workflow

    async def __aenter__(self):
        DBOS.launch()
        return self

    async def __aexit__(self, *error):
        await asyncio.to_thread(DBOS.destroy, destroy_registry=True)


def Contender(script, store=None):
    return Durable(script, store) if store else pydantic_ai.Contender(script)
