"""The workflows. One has the run activated, through all its waits, until it comes to rest.

A question closes that workflow, for whoever awaits it has to answer. If an expiry or a signal may
wake the run meanwhile, an alarm outlives it, and starts it again then.

Nothing here remembers why a run waits. A workflow looks at the store, and sleeps until the wake
time or until the store differs from what it saw, so no wake-up can fall between two steps.

Histories from the last release are replayed on this code, so what it newly does is behind
`workflow.patched`.
"""

import asyncio
from contextlib import suppress
from datetime import timedelta
from typing import TypeVar

from temporalio import workflow
from temporalio.common import RetryPolicy
from temporalio.exceptions import ActivityError

from safepoint._api.outlook import Outlook

T = TypeVar("T")

ACTIVATE = "safepoint.activate"
CANCEL = "safepoint.cancel"
IS_QUEUED = "safepoint.is_queued"
LOOK = "safepoint.look"
POLL = "safepoint.poll"
SET_ALARM = "safepoint.set_alarm"
START_IF_DUE = "safepoint.start_if_due"
HEARTBEAT_TIMEOUT = timedelta(seconds=10)

_RETRY = RetryPolicy(maximum_interval=timedelta(minutes=1))  # the activity says when to give up
_SHORTEST_SLEEP = 1.0  # or workers whose clocks differ would pass a run to and fro without pause
_LONGEST_SLEEP = 365 * 86_400.0


class _Watching:
    """What both workflows do while a run is at rest."""

    def __init__(self) -> None:
        self._woken = False

    @workflow.signal
    def wake(self) -> None:
        """The run has been sent, submitted or signalled, so look at it once more before closing."""
        self._woken = True

    async def _sleep(self, run_id: str, outlook: Outlook) -> None:
        """Until the wake time, a change in the store, or `wake`."""
        # Each poll is one attempt of this activity, and attempts add nothing to the history.
        polling = workflow.start_activity(
            POLL,
            args=[run_id, outlook.version],
            start_to_close_timeout=timedelta(minutes=1),
            retry_policy=_RETRY,
        )
        polling.add_done_callback(lambda done: done.cancelled() or done.exception())
        seconds = outlook.seconds
        timeout = None if seconds is None else min(max(seconds, _SHORTEST_SLEEP), _LONGEST_SLEEP)
        try:
            with suppress(TimeoutError):
                await workflow.wait_condition(
                    lambda: self._woken or polling.done() or _is_cancelled(), timeout=timeout
                )
        finally:
            polling.cancel()

    async def _cancel_run(self, run_id: str) -> str:
        """Save the cancel, which no attempt has heard of if the run was not active."""
        while True:
            self._woken = False
            task = asyncio.create_task(_local_activity(CANCEL, run_id, str))
            while not task.done():
                with suppress(asyncio.CancelledError):  # the workflow's own, if it comes late
                    await asyncio.shield(task)
            if not self._woken:
                break
        if (status := task.result()) == "cancelled":
            raise asyncio.CancelledError
        return status


@workflow.defn(name="safepoint.run")
class RunWorkflow(_Watching):
    @workflow.run
    async def run(self, run_id: str) -> str:
        while True:
            self._woken = has_waited = False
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
                would_close = not (self._woken or _is_cancelled())
                if status == "suspended" and would_close and workflow.patched("wake-the-run"):
                    has_waited = await self._wait(run_id)
            except (ActivityError, asyncio.CancelledError):
                if await self._was_queued_again(run_id):
                    continue
                if not _must_cancel_run():
                    raise
                break
            if _must_cancel_run():
                break
            if not (has_waited or self._woken):
                return status
            if has_waited or workflow.patched("shed-when-woken"):
                _shed_history(run_id)
        return await self._cancel_run(run_id)

    async def _was_queued_again(self, run_id: str) -> bool:
        """Whether a message came just after the failure, and its sender counts on this workflow."""
        while self._woken and not _is_cancelled() and workflow.patched("outlive-a-failure"):
            self._woken = False
            with suppress(ActivityError, asyncio.CancelledError):  # as on the workflow's cancel
                if await _local_activity(IS_QUEUED, run_id, bool):
                    return not _is_cancelled()
        return False

    async def _wait(self, run_id: str) -> bool:
        """Whether the run was waiting, and is now worth another activation."""
        outlook = await _local_activity(LOOK, run_id, Outlook)
        if outlook.may_wake and outlook.only_waits:
            await self._sleep(run_id, outlook)
        elif outlook.may_wake:
            await _local_activity(SET_ALARM, run_id, bool)
        return outlook.only_waits


@workflow.defn(name="safepoint.alarm")
class AlarmWorkflow(_Watching):
    @workflow.run
    async def run(self, run_id: str) -> None:
        while not _is_cancelled():
            _shed_history(run_id)
            self._woken = False
            try:
                is_over = await self._wait(run_id)
            except (ActivityError, asyncio.CancelledError):
                if not _is_cancelled():
                    raise
                break
            if is_over and not (self._woken or _is_cancelled()):
                return
        await self._cancel_run(run_id)

    async def _wait(self, run_id: str) -> bool:
        """Whether the run has no more need of this alarm."""
        outlook = await _local_activity(LOOK, run_id, Outlook)
        if not outlook.may_wake:
            return True
        await self._sleep(run_id, outlook)
        return not _is_cancelled() and await _local_activity(START_IF_DUE, run_id, bool)


async def _local_activity(name: str, run_id: str, result_type: type[T]) -> T:
    """A local one does not queue behind the runs that fill the workers."""
    result: T = await workflow.execute_local_activity(
        name,
        run_id,
        result_type=result_type,
        start_to_close_timeout=timedelta(minutes=1),
        retry_policy=_RETRY,
    )
    return result


def _shed_history(run_id: str) -> None:
    if workflow.info().is_continue_as_new_suggested():
        workflow.continue_as_new(run_id)


def _is_cancelled() -> bool:
    return workflow.cancellation_reason() is not None


def _must_cancel_run() -> bool:
    return _is_cancelled() and workflow.patched("cancel-the-run")
