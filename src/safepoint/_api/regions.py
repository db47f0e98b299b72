"""Regions of a user's own loop that the interrupt aborts (C11)."""

from collections.abc import AsyncIterable, Awaitable, Callable
from types import TracebackType
from typing import Any, Generic, Self, TypeVar

import anyio
import anyio.lowlevel

from safepoint._api.control import Control
from safepoint._driver.entry import CHUNKS_BETWEEN_YIELDS, EntryQueue, Work, close_source
from safepoint._errors import StreamCancelled
from safepoint.machines import tree

T = TypeVar("T")


class Region:
    """A block that the interrupt cancels, and that then raises `StreamCancelled`."""

    def __init__(self, control: Control, on_abort: Callable[[], None], work: Work) -> None:
        self._control = control
        self._on_abort = on_abort
        self.work = work

    def __enter__(self) -> None:
        self._control.entry.drain()
        if tree.is_aborted(self._control.node):
            raise self.aborted()
        self.open()

    def open(self) -> None:
        """Enter even after the interrupt, for a source must still be closed."""
        self._control.entry.drain()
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

    def __init__(self, entry: EntryQueue, iterator: object) -> None:
        super().__init__(entry)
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
        self._work = _Reading(control.entry, self._iterator)
        self._region = Region(control, on_abort, self._work)
        self._entry = control.entry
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
        if self._entry.callbacks or self._work.aborted or not self._until_yield:
            return self._look_then_next()
        return self._next()

    async def _look_then_next(self) -> T:
        if self._until_yield <= 0:
            self._until_yield = CHUNKS_BETWEEN_YIELDS
            await anyio.lowlevel.checkpoint()
        self._entry.drain()
        if self._work.aborted:
            self._work.cut_a_read = False
            raise self._region.aborted()
        return await self._next()
