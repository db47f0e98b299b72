"""A process that owns run "r", and holds each model call until a line comes on standard input.

Usage: owner.py STORE [loop]. It prints "held" at each hold, and at the end its result as JSON.
"""

import json
import sys

import anyio

import safepoint as sp
from safepoint.stores._open import open_store
from safepoint.testing import ScriptedModel


async def main(location, loop=None):
    async def hold():
        print("held", flush=True)
        await anyio.wait_readable(sys.stdin)
        sys.stdin.buffer.raw.read(1)
        await run.set_state(prompt={})  # a write brings the inbox, however slow the watcher is

    agent = sp.Agent(ScriptedModel(lambda request: ["Working", hold]), store=open_store(location))
    async with agent.start("Go.", run_id="r", iterations=3 if loop else None) as run:
        if loop:
            await run.grant()
        result = await run.wait()
    said = [message.text for message in result.messages if message.role == "user"]
    print(json.dumps({"status": result.status, "said": said}), flush=True)


anyio.run(main, *sys.argv[1:])
