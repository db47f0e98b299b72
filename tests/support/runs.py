"""Tools, gates and stores for driving a real run to an exact place."""

from collections import Counter

import anyio
import pytest

import safepoint as sp
from safepoint.stores import Write

rule = pytest.mark.rule

SAFE_POINTS = sp.Mode.AFTER_MODEL | sp.Mode.AFTER_TOOLS


class Gate:
    """Holds whoever calls it until it is opened."""

    def __init__(self):
        self.arrivals = 0
        self.is_open = False
        self._changed = None

    async def _until(self, condition):
        while not condition():
            self._changed = self._changed or anyio.Event()
            await self._changed.wait()

    def _notify(self):
        if self._changed is not None:
            self._changed.set()
            self._changed = None

    async def __call__(self):
        self.arrivals += 1
        self._notify()
        await self._until(lambda: self.is_open)

    async def reached(self, times=1):
        await self._until(lambda: self.arrivals >= times)

    def open(self):
        self.is_open = True
        self._notify()


class Effects(Counter):
    """Makes tools that count their effects under their own names."""

    def __init__(self):
        super().__init__()
        self.keys_seen = []

    def tool(self, name, gate=None, **options):
        async def body(ctx: sp.ToolContext, what: str = ""):
            self[name] += 1
            self.keys_seen.append(ctx.idempotency_key)
            if gate is not None:
                await gate()
            return f"{name} done"

        return sp.tool(body, name=name, **options)


async def crashed(store, run_id):
    """A new store that holds what `kill -9` at this moment would leave of the run."""
    snapshot = await store.read(run_id)
    copy = sp.MemoryStore()
    claim, _ = await copy.acquire(run_id, lambda inbox: None, create=True)
    for position, entry in enumerate(snapshot.entries):
        await copy.append(claim, Write(position, entry, -1, snapshot.info.status))
    await copy.release(claim)
    for letter in snapshot.inbox.letters:
        await copy.post(run_id, letter)
    return copy


class Hooked(sp.MemoryStore):
    """Awaits `before(write)` and `after(write)` around each write."""

    before = after = None

    async def append(self, claim, write):
        if self.before is not None:
            await self.before(write)
        written = await super().append(claim, write)
        if self.after is not None:
            await self.after(write)
        return written


async def resume(agent, *args, **options):
    return await agent.resume("r", *args, **options)


async def until(run, kind, count=1, children=True):
    """The run's `count`th event of this kind."""
    async for event in run.events(children=children):
        count -= isinstance(event, kind)
        if not count:
            return event
    raise AssertionError(f"the run ended without that {kind.__name__}")


def results(messages):
    return [message.content[0] for message in messages if message.role == "tool"]


def outcomes(messages):
    return [result.outcome for result in results(messages)]


def said(messages, role="user"):
    return [message.text for message in messages if message.role == role]
