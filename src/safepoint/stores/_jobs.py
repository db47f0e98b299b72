"""Work that an event loop hands to a store's own threads."""

import queue
import threading
import time
from collections.abc import Callable
from typing import Any

from safepoint._errors import SafepointError, StoreError
from safepoint._eventloop import Waiter
from safepoint.stores._database import RowsLocked, Unavailable
from safepoint.stores._signal import signal


class Job:
    __slots__ = ("_waiter", "error", "finish", "function", "result", "since")

    def __init__(self, function: Callable[..., Any], *, awaited: bool = True) -> None:
        self.function = function
        self.result: Any = None
        self.error: Exception | None = None
        self.since = time.monotonic()
        self._waiter: Waiter | None
        self._waiter, self.finish = signal() if awaited else (None, lambda: None)

    async def outcome(self) -> Any:
        if self._waiter is not None:
            await self._waiter
        if self.error is not None:
            raise self.error
        return self.result


def copy_error(error: BaseException) -> SafepointError:
    """The failure as one of safepoint's errors, which one task alone will raise."""
    if isinstance(error, SafepointError):
        kind = StoreError if isinstance(error, Unavailable | RowsLocked) else type(error)
        copy = kind(*error.args)
        copy.__cause__ = error.__cause__
    else:
        copy = StoreError(f"the store failed: {type(error).__name__}: {error}")
        copy.__cause__ = error
    return copy


class Outage:
    """Fails the jobs that queued behind one that timed out, so that waits do not add up."""

    def __init__(self) -> None:
        self._last: tuple[float, Exception] | None = None

    def note(self, error: Exception) -> None:
        if isinstance(error, Unavailable):
            self._last = time.monotonic(), error

    def error_for(self, job: Job) -> Exception | None:
        last = self._last
        return copy_error(last[1]) if last is not None and job.since <= last[0] else None


class JobPool:
    """Threads for the work that shares no commit: reads, and checkpoints."""

    def __init__(self, count: int) -> None:
        self._queue: queue.SimpleQueue[Job | None] = queue.SimpleQueue()
        self._outage = Outage()
        self._count = count
        self._threads: list[threading.Thread] = []

    def submit(self, job: Job) -> None:
        if len(self._threads) < self._count:
            self._threads.append(start_thread("reader", self._serve))
        self._queue.put(job)

    def close(self) -> None:
        for _ in self._threads:
            self._queue.put(None)
        for thread in self._threads:
            thread.join()

    def _serve(self) -> None:
        while self._run(self._queue.get()):
            pass

    def _run(self, job: Job | None) -> bool:
        if job is None:
            return False
        job.error = self._outage.error_for(job)
        if job.error is None:
            try:
                job.result = job.function()
            except Exception as error:
                self._outage.note(error)
                job.error = copy_error(error)
        job.finish()
        return True


def start_thread(name: str, target: Callable[[], None]) -> threading.Thread:
    thread = threading.Thread(target=target, name=f"safepoint-store-{name}", daemon=True)
    thread.start()
    return thread
