"""Runs spread over many machines. Temporal schedules, retries and fails over; asyncio only.

One heartbeating activity is one activation. The journal stays in the store, and Temporal's
payloads hold only ids and statuses.
"""

import uuid
from datetime import timedelta
from typing import Any

from safepoint._api.agent import Agent
from safepoint._api.queueing import enqueue
from safepoint._api.remote import glance
from safepoint._checks import check_count, check_seconds, check_text
from safepoint._errors import Refused, UnknownRun, needs_extra
from safepoint._runtime.answers import Answers
from safepoint._runtime.opening import Opening
from safepoint.stores import Store

with needs_extra("temporal"):
    from temporalio.client import Client, WorkflowHandle
    from temporalio.worker import UnsandboxedWorkflowRunner, Worker

    from safepoint.adapters.temporal._activity import HEARTBEAT, Activations
    from safepoint.adapters.temporal._workflow import RunWorkflow

__all__ = ["submit", "worker"]

TASK_QUEUE = "safepoint"


def worker(
    client: Client,
    agent: Agent,
    *,
    task_queue: str = TASK_QUEUE,
    concurrency: int = 100,
    stop_timeout: float = 20.0,
) -> Worker:
    """A Temporal worker that runs `agent`, whose store every worker must share.

    On its shutdown, and on a workflow's cancel, runs stop at their next safe points, or are
    interrupted after `stop_timeout` seconds.
    """
    if agent._store_is_implicit:
        raise Refused("workers share their runs through the store; give the agent a PostgresStore")
    check_seconds("stop_timeout", stop_timeout)
    return Worker(
        client,
        task_queue=task_queue,
        workflows=[RunWorkflow],
        activities=[Activations(agent, stop_timeout).activate],
        workflow_runner=UnsandboxedWorkflowRunner(),  # the workflow runs no user code
        max_concurrent_activities=check_count("concurrency", concurrency),
        graceful_shutdown_timeout=timedelta(seconds=stop_timeout + 10),
        # A cancel reaches an activity only with a heartbeat, and these are otherwise held back.
        max_heartbeat_throttle_interval=HEARTBEAT,
        default_heartbeat_throttle_interval=HEARTBEAT,
    )


async def submit(
    client: Client,
    store: Store,
    prompt: str | None = None,
    *,
    run_id: str | None = None,
    answers: Answers | None = None,
    task_queue: str = TASK_QUEUE,
) -> WorkflowHandle[Any, str]:
    """Start a run on the workers, or resume it if `run_id` exists, as `Agent.resume` would.

    The workflow's id is the run's, and its result is the run's status. The prompt or answers are
    saved first: if Temporal cannot then be reached, submit the id alone.
    """
    run_id = uuid.uuid4().hex[:16] if run_id is None else check_text("run_id", run_id)
    if not run_id.isprintable() or len(run_id) > 200:
        raise Refused("Temporal needs a run id of at most 200 printable characters")
    asked = Opening(is_start=False, answers=answers)
    asked.prompt = None if prompt is None else check_text("the prompt", prompt)
    try:
        await glance(store, run_id)
    except UnknownRun:
        if prompt is None:
            raise
        asked.is_start = True
    await enqueue(store, run_id, asked)
    # With the signal, a workflow that is just about to close looks at the run once more.
    return await client.start_workflow(
        RunWorkflow.run, run_id, id=run_id, task_queue=task_queue, start_signal="wake"
    )
