"""Ways for a task to wait, none of which takes a lock."""

import threading
from collections.abc import Awaitable, Callable
from functools import partial
from typing import Generic, TypeVar

import anyio

from safepoint._eventloop import EventLoop, Waiter, current_loop, wake
from safepoint.machines.cancel import CancelOutcome

T = TypeVar("T")


class Condition:
    """Waiters wake at the next `notify`, and look again. For one event loop."""

    __slots__ = ("_loop", "_room", "waiters")

    def __init__(self) -> None:
        self.waiters: list[Waiter] = []
        self._loop: EventLoop | None = None
        self._room = 0

    def notify(self) -> None:
        wake(self.waiters)
        self.waiters.clear()

    def wait(self) -> Waiter:
        if self._loop is None:
            self._loop = current_loop()
        if len(self.waiters) >= self._room:  # some may have been cancelled
            self.waiters = [each for each in self.waiters if not each.done()]
            self._room = 2 * len(self.waiters) + 8
        self.waiters.append(waiter := self._loop.new_waiter())
        return waiter


class Promise(Generic[T]):
    """A value that is set once, and that tasks of any thread's event loop can wait for."""

    __slots__ = ("_waiters", "value")

    def __init__(self, value: T | None = None) -> None:
        self.value = value
        self._waiters: dict[Waiter, EventLoop] = {}

    def set(self, value: T) -> None:
        if self.value is None:
            self.value = value
            for waiter, loop in self._waiters.copy().items():
                if loop.thread == threading.get_ident():
                    wake([waiter])
                else:
                    loop.call_soon(partial(wake, [waiter]))

    async def wait(self) -> T:
        while self.value is None:
            loop = current_loop()
            self._waiters[waiter := loop.new_waiter()] = loop
            try:
                if self.value is None:  # another thread may have set it since
                    await waiter
            finally:
                del self._waiters[waiter]
        return self.value


class CancelHandle:
    """The receipt for one cancel request."""

    __slots__ = ("_contributed", "_outcome")

    def __init__(self, contributed: bool, outcome: Promise[CancelOutcome]) -> None:
        self._contributed = contributed
        self._outcome = outcome

    @property
    def contributed(self) -> bool:
        """Whether the request came before the end."""
        return self._contributed

    async def wait(self) -> CancelOutcome:
        """Wait until the run has ended and is saved. Every handle gives the same outcome."""
        return await self._outcome.wait()


async def outwait(
    wait: Callable[[], Awaitable[object]], on_cancel: Callable[[], object] = lambda: None
) -> BaseException | None:
    """Wait whatever cancels this task meanwhile. Returns that cancellation, to be raised."""
    cancelled: BaseException | None = None
    with anyio.CancelScope(shield=True):
        while True:
            try:
                await wait()
                break
            except anyio.get_cancelled_exc_class() as error:  # asyncio's own goes through shields
                cancelled = error
                on_cancel()
    return cancelled
