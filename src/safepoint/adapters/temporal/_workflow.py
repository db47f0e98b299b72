"""The workflow: it has the run activated until it comes to rest, and then closes."""

from datetime import timedelta

from temporalio import workflow
from temporalio.common import RetryPolicy

ACTIVITY = "safepoint.activate"


@workflow.defn(name="safepoint.run")
class RunWorkflow:
    def __init__(self) -> None:
        self._woken = False

    @workflow.signal
    def wake(self) -> None:
        self._woken = True

    @workflow.run
    async def run(self, run_id: str) -> str:
        while True:
            self._woken = False
            status: str = await workflow.execute_activity(
                ACTIVITY,
                run_id,
                result_type=str,
                start_to_close_timeout=timedelta(days=365),
                heartbeat_timeout=timedelta(seconds=10),
                retry_policy=RetryPolicy(maximum_interval=timedelta(minutes=1)),
                cancellation_type=workflow.ActivityCancellationType.WAIT_CANCELLATION_COMPLETED,
            )
            if not self._woken:
                return status
