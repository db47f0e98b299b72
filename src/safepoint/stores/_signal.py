"""How any thread wakes a task."""

import asyncio
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from functools import partial

from safepoint._eventloop import Waiter, current_loop, wake


def signal() -> tuple[Waiter, Callable[[], None]]:
    """What the current task waits on, and what ends that wait from any thread."""
    loop = current_loop()
    if isinstance(waiter := loop.new_waiter(), asyncio.Future):
        return waiter, _Wake(waiter)
    return waiter, partial(loop.call_soon, partial(wake, [waiter]))


def wake_all(calls: Iterable[Callable[[], None]]) -> None:
    """Each call into an event loop hands the interpreter over, so one serves all its tasks."""
    by_loop: dict[asyncio.AbstractEventLoop, list[asyncio.Future[None]]] = {}
    for call in calls:
        if isinstance(call, _Wake):
            by_loop.setdefault(call.future.get_loop(), []).append(call.future)
        else:
            call()
    for futures in by_loop.values():
        _wake_soon(futures)


class _Wake:
    __slots__ = ("future",)

    def __init__(self, future: "asyncio.Future[None]") -> None:
        self.future = future

    def __call__(self) -> None:
        _wake_soon((self.future,))


def _wake_soon(futures: Sequence["asyncio.Future[None]"]) -> None:
    with suppress(RuntimeError):  # the loop has closed
        futures[0].get_loop().call_soon_threadsafe(wake, futures)
