"""A loop with no runtime: no validation, no cancel and no journal. It is the floor."""

import asyncio
import json

from benchmarks.contenders.base import Base
from benchmarks.script import CHUNK, PROMPT


class Contender(Base):
    """With a store, it commits each call and each result, as any durable runtime must."""

    def __init__(self, script, store=None):
        self.script, self.database = script, None
        if store:
            import sqlite3

            self.database = sqlite3.connect(store, isolation_level=None)
            self.database.execute("PRAGMA journal_mode = WAL")
            self.database.execute("PRAGMA synchronous = FULL")
            self.database.execute("PRAGMA fullfsync = ON")
            self.database.execute("CREATE TABLE messages (body TEXT)")

    async def __aexit__(self, *error):
        if self.database:
            self.database.close()

    async def stream(self, history):
        script = self.script
        if (number := script.next_call(history[-1])) is not None:
            yield (f'{{"n":{number}}}',)
            return
        for _ in range(script.chunks):
            if script.yields:
                await asyncio.sleep(0)
            yield CHUNK

    def add(self, history, text):
        history.append(text)
        if self.database:
            self.database.execute("INSERT INTO messages VALUES (?)", (text,))

    async def run(self, run_id):
        history = [PROMPT]
        while True:
            reply = [item async for item in self.stream(history)]
            if isinstance(reply[0], str):
                self.add(history, "".join(reply))
                return history[-1], len(history)
            self.add(history, arguments := reply[0][0])
            self.add(history, await self.script.look(json.loads(arguments)["n"]))

    async def read(self, keep):
        async for text in self.stream([PROMPT]):
            keep(text)

    async def chat(self, name, keep):
        """The SDK alone, with no typed object for a chunk, and nothing saved."""
        from openai import AsyncStream

        messages = [{"role": "user", "content": name}]
        while True:
            body = {"model": "m", "stream": True, "messages": messages}
            options = {"cast_to": object, "stream": True, "stream_cls": AsyncStream[object]}
            async with await self.script.client.post(
                "/chat/completions", body=body, **options
            ) as of:
                async for chunk in of:
                    for choice in chunk["choices"]:
                        keep(choice["delta"].get("content", ""))
            if len(messages) > 1:
                return
            messages.append({"role": "tool", "content": await self.script.look(0)})
