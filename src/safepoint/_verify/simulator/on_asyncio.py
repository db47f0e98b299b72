"""The simulated loop on asyncio: its real tasks and futures, on a loop with a virtual clock."""

import asyncio
import heapq
import random
import traceback
from asyncio import _set_running_loop  # exported for those who write a loop
from collections import deque
from collections.abc import Callable
from contextlib import ExitStack
from contextvars import Context, copy_context
from functools import partial
from typing import Any, NamedTuple, TypeVarTuple

from safepoint._verify.simulator.loop import MAX_STEPS, Job, SimulatedLoop

Ts = TypeVarTuple("Ts")


class AsyncioLoop(SimulatedLoop):
    """The seed orders timers that tie. Ready callbacks keep their order, as asyncio promises."""

    def __init__(self, seed: int, on_step: Callable[[int], None] = lambda step: None) -> None:
        super().__init__(seed, on_step)
        chooser = random.Random(seed)
        self._loop = _VirtualTimeLoop(chooser, self.logged.append)  # type: ignore[abstract]
        self._own: set[asyncio.Task[None]] = set()

    def now(self) -> float:
        return self._loop.time()

    def runtime_tasks(self) -> list[str]:
        tasks = [task.get_coro() for task in self._loop.tasks if task not in self._own]
        # The libraries' timers each belong to a task, which is listed if it is the runtime's.
        timers = [
            function
            for function in self._loop.timer_functions()
            if not getattr(function, "__module__", "").startswith(("asyncio", "anyio"))
        ]
        return sorted(getattr(left, "__qualname__", "a timer") for left in (*tasks, *timers))

    def _run(self, main: Job, stack: ExitStack) -> None:
        loop = self._loop
        _set_running_loop(loop)
        stack.callback(_set_running_loop, None)
        task = loop.create_task(main())
        self._own.add(task)
        while not task.done() and self.steps < 5 * MAX_STEPS and loop.step(self.count_step):
            pass
        has_ended = task.done()
        for left in list(loop.tasks):
            left.cancel()
        for _ in range(MAX_STEPS):
            if not loop.tasks or not loop.step(lambda: None):
                break
        if not has_ended:
            raise TimeoutError("a task outlasts its cancellation")
        task.result()

    def _start_task(self, job: Job) -> None:
        self._own.add(self._loop.create_task(job(), context=Context()))


class _Callback(NamedTuple):
    handle: asyncio.Handle
    function: Callable[..., object]
    run: Callable[[], object]


class _VirtualTimeLoop(asyncio.AbstractEventLoop):
    """The part of an event loop that needs no sockets, threads or signals."""

    def __init__(self, chooser: random.Random, log: Callable[[str], None]) -> None:
        self.tasks: dict[asyncio.Task[Any], None] = {}  # the live ones, oldest first
        self._chooser = chooser
        self._log = log
        self._now = 0.0
        self._ready: deque[_Callback] = deque()
        self._timers: list[tuple[float, float, _Callback]] = []

    def step(self, before: Callable[[], None]) -> bool:
        """Run the next callback, moving the clock if none is ready. False if there is none."""
        while True:
            while self._timers and self._timers[0][0] <= self._now:
                self._ready.append(heapq.heappop(self._timers)[2])
            if self._ready:
                callback = self._ready.popleft()
                if not callback.handle.cancelled():
                    break
            elif not self._timers:
                return False
            elif self._timers[0][2].handle.cancelled():
                heapq.heappop(self._timers)
            else:
                self._now = self._timers[0][0]
        before()
        try:
            if not callback.handle.cancelled():  # a fault may just have cancelled it
                callback.run()
        except Exception:
            self._log(traceback.format_exc())
        return True

    def timer_functions(self) -> list[Callable[..., object]]:
        return [timer.function for _, _, timer in self._timers if not timer.handle.cancelled()]

    def time(self) -> float:
        return self._now

    def call_soon(
        self, callback: Callable[[*Ts], object], *args: *Ts, context: Context | None = None
    ) -> Any:
        handle = asyncio.Handle(callback, args, self, context)
        self._ready.append(_bound(handle, callback, args, context))
        return handle

    call_soon_threadsafe = call_soon

    def call_at(
        self,
        when: float,
        callback: Callable[[*Ts], object],
        *args: *Ts,
        context: Context | None = None,
    ) -> Any:
        handle = asyncio.TimerHandle(when, callback, args, self, context)
        timer = _bound(handle, callback, args, context)
        heapq.heappush(self._timers, (when, self._chooser.random(), timer))
        return handle

    def call_later(
        self,
        delay: float,
        callback: Callable[[*Ts], object],
        *args: *Ts,
        context: Context | None = None,
    ) -> Any:
        return self.call_at(self._now + delay, callback, *args, context=context)

    def _timer_handle_cancelled(self, handle: asyncio.TimerHandle) -> None:
        """asyncio calls this. A cancelled timer is dropped when its turn comes."""

    def create_future(self) -> asyncio.Future[Any]:
        return asyncio.Future(loop=self)

    def create_task(self, coro: Any, **options: Any) -> asyncio.Task[Any]:
        task: asyncio.Task[Any] = asyncio.Task(coro, loop=self, **options)
        self.tasks[task] = None
        task.add_done_callback(self._forget)
        return task

    def _forget(self, task: asyncio.Task[Any]) -> None:
        del self.tasks[task]
        if not task.cancelled() and (error := task.exception()) is not None:
            self._log("".join(traceback.format_exception(error)))

    def call_exception_handler(self, context: dict[str, Any]) -> None:
        self._log(f"{context['message']}: {context.get('exception')!r}")

    def get_task_factory(self) -> None:
        return None

    def get_debug(self) -> bool:
        return False

    def is_running(self) -> bool:
        return True

    def is_closed(self) -> bool:
        return False


def _bound(
    handle: asyncio.Handle, function: Any, args: tuple[Any, ...], context: Context | None
) -> _Callback:
    context = copy_context() if context is None else context
    return _Callback(handle, function, partial(context.run, function, *args))
