"""An event loop in which scheduling, clocks, ids and threads all follow from one seed."""

import logging
import random
import time
import uuid
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Coroutine
from contextlib import ExitStack
from threading import Thread
from typing import Any, TypeVar

import anyio

T = TypeVar("T")
Job = Callable[[], Coroutine[Any, Any, None]]

EPOCH = 1_800_000_000
THREAD_SECONDS = 0.006
MAX_STEPS = 20_000  # a hundred times what a scenario takes


def at_once(work: Coroutine[Any, Any, T]) -> T:
    """The result of a coroutine that never suspends."""
    try:
        work.send(None)
    except StopIteration as done:
        result: T = done.value
        return result
    raise RuntimeError(f"{work!r} suspended")


def swap(stack: ExitStack, owner: object, name: str, value: object) -> None:
    """Replace an attribute until the stack closes."""
    stack.callback(setattr, owner, name, getattr(owner, name))
    setattr(owner, name, value)


async def until_idle() -> None:
    """Wait until every task is blocked, for only then does the virtual clock move."""
    await anyio.sleep(1e-6)


class SimulatedLoop(ABC):
    """Numbers the scheduler's steps, and calls `on_step` before each."""

    def __init__(self, seed: int, on_step: Callable[[int], None] = lambda step: None) -> None:
        self.seed = seed
        self.steps = 0
        self.logged: list[str] = []  # the errors that safepoint or the loop has logged
        self.warnings: list[str] = []
        self.own_tasks = 0  # started by `spawn`, and not yet ended
        self.step_limit: anyio.CancelScope | None = None  # cancelled after MAX_STEPS
        self._on_step = on_step

    @abstractmethod
    def now(self) -> float:
        """The virtual clock."""

    @abstractmethod
    def runtime_tasks(self) -> list[str]:
        """The names of the live tasks and timers that the simulator did not start itself."""

    @abstractmethod
    def _run(self, main: Job, stack: ExitStack) -> None: ...

    @abstractmethod
    def _start_task(self, job: Job) -> None: ...

    def run(self, main: Job) -> None:
        ids = random.Random(self.seed)
        with ExitStack() as stack:
            swap(stack, time, "time", lambda: EPOCH + self.now())
            swap(stack, time, "time_ns", lambda: EPOCH * 10**9 + round(self.now() * 1e9))
            swap(stack, time, "perf_counter", self.now)
            swap(stack, uuid, "uuid4", lambda: uuid.UUID(int=ids.getrandbits(128), version=4))
            # A sync tool's body runs in one piece, a while after its start, and cannot be stopped.
            swap(stack, Thread, "start", lambda thread: self.later(THREAD_SECONDS, thread.run))
            swap(stack, logging.getLogger("safepoint"), "filters", [self._keep_log])
            self._run(main, stack)

    def spawn(self, job: Callable[[], Awaitable[object]]) -> None:
        """Start one of the simulator's own tasks. It may be called between steps."""

        async def counted() -> None:
            try:
                await job()
            finally:
                self.own_tasks -= 1

        self.own_tasks += 1
        self._start_task(counted)

    def later(self, seconds: float, act: Callable[[], object]) -> None:
        async def timer() -> None:
            await anyio.sleep(seconds)
            act()

        self.spawn(timer)

    def count_step(self) -> None:
        self.steps += 1
        if self.steps == MAX_STEPS and self.step_limit is not None:
            self.step_limit.cancel()
        self._on_step(self.steps)

    def _keep_log(self, record: logging.LogRecord) -> bool:
        if record.levelno >= logging.ERROR:
            self.logged.append(logging.Formatter().format(record))
        else:
            self.warnings.append(record.getMessage())
        return False
