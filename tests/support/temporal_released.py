"""The workflow of release 0.1.0, which is still running on users' servers when they upgrade."""

from datetime import timedelta

from temporalio import workflow
from temporalio.common import RetryPolicy


@workflow.defn(name="safepoint.run", sandboxed=False)
class ReleasedWorkflow:
    def __init__(self):
        self.woken = False

    @workflow.signal
    def wake(self):
        self.woken = True

    @workflow.run
    async def run(self, run_id: str) -> str:
        while True:
            self.woken = False
            status = await workflow.execute_activity(
                "safepoint.activate",
                run_id,
                result_type=str,
                start_to_close_timeout=timedelta(days=365),
                heartbeat_timeout=timedelta(seconds=10),
                retry_policy=RetryPolicy(maximum_interval=timedelta(minutes=1)),
                cancellation_type=workflow.ActivityCancellationType.WAIT_CANCELLATION_COMPLETED,
            )
            if not self.woken:
                return status
