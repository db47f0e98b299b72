"""A trio run in which scheduling, clocks, ids and threads all follow from one seed."""

import importlib
import logging
import random
import time
import uuid
from collections.abc import Awaitable, Callable, Coroutine
from contextlib import ExitStack
from types import SimpleNamespace
from typing import Any, TypeVar

from safepoint._errors import needs_extra
from safepoint._tools import functions

with needs_extra("testing"):
    import trio
    import trio.testing

T = TypeVar("T")

EPOCH = 1_800_000_000
THREAD_SECONDS = 0.006
MAX_STEPS = 20_000  # a hundred times what a scenario takes
_RUNTIME = tuple(f"safepoint.{name}" for name in ("_runtime", "_api", "_driver", "_eventloop"))
_scheduler: Any = importlib.import_module("trio._core._run")


def at_once(work: Coroutine[Any, Any, T]) -> T:
    """The result of a coroutine that never suspends."""
    try:
        work.send(None)
    except StopIteration as done:
        result: T = done.value
        return result
    raise RuntimeError(f"{work!r} suspended")


def swap(stack: ExitStack, owner: object, name: str, value: object) -> None:
    stack.callback(setattr, owner, name, getattr(owner, name))
    setattr(owner, name, value)


class Machinery(trio.abc.Instrument):
    """Numbers the scheduler's steps, and calls `on_step` before each."""

    def __init__(self, seed: int, on_step: Callable[[int], None]) -> None:
        self.steps = 0
        self.random = random.Random(seed)
        self.logged: list[str] = []  # the errors in safepoint's log
        self.errands = 0  # the simulator's own tasks that have not ended
        self.patience = trio.CancelScope()  # cancelled when the run takes too many steps
        self._seed = seed
        self._on_step = on_step
        self._clock = trio.testing.MockClock(autojump_threshold=0)
        self._tasks: set[trio.lowlevel.Task] = set()
        self._turns = 0

    def now(self) -> float:
        return self._clock.current_time()

    def run(self, main: Callable[[], Awaitable[None]]) -> None:
        ids = random.Random(self._seed)
        log = logging.getLogger("safepoint")
        with ExitStack() as stack:
            # The two switches that trio gives to Hypothesis, for the same purpose.
            swap(stack, _scheduler, "_ALLOW_DETERMINISTIC_SCHEDULING", True)
            swap(stack, _scheduler, "_r", random.Random(self._seed))
            swap(stack, time, "time", lambda: EPOCH + self.now())
            swap(stack, time, "time_ns", lambda: EPOCH * 10**9 + round(self.now() * 1e9))
            swap(stack, time, "perf_counter", self.now)
            swap(stack, uuid, "uuid4", lambda: uuid.UUID(int=ids.getrandbits(128), version=4))
            swap(stack, functions, "threading", SimpleNamespace(Thread=self._thread))
            swap(stack, log, "filters", [self._keep_errors])
            trio.run(main, clock=self._clock, instruments=[self])

    def spawn(self, job: Callable[[], Awaitable[object]]) -> None:
        async def errand() -> None:
            try:
                await job()
            finally:
                self.errands -= 1

        self.errands += 1
        trio.lowlevel.spawn_system_task(errand)

    def later(self, seconds: float, act: Callable[[], object]) -> None:
        async def timer() -> None:
            await trio.sleep(seconds)
            act()

        self.spawn(timer)

    def runtime_tasks(self) -> list[str]:
        return sorted(task.name for task in self._tasks if task.name.startswith(_RUNTIME))

    def _thread(self, target: Callable[..., object], args: tuple[Any, ...], **_: Any) -> Any:
        """A sync tool's body runs in one piece, a while after its start, and cannot be stopped."""
        return SimpleNamespace(start=lambda: self.later(THREAD_SECONDS, lambda: target(*args)))

    def _keep_errors(self, record: logging.LogRecord) -> bool:
        if record.levelno >= logging.ERROR:
            self.logged.append(logging.Formatter().format(record))
        return False

    def task_spawned(self, task: trio.lowlevel.Task) -> None:
        self._tasks.add(task)

    def task_exited(self, task: trio.lowlevel.Task) -> None:
        self._tasks.discard(task)

    def before_task_step(self, task: trio.lowlevel.Task) -> None:
        self.steps += 1
        if self.steps == MAX_STEPS:
            self.patience.cancel()
        self._on_step(self.steps)

    def before_io_wait(self, timeout: float) -> None:
        self._turns += 1
        if self._turns == 5 * MAX_STEPS:  # even cancelling did not end it: break trio's own loop
            self._clock.deadline_to_sleep_time = _give_up  # type: ignore[method-assign]


def _give_up(deadline: float) -> float:
    raise TimeoutError("a task outlasts its cancellation")
