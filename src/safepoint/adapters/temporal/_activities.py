"""The activities that change a run: one activation, and the cancel of a run between two."""

import asyncio
import inspect
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from temporalio import activity
from temporalio.exceptions import ApplicationError

from safepoint._api.agent import Agent
from safepoint._api.results import Result
from safepoint._api.run import Run
from safepoint._engine.opening import NotDue
from safepoint._engine.requests import SAFE_POINTS
from safepoint._errors import DamagedData, RunBusy, SafepointError, UnknownRun
from safepoint.adapters.temporal import _internals as internals
from safepoint.adapters.temporal import _retries as retries
from safepoint.adapters.temporal._workflow import ACTIVATE, CANCEL
from safepoint.machines.lifecycle import Status

_PAUSE = 0.01  # for somebody who holds the run for one write


class _NotOpened(Exception):
    """The error in its `args` kept the run from being opened, so no model was called."""


class Activities:
    def __init__(
        self,
        agent: Agent,
        *,
        stop_timeout: float,
        heartbeat: float,
        max_attempts: int,
        deps: Callable[[str], Any] | None,
    ) -> None:
        self._agent = agent
        self._store = internals.shared_store(agent)
        self._stop_timeout = stop_timeout
        self._heartbeat = heartbeat
        self._max_attempts = max_attempts
        self._deps = deps

    @activity.defn(name=ACTIVATE)
    async def activate(self, run_id: str) -> str:
        """Run until the run stops, and return its status."""
        try:
            return await self._attempt(run_id)
        except ApplicationError as error:
            if error.non_retryable:  # the run must not look as if another attempt would come
                await self._give_up(run_id, is_damaged=error.type == DamagedData.__name__)
            raise

    async def _give_up(self, run_id: str, *, is_damaged: bool) -> None:
        with suppress(SafepointError):  # the workflow is to report the first error
            while True:
                with suppress(RunBusy):
                    return await internals.give_up(self._store, run_id, is_damaged=is_damaged)
                await asyncio.sleep(_PAUSE)

    async def _attempt(self, run_id: str) -> str:
        attempts = await self._begin_attempt(run_id)
        try:
            # A retry may come after the run has been cancelled or suspended.
            run = internals.resume_if_due(self._agent, run_id, await self._deps_of(run_id))
            result = await self._supervise(run, attempts)
            is_queued = result.status is Status.SUSPENDED and await internals.is_queued(
                self._store, run_id
            )
        except _NotOpened as not_opened:
            (error,) = not_opened.args
            if isinstance(error, NotDue):
                return str(error)
            attempts.add(-1)
            if isinstance(error, RunBusy):
                raise retries.try_again("the run's last owner still holds it", seconds=1) from None
            raise retries.failure(error) from None
        except Exception as error:
            raise await self._fail_attempt(run_id, error, attempts) from None
        if is_queued:
            attempts.add(-1)
            was_handed_over = internals.was_handed_over(run)
            reason = "handed over at a safe point" if was_handed_over else "the run is still due"
            raise retries.try_again(reason, seconds=0.1)
        if result.status is Status.CANCELLED and _cancel_is_requested():
            raise asyncio.CancelledError
        return result.status.value

    @activity.defn(name=CANCEL)
    async def cancel(self, run_id: str) -> str:
        """Cancel the run unless it is at rest for good, and return its status."""
        try:
            if await internals.was_sent(self._store, run_id):  # its status does not make it due
                await self._agent.runs.cancel(run_id, SAFE_POINTS, timeout=self._stop_timeout)
            with suppress(RunBusy):
                status = await internals.cancel_unfinished(self._store, run_id)
                if status is Status.SUSPENDED:  # a signal or a time may yet wake it
                    await self._agent.runs.cancel(run_id, SAFE_POINTS, timeout=self._stop_timeout)
                    status = await internals.cancel_unfinished(self._store, run_id)
                return status.value
            # The owner is an attempt that Temporal gave up on, or a dead worker's lease.
            await self._agent.runs.cancel(run_id, SAFE_POINTS, timeout=self._stop_timeout)
        except UnknownRun:
            return Status.CANCELLED.value
        except Exception as error:
            raise retries.failure(error) from None
        raise retries.try_again("the run had an owner", seconds=0.2)

    async def _deps_of(self, run_id: str) -> Any:
        deps = None if self._deps is None else self._deps(run_id)
        return await deps if inspect.iscoroutine(deps) else deps

    async def _begin_attempt(self, run_id: str) -> retries.Attempts:
        attempts = retries.Attempts.from_last_heartbeat()
        try:
            info = await attempts.reset_on_progress(self._store, run_id)
            is_last = info.owner is None and attempts.count >= self._max_attempts
            gives_up = is_last and await internals.is_due(self._store, run_id)
        except Exception as error:
            raise retries.failure(error) from None
        if gives_up:
            raise retries.out_of_attempts(attempts.count)
        attempts.add(1)
        return attempts

    async def _fail_attempt(
        self, run_id: str, error: Exception, attempts: retries.Attempts
    ) -> ApplicationError:
        if retries.is_final(error):
            return retries.failure(error)
        if retries.is_outage(error):
            attempts.add(-1)
        with suppress(SafepointError):  # if the store fails too, the next attempt decides
            await attempts.reset_on_progress(self._store, run_id)
            if attempts.count >= self._max_attempts:
                return retries.failure(error, after_attempts=attempts.count)
            await internals.requeue(self._store, run_id)  # if the activation's end is not saved
        return retries.failure(error)

    async def _supervise(self, run: Run, attempts: retries.Attempts) -> Result:
        """Send heartbeats until the run stops, and pass on Temporal's cancel and shutdown."""

        def on_shutdown(task: asyncio.Task[None]) -> None:
            if not task.cancelled():
                internals.hand_over(run, self._stop_timeout)

        # In a task of its own, which Temporal's cancel of this one does not cut short.
        running = asyncio.create_task(_run_to_end(run))
        shutdown = asyncio.create_task(activity.wait_for_worker_shutdown())
        shutdown.add_done_callback(on_shutdown)
        try:
            while not running.done():
                try:
                    await asyncio.wait([running], timeout=self._heartbeat)
                except asyncio.CancelledError:
                    if _cancel_is_requested():
                        run.cancel(SAFE_POINTS, timeout=self._stop_timeout, recursive=True)
                    else:  # Temporal has given up on this attempt, and will make another
                        internals.hand_over(run, self._stop_timeout)
                if not running.done():
                    attempts.heartbeat()
        finally:
            shutdown.cancel()
        return running.result()


async def _run_to_end(run: Run) -> Result:
    is_open = False
    try:
        async with run:
            is_open = True
            return await run.wait()
    except (SystemExit, KeyboardInterrupt) as error:  # asyncio would stop the whole loop for it
        raise RuntimeError("a tool tried to exit the worker") from error
    except Exception as error:
        if is_open:
            raise
        raise _NotOpened(error) from None


def _cancel_is_requested() -> bool:
    details = activity.cancellation_details()
    return details is not None and details.cancel_requested
