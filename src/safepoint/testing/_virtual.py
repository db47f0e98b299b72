"""An asyncio loop on a virtual clock, which sync code runs one burst at a time."""

import asyncio
import selectors
from collections.abc import Callable, Coroutine
from typing import Any, TypeVar

T = TypeVar("T")


class _StopsWhenIdle(selectors.DefaultSelector):
    stop: Callable[[], None]

    def select(self, timeout: float | None = None) -> list[tuple[selectors.SelectorKey, int]]:
        ready = super().select(0)
        if not ready and timeout != 0:
            self.stop()
        return ready


class VirtualLoop(asyncio.SelectorEventLoop):
    def __init__(self) -> None:
        self.now = 0.0
        selector = _StopsWhenIdle()
        selector.stop = self.stop
        super().__init__(selector)

    def time(self) -> float:
        return self.now

    def start(self, work: Coroutine[Any, Any, T]) -> "asyncio.Task[T]":
        """Start a task, and run until every task waits."""
        task = self.create_task(work)
        self.run_forever()
        return task

    def call(self, function: Callable[[], T]) -> T:
        """Call the function in a task, and run until every task waits."""

        async def work() -> T:
            return function()

        return self.start(work()).result()

    def shut_down(self) -> None:
        for task in asyncio.all_tasks(self):
            task.cancel()
        self.run_forever()
        self.close()
