"""What the protected frameworks share. With no store, each contender is its bare framework.

The bare ones do not stream, so the protected ones do not.
"""

import safepoint as sp
from benchmarks.contenders.base import Base
from benchmarks.script import PROMPT


class Protected(Base):
    def __init__(self, bare, path, protect):
        self.script, self.store = bare.script, sp.SqliteStore(path)
        self.agent = protect(store=self.store, max_rounds=self.script.rounds + 1)

    async def __aexit__(self, *error):
        self.store.close()

    async def run(self, run_id):
        result = await self.agent.run(PROMPT, run_id=run_id)
        return result.output, len(result.messages)

    async def take_turn(self):
        if not self.script.turn:
            return await self.run("chat")
        result = await self.agent.resume("chat", PROMPT)
        return result.output, len(result.messages)
