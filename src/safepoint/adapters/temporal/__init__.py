"""Runs spread over many machines. Temporal schedules, retries and fails over; asyncio only.

One heartbeating activity is one activation. The journal stays in the store, and Temporal's
payloads hold only ids and statuses.
"""

import uuid
from collections.abc import Callable
from datetime import timedelta
from typing import Any

from pydantic import BaseModel

from safepoint._api import sending
from safepoint._api.agent import Agent
from safepoint._api.messages import MessageId
from safepoint._api.prompts import GivenAnswers, Prompt
from safepoint._api.runs import Runs
from safepoint._checks import check_count, check_seconds, check_text
from safepoint._errors import Refused, needs_extra
from safepoint.adapters.temporal._internals import is_at_rest, queue_run, shared_store
from safepoint.stores import Store
from safepoint.stores._serving import Labels, must_serve

with needs_extra("temporal"):
    from temporalio.client import Client, WorkflowHandle
    from temporalio.worker import UnsandboxedWorkflowRunner, Worker

    from safepoint.adapters.temporal._activities import Activities
    from safepoint.adapters.temporal._starting import start_run
    from safepoint.adapters.temporal._waking import Waking, start_if_due
    from safepoint.adapters.temporal._workflow import HEARTBEAT_TIMEOUT, AlarmWorkflow, RunWorkflow

__all__ = ["send", "signal", "submit", "worker"]

TASK_QUEUE = "safepoint"
_AGENT = "safepoint.temporal"  # in place of the name by which a host would find the run


def worker(
    client: Client,
    agent: Agent,
    *,
    task_queue: str = TASK_QUEUE,
    concurrency: int = 100,
    stop_timeout: float = 20.0,
    heartbeat: float = 0.5,
    max_attempts: int = 10,
    deps: Callable[[str], Any] | None = None,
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
        deps: A function of the run's id, sync or async, that gives each activation its `deps`.
    """
    longest = HEARTBEAT_TIMEOUT.total_seconds() / 2
    if not 0 < heartbeat <= longest:
        raise ValueError(f"heartbeat must be above 0 and at most {longest:g} s, not {heartbeat}")
    if deps is not None and not callable(deps):
        raise TypeError("deps must be a function of the run's id, such as lambda run_id: deps")
    activities = Activities(
        agent,
        stop_timeout=check_seconds("stop_timeout", stop_timeout),
        heartbeat=heartbeat,
        max_attempts=check_count("max_attempts", max_attempts),
        deps=deps,
    )
    waking = Waking(client, shared_store(agent), task_queue)
    return Worker(
        client,
        task_queue=task_queue,
        workflows=[RunWorkflow, AlarmWorkflow],
        activities=[
            activities.activate,
            activities.cancel,
            waking.is_queued,
            waking.look,
            waking.poll,
            waking.set_alarm,
            waking.start_if_due,
        ],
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
    prompt: Prompt | None = None,
    *,
    run_id: str | None = None,
    answers: GivenAnswers | None = None,
    task_queue: str = TASK_QUEUE,
    agent: Agent | None = None,
) -> WorkflowHandle[Any, str]:
    """Start a run on the workers, or resume it if `run_id` exists, as `Agent.resume` would.

    The workflow's result is the run's status. Its id is the run's, with a suffix if a workflow on
    another task queue is using that. The prompt or answers are saved first: if Temporal cannot
    then be reached, submit the id alone. An `Edit` needs the workers' `agent`, to validate it.
    """
    is_new_id = run_id is None
    run_id = uuid.uuid4().hex[:16] if run_id is None else _check_id(run_id)
    await queue_run(store, run_id, prompt, answers, agent)
    return await start_run(client, run_id, task_queue, is_new_id=is_new_id)


async def send(
    client: Client,
    store: Store,
    run_id: str,
    message: Prompt | BaseModel,
    *,
    id: str | None = None,
    labels: Labels | None = None,
    steer: bool = False,
    interrupt: bool = False,
    task_queue: str = TASK_QUEUE,
) -> MessageId:
    """`Host.send` for the workers: give the run a message in any state, creating it if need be.

    The message is saved first. If this raises or its process dies, send it again with the same
    `id`, which saves nothing twice and sees to it that a workflow has the run.
    """
    serving, queue = must_serve(store, "send()"), sending.queue_for(steer, interrupt)
    sent = await sending.send(
        serving, _AGENT, _check_id(run_id), queue, message, id, labels, interrupt
    )
    if sent.run_active or not await is_at_rest(store, run_id):
        await start_run(client, run_id, task_queue)
    return sent


async def signal(
    client: Client,
    store: Store,
    run_id: str,
    name: str,
    value: Any = None,
    *,
    id: str | None = None,
    task_queue: str = TASK_QUEUE,
) -> None:
    """`Runs.signal`, and if that ends a wait, the workers hear of it at once.

    The signal is saved first: if Temporal cannot then be reached, the run wakes within a minute.
    """
    await Runs(store).signal(_check_id(run_id), name, value, id=id)
    await start_if_due(client, store, run_id, task_queue)


def _check_id(run_id: str) -> str:
    if not check_text("run_id", run_id).isprintable() or len(run_id) > 200:
        raise Refused("Temporal needs a run id of at most 200 printable characters")
    return run_id
