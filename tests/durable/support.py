"""What the tests of durable control share."""

from contextlib import asynccontextmanager
from types import SimpleNamespace

import anyio
from pydantic import BaseModel

import safepoint as sp
from safepoint.stores import Write
from safepoint.testing import ScriptedModel


class Ticket(BaseModel):
    number: int

    def for_model(self) -> str:
        return f"Ticket {self.number}"


def agent_of(store, script, *tools, **options):
    return sp.Agent(ScriptedModel(script), tools=tools, store=store, **options)


class _Announcing:
    """A store that says when a post has returned, by which time a local owner has been told."""

    def __init__(self, store):
        self._store = store
        self.posted = anyio.Event()

    def __getattr__(self, name):
        return getattr(self._store, name)

    async def post(self, run_id, letter):
        reaches = await self._store.post(run_id, letter)
        self.posted.set()
        return reaches


@asynccontextmanager
async def meanwhile(store, method, *arguments, of="r", **options):
    """Enter the block once this method of `Runs` has posted its letter. Leaving awaits it."""
    store, answer = _Announcing(store), SimpleNamespace(value=None, patience=anyio.CancelScope())

    async def ask():
        with answer.patience:
            try:
                answer.value = await method(sp.Runs(store), of, *arguments, **options)
            except sp.Refused as error:
                answer.value = error
            finally:
                store.posted.set()

    async with anyio.create_task_group() as group:
        group.start_soon(ask)
        await store.posted.wait()
        yield answer


async def abandon(store, source, run_id="r"):
    """Put into `store` what a process that died just now would leave of the run in `source`."""
    snapshot = await source.read(run_id)
    claim, _ = await store.acquire(run_id, lambda news: None, create=True)
    for position, entry in enumerate(snapshot.entries):
        await store.append(claim, Write(position, entry, -1, snapshot.info.status))
    return claim


async def stored(store, run_id="r"):
    """All that a refused request must leave as it was."""
    snapshot = await store.read(run_id)
    return list(snapshot.entries), list(snapshot.inbox.letters), snapshot.info
