"""Runs spread over many machines. Temporal schedules, retries and fails over; asyncio only.

One heartbeating activity is one activation. The journal stays in the store, and Temporal's
payloads hold only ids and statuses.
"""

import hashlib
import uuid
from datetime import timedelta
from typing import Any

from safepoint._api.agent import Agent
from safepoint._checks import check_count, check_seconds, check_text
from safepoint._errors import Refused, needs_extra
from safepoint.adapters.temporal._internals import Answers, queue_run
from safepoint.stores import Store

with needs_extra("temporal"):
    from temporalio.client import Client, WorkflowHandle
    from temporalio.worker import UnsandboxedWorkflowRunner, Worker

    from safepoint.adapters.temporal._activities import Activities
    from safepoint.adapters.temporal._workflow import HEARTBEAT_TIMEOUT, RunWorkflow

__all__ = ["submit", "worker"]

TASK_QUEUE = "safepoint"


def worker(
    client: Client,
    agent: Agent,
    *,
    task_queue: str = TASK_QUEUE,
    concurrency: int = 100,
    stop_timeout: float = 20.0,
    heartbeat: float = 0.5,
    max_attempts: int = 10,
) -> Worker:
    """A Temporal worker that runs `agent`, whose store every worker of the task queue must share.

    Args:
        client: The connection to Temporal.
        agent: Runs whatever is submitted to the task queue.
        task_queue: Give each agent one of its own.
        concurrency: The most runs at once.
        stop_timeout: On shutdown, and on a workflow's cancel, runs stop at their next safe
            points, or are interrupted after this many seconds.
        heartbeat: Seconds between an active run's heartbeats, up to 5. A workflow's cancel
            reaches the run with the next one.
        max_attempts: The workflow fails after this many attempts in a row that made no progress.
            Those that met an outage of the provider or the store do not count.
    """
    longest = HEARTBEAT_TIMEOUT.total_seconds() / 2
    if not 0 < heartbeat <= longest:
        raise ValueError(f"heartbeat must be above 0 and at most {longest:g} s, not {heartbeat}")
    activities = Activities(
        agent,
        stop_timeout=check_seconds("stop_timeout", stop_timeout),
        heartbeat=heartbeat,
        max_attempts=check_count("max_attempts", max_attempts),
    )
    return Worker(
        client,
        task_queue=task_queue,
        workflows=[RunWorkflow],
        activities=[activities.activate, activities.cancel],
        workflow_runner=UnsandboxedWorkflowRunner(),  # the workflow runs no user code
        max_concurrent_activities=check_count("concurrency", concurrency),
        graceful_shutdown_timeout=timedelta(seconds=stop_timeout + 10),
        # A cancel reaches an activity only with a heartbeat, and these are otherwise held back.
        max_heartbeat_throttle_interval=timedelta(seconds=heartbeat),
        default_heartbeat_throttle_interval=timedelta(seconds=heartbeat),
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

    The workflow's result is the run's status. Its id is the run's, with a suffix if a workflow on
    another task queue is using that. The prompt or answers are saved first: if Temporal cannot
    then be reached, submit the id alone.
    """
    is_named = run_id is not None
    run_id = uuid.uuid4().hex[:16] if run_id is None else check_text("run_id", run_id)
    if not run_id.isprintable() or len(run_id) > 200:
        raise Refused("Temporal needs a run id of at most 200 printable characters")
    prompt = None if prompt is None else check_text("the prompt", prompt)
    await queue_run(store, run_id, prompt, answers)
    handle = await _start_or_wake(client, run_id, run_id, task_queue)
    # Ids are unique in a store, but workflows' ids in a whole namespace. A task queue serves one
    # store, so a workflow on another queue is another run's, and waking it has changed nothing.
    if is_named and (await handle.describe()).task_queue != task_queue:
        suffix = hashlib.sha256(task_queue.encode()).hexdigest()[:12]
        handle = await _start_or_wake(client, run_id, f"{run_id}~{suffix}", task_queue)
    return handle


async def _start_or_wake(
    client: Client, run_id: str, workflow_id: str, task_queue: str
) -> WorkflowHandle[Any, str]:
    # With the signal, a workflow that is just about to close looks at the run once more.
    started = await client.start_workflow(
        RunWorkflow.run, run_id, id=workflow_id, task_queue=task_queue, start_signal="wake"
    )
    # Bound to this execution, since a later one with the same id may be another store's.
    return client.get_workflow_handle(workflow_id, run_id=started.result_run_id, result_type=str)
