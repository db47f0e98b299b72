"""The activity: one activation, with Temporal's cancel and shutdown turned into safepoint's."""

import asyncio
from datetime import timedelta

from temporalio import activity
from temporalio.exceptions import ApplicationError, ApplicationErrorCategory

from safepoint._api.agent import Agent
from safepoint._api.results import Result
from safepoint._api.run import Run
from safepoint._engine.requests import SAFE_POINTS, demand
from safepoint._errors import DamagedData, Refused, RunBusy
from safepoint._runtime.opening import NotDue
from safepoint.adapters.temporal._workflow import ACTIVITY
from safepoint.machines.lifecycle import Status

HEARTBEAT = timedelta(seconds=0.5)


class Activations:
    def __init__(self, agent: Agent, stop_timeout: float) -> None:
        self._agent = agent
        self._stop_timeout = stop_timeout

    @activity.defn(name=ACTIVITY)
    async def activate(self, run_id: str) -> str:
        run = self._agent.resume(run_id)
        asked = run._activation.asked
        asked.only_if_due = True  # a retry may come after the run has been cancelled or suspended
        try:
            result = await self._attend(run)
        except NotDue as at_rest:
            return str(at_rest)
        except RunBusy:
            raise _try_again("the run's last owner still holds it", seconds=1) from None
        except Exception as error:
            raise _failure(error) from None
        if asked.hands_over and result.suspension and result.suspension.reason == "pause":
            raise _try_again("handed over at a safe point", seconds=0.1)
        if result.status is Status.CANCELLED and _cancel_is_requested():
            raise asyncio.CancelledError
        return result.status.value

    async def _attend(self, run: Run) -> Result:
        # In a task of its own, which Temporal's cancel of this one does not cut short.
        ending = asyncio.create_task(_to_its_end(run))
        shutdown = asyncio.create_task(activity.wait_for_worker_shutdown())
        shutdown.add_done_callback(lambda task: None if task.cancelled() else self._hand_over(run))
        try:
            while not ending.done():
                activity.heartbeat()
                try:
                    await asyncio.wait([ending], timeout=HEARTBEAT.total_seconds())
                except asyncio.CancelledError:
                    if _cancel_is_requested():
                        run.cancel(SAFE_POINTS, timeout=self._stop_timeout, recursive=True)
                    else:  # Temporal has given up on this attempt, and will make another
                        self._hand_over(run)
        finally:
            shutdown.cancel()
        outcome = ending.result()
        if isinstance(outcome, BaseException):
            raise RuntimeError("a tool tried to exit the worker") from outcome
        return outcome

    def _hand_over(self, run: Run) -> None:
        run._activation.asked.hands_over = True
        pause = demand(SAFE_POINTS, self._stop_timeout, recursive=True, cancels=False)
        run._activation.request(pause, ())


async def _to_its_end(run: Run) -> Result | BaseException:
    try:
        return await run
    except (SystemExit, KeyboardInterrupt) as error:  # asyncio would stop the whole loop for it
        return error


def _cancel_is_requested() -> bool:
    details = activity.cancellation_details()
    return details is not None and details.cancel_requested


def _try_again(why: str, seconds: float) -> ApplicationError:
    benign = ApplicationErrorCategory.BENIGN
    return ApplicationError(why, next_retry_delay=timedelta(seconds=seconds), category=benign)


def _failure(error: Exception) -> ApplicationError:
    """Another's message may quote the conversation or a key, so Temporal gets only its type."""
    status = getattr(error, "status_code", None)
    is_final = isinstance(error, Refused | DamagedData)
    words = str(error) if is_final else "the activation failed, and the run can be resumed"
    if isinstance(status, int):
        words += f" (HTTP {status})"
        is_final = 400 <= status < 500 and status not in (408, 409, 429)
    return ApplicationError(words, type=type(error).__name__, non_retryable=is_final)
