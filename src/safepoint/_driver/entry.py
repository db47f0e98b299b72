"""How other threads and signal handlers reach a run, and how its work is aborted (C3, C11).

A signal handler may land in the middle of a step, where a lock would deadlock and a change of state
would corrupt. So a request only appends to a list, and the event loop works through that list.
"""

import inspect
import logging
import threading
from collections import deque
from collections.abc import Callable, Iterator
from typing import Generic, TypeVar

import anyio

from safepoint._eventloop import EventLoop, current_loop

T = TypeVar("T")

CHUNKS_BETWEEN_YIELDS = 2048  # a source that is always ready would never let the canceller run
CLOSE_SECONDS = 5.0

log = logging.getLogger("safepoint")


class EntryQueue:
    """Callbacks that the event loop has yet to run, in order."""

    __slots__ = ("_draining", "bound_loop", "callbacks", "make_scope")

    def __init__(self) -> None:
        self.bound_loop: EventLoop | None = None
        self.callbacks: deque[Callable[[], object]] = deque()
        self.make_scope: Callable[[], anyio.CancelScope] = anyio.CancelScope
        self._draining = False

    @property
    def loop(self) -> EventLoop:
        assert self.bound_loop is not None
        return self.bound_loop

    def bind(self) -> None:
        """Belong to the running event loop."""
        self.make_scope = type(anyio.CancelScope())  # saves finding the backend for each scope
        self.bound_loop = current_loop()

    def post(self, callback: Callable[[], object]) -> None:
        """Safe from any thread or signal handler."""
        self.callbacks.append(callback)
        if self.bound_loop is not None:
            self.bound_loop.call_soon(self.drain)

    def is_on_loop(self) -> bool:
        return self.bound_loop is not None and self.bound_loop.thread == threading.get_ident()

    def drain(self) -> None:
        if self._draining or not self.is_on_loop():
            return
        self._draining = True
        try:
            while self.callbacks:
                self.callbacks.popleft()()
        finally:
            self._draining = False


class RequestLog(Generic[T]):
    """Requests and the end mark go on one list, which says for each whether it came in time."""

    __slots__ = ("_entries", "_taken")

    def __init__(self) -> None:
        self._entries: list[T | None] = []  # None is the end mark
        self._taken = 0  # never passes it

    def add(self, request: T) -> bool:
        """Whether the request precedes the end mark. Safe from any thread or signal handler."""
        position = self._taken
        self._entries.append(request)
        while self._entries[position] is not request and self._entries[position] is not None:
            position += 1
        return self._entries[position] is request

    def close(self) -> None:
        self._entries.append(None)

    def take(self) -> Iterator[T]:
        while (
            self._taken < len(self._entries) and (entry := self._entries[self._taken]) is not None
        ):
            self._taken += 1
            yield entry


class Work:
    """A stream or a tool in flight. Readers check `aborted`, for a source may never wait."""

    __slots__ = ("aborted", "scope")

    def __init__(self, entry: EntryQueue) -> None:
        self.scope = entry.make_scope()
        self.aborted = False

    def abort(self) -> None:
        self.aborted = True
        self.scope.cancel()


async def close_source(source: object) -> None:
    if inspect.isasyncgen(source):
        # It may hold a cancel scope across a yield, so no scope of ours can be opened inside that.
        await source.aclose()
        return
    close = getattr(source, "aclose", None) or getattr(source, "close", None)
    if close is not None:
        with anyio.move_on_after(CLOSE_SECONDS, shield=True):
            if inspect.isawaitable(closing := close()):
                await closing


def check_callback(callback: Callable[[], object]) -> None:
    if not callable(callback) or inspect.iscoroutinefunction(callback):
        raise TypeError("an interrupt callback must be a plain function, not an async one")


def run_callbacks(callbacks: list[Callable[[], object]]) -> None:
    for callback in callbacks:
        try:
            callback()
        except BaseException as error:  # its message may quote the conversation
            place = getattr(callback, "__qualname__", type(callback).__name__)
            log.error("interrupt callback %s raised %s", place, type(error).__name__)
