"""How any thread wakes a task."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial

import anyio

from safepoint._eventloop import current_loop


def signal() -> tuple[Callable[[], Awaitable[object]], Callable[[], None]]:
    """What the current task waits on, and what ends that wait from any thread."""
    try:
        task = asyncio.current_task()
    except RuntimeError:
        task = None
    if task is None:
        event = anyio.Event()
        return event.wait, partial(current_loop().call_soon, event.set)
    future = task.get_loop().create_future()  # much cheaper than an event, twice in every round
    return lambda: future, partial(_resolve_soon, future)


def _resolve_soon(future: "asyncio.Future[None]") -> None:
    with suppress(RuntimeError):  # the loop has closed
        future.get_loop().call_soon_threadsafe(_resolve, future)


def _resolve(future: "asyncio.Future[None]") -> None:
    if not future.done():  # else its task was cancelled
        future.set_result(None)
