"""How any thread wakes a task."""

import asyncio
from collections.abc import Awaitable, Callable, Iterable, Sequence
from contextlib import suppress
from functools import partial

import anyio

from safepoint._eventloop import current_loop, new_future


def signal() -> tuple[Callable[[], Awaitable[object]], Callable[[], None]]:
    """What the current task waits on, and what ends that wait from any thread."""
    if (future := new_future()) is None:
        event = anyio.Event()
        return event.wait, partial(current_loop().call_soon, event.set)
    return lambda: future, _Wake(future)


def wake_all(wakes: Iterable[Callable[[], None]]) -> None:
    """Each call into an event loop hands the interpreter over, so one serves all its tasks."""
    by_loop: dict[asyncio.AbstractEventLoop, list[asyncio.Future[None]]] = {}
    for wake in wakes:
        if isinstance(wake, _Wake):
            by_loop.setdefault(wake.future.get_loop(), []).append(wake.future)
        else:
            wake()
    for futures in by_loop.values():
        _resolve_soon(futures)


class _Wake:
    __slots__ = ("future",)

    def __init__(self, future: "asyncio.Future[None]") -> None:
        self.future = future

    def __call__(self) -> None:
        _resolve_soon((self.future,))


def _resolve_soon(futures: Sequence["asyncio.Future[None]"]) -> None:
    with suppress(RuntimeError):  # the loop has closed
        futures[0].get_loop().call_soon_threadsafe(_resolve, futures)


def _resolve(futures: Sequence["asyncio.Future[None]"]) -> None:
    for future in futures:
        if not future.done():  # else its task was cancelled
            future.set_result(None)
