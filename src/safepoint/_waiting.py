"""Ways for a task to wait, none of which takes a lock."""

import threading
from collections.abc import Awaitable, Callable
from typing import Generic, TypeVar

import anyio

from safepoint._eventloop import EventLoop, current_loop, wake_up_call
from safepoint.machines.cancel import CancelOutcome

T = TypeVar("T")


class Condition:
    """Waiters wake at the next `notify`, and look again. For one event loop."""

    __slots__ = ("waiters",)

    def __init__(self) -> None:
        self.waiters: list[Callable[[], object]] = []

    def notify(self) -> None:
        waiters, self.waiters = self.waiters, []
        for wake in waiters:
            wake()

    async def wait(self) -> None:
        wait, wake = wake_up_call()
        self.waiters.append(wake)
        try:
            await wait()
        except BaseException:
            if wake in self.waiters:
                self.waiters.remove(wake)
            raise


class Promise(Generic[T]):
    """A value that is set once, and that tasks of any thread's event loop can wait for."""

    __slots__ = ("_waiters", "value")

    def __init__(self, value: T | None = None) -> None:
        self.value = value
        self._waiters: dict[Callable[[], object], EventLoop] = {}

    def set(self, value: T) -> None:
        if self.value is None:
            self.value = value
            for wake, loop in self._waiters.copy().items():
                if loop.thread == threading.get_ident():
                    wake()
                else:
                    loop.call_soon(wake)

    async def wait(self) -> T:
        while self.value is None:
            wait, wake = wake_up_call()
            self._waiters[wake] = current_loop()
            try:
                if self.value is None:  # another thread may have set it since
                    await wait()
            finally:
                del self._waiters[wake]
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
