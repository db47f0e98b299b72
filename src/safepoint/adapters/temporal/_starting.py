"""Starts a run's workflows, or wakes those that are open."""

import hashlib
from typing import Any

from temporalio.client import Client, WorkflowHandle
from temporalio.service import RPCError, RPCStatusCode

from safepoint.adapters.temporal._workflow import AlarmWorkflow, RunWorkflow


class _Handle(WorkflowHandle[Any, str]):
    """Bound to one chain of executions, since a later one with this id may be another store's."""

    async def cancel(self, **options: Any) -> None:
        try:
            await super().cancel(**options)
        except RPCError as error:
            if error.status is not RPCStatusCode.NOT_FOUND:
                raise
            await self.describe()  # if it exists, it has closed and another has its id


async def start_run(
    client: Client, run_id: str, task_queue: str, *, is_new_id: bool = False
) -> WorkflowHandle[Any, str]:
    for workflow_id in run_id, f"{run_id}~{_suffix(task_queue)}":
        # With the signal, a workflow that is just about to close looks at the run once more.
        started = await client.start_workflow(
            RunWorkflow.run, run_id, id=workflow_id, task_queue=task_queue, start_signal="wake"
        )
        execution = first = started.result_run_id
        if is_new_id:
            break
        found = await client.get_workflow_handle(workflow_id, run_id=execution).describe()
        first = found.raw_description.workflow_execution_info.first_run_id or execution
        # Ids are unique in a store, but workflows' ids in a whole namespace. A task queue serves
        # one store, so a workflow on another is another run's, and waking it has changed nothing.
        if found.task_queue == task_queue:
            break
    return _Handle(
        client,
        workflow_id,
        run_id=execution,
        result_run_id=execution,
        first_execution_run_id=first,
        result_type=str,
    )


async def start_alarm(client: Client, run_id: str, task_queue: str) -> None:
    workflow_id = alarm_id(run_id, task_queue)
    await client.start_workflow(
        AlarmWorkflow.run, run_id, id=workflow_id, task_queue=task_queue, start_signal="wake"
    )


def alarm_id(run_id: str, task_queue: str) -> str:
    return f"{run_id}~alarm-{_suffix(task_queue)}"


def _suffix(task_queue: str) -> str:
    return hashlib.sha256(task_queue.encode()).hexdigest()[:12]
