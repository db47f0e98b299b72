"""Workers in this process, on a real Temporal server."""

import asyncio
import uuid

import pytest
from temporalio.client import WorkflowExecutionStatus, WorkflowFailureError
from temporalio.worker import Replayer, UnsandboxedWorkflowRunner, Worker

import safepoint as sp
from safepoint.adapters.temporal import _workflow, submit, worker
from tests.support.temporal_released import ReleasedWorkflow


class Model:
    """Takes one step for each call, and then stays with the last. An exception is raised."""

    name = "steps"

    def __init__(self, *steps):
        self.steps, self.calls = steps, 0

    async def stream(self, request):
        step = self.steps[min(self.calls, len(self.steps) - 1)]
        self.calls += 1
        for item in step if isinstance(step, list) else [step]:
            if isinstance(item, Exception):
                raise item
            if isinstance(item, asyncio.Event):
                await item.wait()
            else:
                yield sp.TextDelta(item) if isinstance(item, str) else item


class HttpError(Exception):
    def __init__(self, status_code):
        self.status_code = status_code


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


async def replay(*handles):
    workflows = [_workflow.RunWorkflow, _workflow.AlarmWorkflow]
    replayer = Replayer(workflows=workflows, workflow_runner=UnsandboxedWorkflowRunner())
    for handle in handles:
        await replayer.replay_workflow(await handle.fetch_history())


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
