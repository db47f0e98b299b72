"""A store that gives only a part of a journal must not make a run repeat the rest."""

from dataclasses import replace

import pytest

import safepoint as sp
from safepoint.stores import MemoryStore
from safepoint.testing import ScriptedModel, call

pytestmark = pytest.mark.anyio


class Paging(MemoryStore):
    async def acquire(self, run_id, watcher, *, create=False):
        claim, snapshot = await super().acquire(run_id, watcher, create=create)
        return claim, replace(snapshot, entries=snapshot.entries[:1])

    async def read(self, run_id, *, after=0):
        snapshot = await super().read(run_id, after=after)
        return replace(snapshot, entries=snapshot.entries[:1])


@pytest.mark.parametrize(
    "use", [lambda agent: agent.resume("run"), lambda agent: agent.runs.checkpoint("run")]
)
async def test_a_snapshot_that_lacks_entries_is_refused(use):
    charges, store = [], Paging()

    async def charge():
        charges.append(1)

    agent = sp.Agent(ScriptedModel([call("charge"), "Paid."]), tools=[charge], store=store)
    await agent.run("Pay.", run_id="run")
    with pytest.raises(sp.StoreError, match=r"gave 1 of the \d+ entries"):
        await use(agent)
    assert (charges, [run.owner for run in await store.runs()]) == ([1], [None])
