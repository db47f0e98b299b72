"""Workers in this process, on a real Temporal server."""

import asyncio
import uuid

import pytest
from temporalio.client import WorkflowExecutionStatus, WorkflowFailureError
from temporalio.worker import Worker

import safepoint as sp
from safepoint.adapters.temporal import submit, worker
from tests.support.temporal_released import ReleasedWorkflow


class Cluster:
    """A store, with a task queue of its own."""

    def __init__(self, client, store=None):
        self.client, self.queue = client, uuid.uuid4().hex
        self.store = store or sp.MemoryStore()
        self.runs = sp.Runs(self.store)

    def worker(self, model, tools=(), **options):
        agent = sp.Agent(model, tools=tools, store=self.store)
        return worker(self.client, agent, task_queue=self.queue, **options)

    def released_worker(self):
        """It schedules activities as the last release did, and runs none."""
        return Worker(
            self.client, task_queue=self.queue, workflows=[ReleasedWorkflow], max_cached_workflows=0
        )

    async def submit(self, prompt="Go.", **options):
        return await submit(self.client, self.store, prompt, task_queue=self.queue, **options)

    async def status(self, run_id):
        return (await self.runs.result(run_id)).status

    async def expect_cancelled(self, handle):
        await failure_of(handle)
        assert (await handle.describe()).status is WorkflowExecutionStatus.CANCELED
        assert await self.status(handle.id) == "cancelled"


async def failure_of(handle):
    with pytest.raises(WorkflowFailureError) as caught:
        await handle.result()
    return caught.value.cause.__cause__


async def until_attempt(handle, number):
    """Wait until that attempt of the activity is scheduled. Temporal has no event for it."""
    while True:
        pending = (await handle.describe()).raw_description.pending_activities
        if pending and pending[0].attempt >= number:
            return
        await asyncio.sleep(0.02)
