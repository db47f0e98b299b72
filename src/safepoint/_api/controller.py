"""`Controller`: safe points and the interrupt for a loop of the user's own."""

from collections.abc import AsyncIterable, AsyncIterator, Callable, Iterator
from contextlib import AbstractAsyncContextManager, AbstractContextManager
from types import TracebackType
from typing import Self, TypeVar

import anyio

from safepoint._api.control import Control
from safepoint._api.regions import Region, Stream
from safepoint._checks import check_seconds
from safepoint._driver.entry import Work
from safepoint._engine.requests import Mode, check_mode, stop_request
from safepoint._errors import Refused, StreamCancelled
from safepoint._waiting import CancelHandle, outwait
from safepoint.machines import tree

T = TypeVar("T")


class Controller:
    """Cancel requests, safe points and the interrupt for the work inside one `async with` block.

    After a recursive interrupt, descendants have `grace` seconds to leave their blocks. Those
    that have not are then cancelled.
    """

    def __init__(self, *, grace: float = 1.0) -> None:
        self._control = Control(check_seconds("grace", grace))
        self._stopped = False

    async def __aenter__(self) -> Self:
        control = self._control
        if control.block is not None:
            raise Refused("a Controller serves one block; make a new one")
        if control.entry.bound_loop is None:
            control.entry.bind()
        control.entry.drain()
        control.block = anyio.CancelScope()
        if control.parent is not None:  # only an ancestor ever cancels a block
            control.block.__enter__()
            if control.node.torn_down:
                control.block.cancel()
        return self

    async def __aexit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        trace: TracebackType | None,
    ) -> bool | None:
        control = self._control
        try:
            if error is not None and not _is_abort(error):
                self.cancel(recursive=True)
            control.entry.drain()
            inherited = tree.inheritance(control.node)
            if inherited is not None and inherited.interrupted:
                for descendant in list(_entered_descendants(control)):
                    if cancelled := await outwait(descendant.outcome.wait):
                        raise cancelled
        finally:
            failed = isinstance(error, Exception) and not _is_abort(error)
            control.end(stopped_early=not failed and (self._stopped or error is not None))
            swallowed = None
            if control.parent is not None and control.block is not None:
                swallowed = control.block.__exit__(kind, error, trace)
        return swallowed

    def cancel(
        self, mode: Mode = Mode.IMMEDIATE, *, timeout: float | None = None, recursive: bool = False
    ) -> CancelHandle:
        """Ask for a stop, from any task, thread or signal handler. Returns at once.

        If no safe point of `mode` is reached within `timeout` seconds, the interrupt is sent.
        """
        return self._control.request(stop_request(mode, timeout, recursive))

    def stop_at(self, point: Mode) -> bool:
        """Say that the loop stands at this safe point. If the answer is True, leave the block.

        Pass both points for a place that is safe for every mode.
        """
        check_mode(point)
        self._control.entry.drain()
        at = (Mode.AFTER_MODEL in point, Mode.AFTER_TOOLS in point)
        stops = tree.stops_at(self._control.node, *at)
        self._stopped |= stops
        return stops

    def on_interrupt(self, callback: Callable[[], object]) -> None:
        """Call `callback` once, on the event loop, if the interrupt is sent or already was."""
        self._control.register(callback)

    def child(self) -> "Controller":
        """A controller that this one's recursive requests reach. Enter it with `async with`."""
        if self._control.has_ended:
            raise Refused("this Controller has ended, so it can have no more children")
        return _Child(self._control)

    def stream(self, source: AsyncIterable[T]) -> AbstractAsyncContextManager[AsyncIterator[T]]:
        """A block for reading `source`, in which the interrupt raises `StreamCancelled`."""
        return Stream(self._control, self._note_stop, source)

    def interruptible(self) -> AbstractContextManager[None]:
        """A `with` block whose awaits the interrupt cancels, raising `StreamCancelled`."""
        return Region(self._control, self._note_stop, Work(self._control.entry))

    def _note_stop(self) -> None:
        self._stopped = True


class _Child(Controller):
    def __init__(self, parent: Control) -> None:
        self._control = Control(parent.grace, parent)
        self._stopped = False


def _is_abort(error: BaseException) -> bool:
    if isinstance(error, BaseExceptionGroup):
        return all(map(_is_abort, error.exceptions))
    return isinstance(error, StreamCancelled)


def _entered_descendants(control: Control) -> Iterator[Control]:
    unvisited = list(control.children)
    while unvisited:
        descendant = unvisited.pop()
        unvisited.extend(descendant.children)
        if descendant.block is not None:
            yield descendant
