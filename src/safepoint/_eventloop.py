"""The few things that anyio cannot do from a signal handler, or without a task group."""

import asyncio
import contextvars
import sys
import threading
import types
from collections.abc import Callable, Coroutine, Generator, Iterable
from contextlib import suppress
from typing import Any, Protocol, TypeVar

import anyio

T = TypeVar("T")
Job = Callable[[], Coroutine[Any, Any, None]]

_tasks: set[asyncio.Task[None]] = set()  # asyncio holds its tasks only weakly


class Waiter(Protocol):
    """What one task waits on, once. It is an asyncio future, or the like of one."""

    def __await__(self) -> Generator[Any, None, object]: ...

    def done(self) -> bool:
        """Also if its task was cancelled."""

    def set_result(self, result: None, /) -> None:
        """From the loop's thread, unless it is done."""


class EventLoop(Protocol):
    thread: int
    now: Callable[[], float]  # the loop's clock, which is safe from any thread
    new_waiter: Callable[[], Waiter]

    def call_soon(self, callback: Callable[[], object]) -> None:
        """Safe from any thread or signal handler. Does nothing once the loop has closed."""

    def call_at(self, when: float, callback: Callable[[], object]) -> Callable[[], object]:
        """Start a timer, from the loop's thread. Returns what stops it."""

    def spawn(self, job: Job) -> None:
        """Start a task that no surrounding cancel scope reaches, so that it can always save.

        The caller waits for its end, and the job handles its own errors.
        """

    def task_is_cancelled(self) -> bool:
        """Whether a cancellation that was just caught is meant for the current task."""


class _Asyncio:
    __slots__ = ("_loop", "new_waiter", "now", "thread")

    def __init__(self, loop: asyncio.AbstractEventLoop) -> None:
        self._loop = loop
        self.now: Callable[[], float] = loop.time
        self.new_waiter: Callable[[], Waiter] = loop.create_future
        self.thread = threading.get_ident()

    def call_soon(self, callback: Callable[[], object]) -> None:
        if threading.get_ident() == self.thread and asyncio.current_task(self._loop) is not None:
            self._loop.call_soon(callback)  # the loop is awake, which saves two system calls
            return
        with suppress(RuntimeError):
            self._loop.call_soon_threadsafe(callback)

    def call_at(self, when: float, callback: Callable[[], object]) -> Callable[[], object]:
        return self._loop.call_at(when, callback).cancel

    def spawn(self, job: Job) -> None:
        began = False

        async def run() -> None:
            nonlocal began
            began = True
            await job()

        def forget(task: asyncio.Task[None]) -> None:
            _tasks.discard(task)
            if not began:  # a loop that shuts down cancelled it, and its caller still waits
                self.spawn(job)

        task = self._loop.create_task(run())
        _tasks.add(task)
        task.add_done_callback(forget)

    def task_is_cancelled(self) -> bool:
        # Awaiting a cancelled future raises CancelledError in a task that nobody cancelled.
        task = asyncio.current_task()
        return task is None or task.cancelling() > 0


class _TrioWaiter:
    __slots__ = ("_event",)

    def __init__(self) -> None:
        self._event = anyio.Event()

    def __await__(self) -> Generator[Any, None, None]:
        try:
            yield from self._event.wait().__await__()
        finally:
            self._event.set()

    def done(self) -> bool:
        return self._event.is_set()

    def set_result(self, result: None, /) -> None:
        self._event.set()


class _Trio:
    __slots__ = ("_token", "new_waiter", "now", "thread")

    def __init__(self) -> None:
        import trio

        self._token = trio.lowlevel.current_trio_token()
        self.now: Callable[[], float] = trio.lowlevel.current_clock().current_time
        self.new_waiter: Callable[[], Waiter] = _TrioWaiter
        self.thread = threading.get_ident()

    def call_soon(self, callback: Callable[[], object]) -> None:
        with suppress(RuntimeError):
            self._token.run_sync_soon(callback)

    def call_at(self, when: float, callback: Callable[[], object]) -> Callable[[], object]:
        import trio

        scope = trio.CancelScope()

        async def timer() -> None:
            with scope:
                await trio.sleep_until(when)
                if not scope.cancel_called:
                    callback()

        trio.lowlevel.spawn_system_task(timer)
        return scope.cancel

    def spawn(self, job: Job) -> None:
        import trio

        trio.lowlevel.spawn_system_task(job, context=contextvars.copy_context())

    def task_is_cancelled(self) -> bool:
        return True


def current_loop() -> EventLoop:
    """The running event loop, asyncio's or trio's."""
    # Another thread may be half way through importing trio.
    lowlevel = getattr(sys.modules.get("trio"), "lowlevel", None)
    if lowlevel is not None and lowlevel.in_trio_task():
        return _Trio()
    return _Asyncio(asyncio.get_running_loop())


def wake(waiters: Iterable[Waiter]) -> None:
    """From their loop's thread."""
    for waiter in waiters:
        if not waiter.done():
            waiter.set_result(None)


@types.coroutine
def in_own_context(
    work: Coroutine[Any, Any, T], context: contextvars.Context | None = None
) -> Generator[Any, Any, T]:
    """Await `work` in a copy of the context, so that a variable which a tool sets stays its own."""
    run = (contextvars.copy_context() if context is None else context).run
    resume: Callable[[Any], Any] = work.send
    value = None
    while True:
        try:
            request = run(resume, value)
        except StopIteration as done:
            result: T = done.value
            return result
        try:
            resume, value = work.send, (yield request)
        except BaseException as error:
            resume, value = work.throw, error
