"""The workflow: it has the run activated until it comes to rest, and then closes.

Histories from the last release are replayed on this code, so what it newly does is behind
`workflow.patched`.
"""

import asyncio
from contextlib import suppress
from datetime import timedelta

from temporalio import workflow
from temporalio.common import RetryPolicy
from temporalio.exceptions import ActivityError

ACTIVATE = "safepoint.activate"
CANCEL = "safepoint.cancel"
HEARTBEAT_TIMEOUT = timedelta(seconds=10)

_RETRY = RetryPolicy(maximum_interval=timedelta(minutes=1))  # the activity says when to give up


@workflow.defn(name="safepoint.run")
class RunWorkflow:
    def __init__(self) -> None:
        self._woken = False

    @workflow.signal
    def wake(self) -> None:
        """The run has been submitted again, so look at it once more before closing."""
        self._woken = True

    @workflow.run
    async def run(self, run_id: str) -> str:
        while True:
            self._woken = False
            try:
                status: str = await workflow.execute_activity(
                    ACTIVATE,
                    run_id,
                    result_type=str,
                    start_to_close_timeout=timedelta(days=365),
                    heartbeat_timeout=HEARTBEAT_TIMEOUT,
                    retry_policy=_RETRY,
                    cancellation_type=workflow.ActivityCancellationType.WAIT_CANCELLATION_COMPLETED,
                )
            except (ActivityError, asyncio.CancelledError):
                if not _must_cancel_run():
                    raise
                break
            if _must_cancel_run():
                break
            if not self._woken:
                return status
        status = await self._cancel_run(run_id)
        if status == "cancelled":
            raise asyncio.CancelledError
        return status

    async def _cancel_run(self, run_id: str) -> str:
        """Save the cancel, which no attempt has heard of if the run was queued or had failed."""
        while True:
            self._woken = False
            # A local activity, so that it does not queue behind the runs that fill the workers.
            cancelling = workflow.execute_local_activity(
                CANCEL,
                run_id,
                result_type=str,
                start_to_close_timeout=timedelta(minutes=1),
                retry_policy=_RETRY,
            )
            task: asyncio.Task[str] = asyncio.create_task(cancelling)
            while not task.done():
                with suppress(asyncio.CancelledError):  # the workflow's own, if it comes late
                    await asyncio.shield(task)
            if not self._woken:
                return task.result()


def _must_cancel_run() -> bool:
    return workflow.cancellation_reason() is not None and workflow.patched("cancel-the-run")
