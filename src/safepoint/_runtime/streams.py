"""Regions of a user's own loop that the interrupt aborts (C11)."""

import inspect
from collections.abc import AsyncIterable, Awaitable, Callable
from types import TracebackType
from typing import Any, Generic, Self, TypeVar

import anyio
import anyio.lowlevel

from safepoint._errors import StreamCancelled
from safepoint._runtime.control import Chores, Control, Work
from safepoint.machines import tree

T = TypeVar("T")

CHUNKS_BETWEEN_YIELDS = 2048  # a source that is always ready would never let the canceller run
CLOSE_SECONDS = 5.0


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


class Region:
    """A block that the interrupt cancels, and that then raises `StreamCancelled`."""

    def __init__(self, control: Control, on_abort: Callable[[], None], work: Work) -> None:
        self._control = control
        self._on_abort = on_abort
        self.work = work

    def __enter__(self) -> None:
        self._control.chores.drain()
        if tree.is_aborted(self._control.node):
            raise self.aborted()
        self.open()

    def open(self) -> None:
        """Enter even after the interrupt, for a source must still be closed."""
        self._control.chores.drain()
        self._control.works[self.work] = None
        self.work.scope.__enter__()
        if tree.is_aborted(self._control.node):
            self.work.abort()

    def __exit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        trace: TracebackType | None,
    ) -> None:
        del self._control.works[self.work]
        self.work.scope.__exit__(kind, error, trace)
        if self.work.scope.cancelled_caught:
            raise self.aborted() from None

    def aborted(self) -> StreamCancelled:
        self._on_abort()
        return StreamCancelled("the interrupt aborted this stream")


class _Reading(Work):
    __slots__ = ("cut_a_read", "iterator")

    def __init__(self, chores: Chores, iterator: object) -> None:
        super().__init__(chores)
        self.iterator = iterator
        self.cut_a_read = False

    def abort(self) -> None:
        self.cut_a_read |= getattr(self.iterator, "ag_running", False)
        super().abort()


class Stream(Generic[T]):
    """A region around the loop that reads `source`, which is closed on every exit."""

    def __init__(
        self, control: Control, on_abort: Callable[[], None], source: AsyncIterable[T]
    ) -> None:
        self._source = source
        self._iterator = aiter(source)
        self._work = _Reading(control.chores, self._iterator)
        self._region = Region(control, on_abort, self._work)
        self._chores = control.chores
        self._next = self._iterator.__anext__
        self._until_yield = CHUNKS_BETWEEN_YIELDS

    async def __aenter__(self) -> Self:
        self._region.open()
        return self

    async def __aexit__(self, *exception: Any) -> None:
        try:
            await close_source(self._iterator)
            if self._source is not self._iterator:
                await close_source(self._source)
        except BaseException as error:
            self._region.__exit__(type(error), error, error.__traceback__)
            raise
        self._region.__exit__(*exception)
        if self._work.cut_a_read and exception[0] is None:  # the source swallowed its cancellation
            raise self._region.aborted()

    def __aiter__(self) -> Self:
        return self

    def __anext__(self) -> Awaitable[T]:
        self._until_yield -= 1
        if self._chores.queue or self._work.aborted or not self._until_yield:
            return self._look_then_next()
        return self._next()

    async def _look_then_next(self) -> T:
        if self._until_yield <= 0:
            self._until_yield = CHUNKS_BETWEEN_YIELDS
            await anyio.lowlevel.checkpoint()
        self._chores.drain()
        if self._work.aborted:
            self._work.cut_a_read = False
            raise self._region.aborted()
        return await self._next()
