"""The simulated loop on trio: its own scheduler, seeded, under its mock clock."""

import importlib
import random
from collections.abc import Callable
from contextlib import ExitStack

from safepoint._errors import needs_extra
from safepoint._verify.simulator.loop import MAX_STEPS, Job, SimulatedLoop, swap

with needs_extra("testing"):
    import trio
    import trio.testing


class TrioLoop(SimulatedLoop, trio.abc.Instrument):
    """The seed shuffles each batch of tasks that are ready."""

    def __init__(self, seed: int, on_step: Callable[[int], None] = lambda step: None) -> None:
        super().__init__(seed, on_step)
        self._clock = trio.testing.MockClock(autojump_threshold=0)
        self._runtime_tasks: set[trio.lowlevel.Task] = set()
        self._has_begun = False  # trio's own tasks start before that
        self._waits = 0

    def now(self) -> float:
        return self._clock.current_time()

    def runtime_tasks(self) -> list[str]:
        return sorted(task.name for task in self._runtime_tasks)  # a timer is a task too

    def _run(self, main: Job, stack: ExitStack) -> None:
        async def begin() -> None:
            self._has_begun = True
            await main()

        # The two switches that trio gives to Hypothesis, for the same purpose.
        scheduler = importlib.import_module("trio._core._run")
        swap(stack, scheduler, "_ALLOW_DETERMINISTIC_SCHEDULING", True)
        swap(stack, scheduler, "_r", random.Random(self.seed))
        trio.run(begin, clock=self._clock, instruments=[self])

    def _start_task(self, job: Job) -> None:
        self._runtime_tasks.discard(trio.lowlevel.spawn_system_task(job))

    def task_spawned(self, task: trio.lowlevel.Task) -> None:
        if self._has_begun:
            self._runtime_tasks.add(task)

    def task_exited(self, task: trio.lowlevel.Task) -> None:
        self._runtime_tasks.discard(task)

    def before_task_step(self, task: trio.lowlevel.Task) -> None:
        self.count_step()

    def before_io_wait(self, timeout: float) -> None:
        self._waits += 1
        if self._waits == 5 * MAX_STEPS:  # even cancelling did not end it: break trio's own loop
            self._clock.deadline_to_sleep_time = _give_up  # type: ignore[method-assign]


def _give_up(deadline: float) -> float:
    raise TimeoutError("a task outlasts its cancellation")
