"""Performs the effects of one `tree.Node`: for a `Controller`, and for each agent of a run.

A request may come from any thread or from a signal handler, even one that lands inside a step, so
it takes no lock and changes no state. It goes onto an append-only log, as the end mark does, and
contributed if it precedes the mark. The event loop then folds the log in order (C3).
"""

import inspect
import logging
import threading
from collections import deque
from collections.abc import Callable
from functools import partial
from typing import Any

import anyio

from safepoint._engine.requests import NANOSECONDS, Demand
from safepoint._eventloop import EventLoop, current_loop
from safepoint._runtime.bell import Bell
from safepoint.machines import cancel, interrupt, tree
from safepoint.machines.cancel import CancelOutcome

log = logging.getLogger("safepoint")


class Work:
    """A stream or a tool in flight. Readers check `aborted`, for a source may never wait."""

    __slots__ = ("aborted", "scope")

    def __init__(self, chores: "Chores") -> None:
        self.scope = chores.make_scope()
        self.aborted = False

    def abort(self) -> None:
        self.aborted = True
        self.scope.cancel()


class Chores:
    """What the event loop has yet to do for one tree of controls, in order."""

    __slots__ = ("_busy", "loop", "make_scope", "queue")

    def __init__(self) -> None:
        self.loop: EventLoop | None = None
        self.queue: deque[Callable[[], object]] = deque()
        self._busy = False
        self.make_scope: Callable[[], anyio.CancelScope] = anyio.CancelScope

    def bind(self) -> EventLoop:
        """Belong to the running event loop."""
        self.make_scope = type(anyio.CancelScope())  # saves finding the backend for each scope
        self.loop = current_loop()
        return self.loop

    def post(self, chore: Callable[[], object]) -> None:
        """Safe from any thread or signal handler."""
        self.queue.append(chore)
        if self.loop is not None:
            self.loop.call_soon(self.drain)

    def on_loop(self) -> bool:
        return self.loop is not None and self.loop.thread == threading.get_ident()

    def drain(self) -> None:
        if self._busy or not self.on_loop():
            return
        self._busy = True
        try:
            while self.queue:
                self.queue.popleft()()
        finally:
            self._busy = False


class Control:
    __slots__ = (
        "_callbacks",
        "_folded",
        "_log",
        "_stop_deadline",
        "_stop_grace",
        "block",
        "cancel_asked",
        "changed",
        "children",
        "chores",
        "ending",
        "grace",
        "node",
        "on_change",
        "parent",
        "works",
    )

    def __init__(self, grace: float, parent: "Control | None" = None) -> None:
        self.node = tree.initial
        self.grace = grace
        self.parent = parent
        self.chores: Chores = Chores() if parent is None else parent.chores
        self.children: dict[Control, None] = {}
        self.works: dict[Work, None] = {}
        self.block: anyio.CancelScope | None = None
        self.changed = Bell()
        self.on_change: Callable[[], None] | None = None
        self.cancel_asked = False
        self.ending = False  # the end is being saved, so a deadline comes too late to alter it
        self._callbacks: list[Callable[[], object]] = []
        self._log: list[tuple[Demand, float | None] | None] = []  # None is the end mark
        self._folded = 0  # never passes the end mark
        self._stop_deadline: Callable[[], object] | None = None
        self._stop_grace: Callable[[], object] | None = None
        if parent is not None:
            parent.children[self] = None
            for event in tree.adopt(parent.node):
                self.step(event)

    @property
    def loop(self) -> EventLoop:
        assert self.chores.loop is not None
        return self.chores.loop

    def request(self, demand: Demand) -> "CancelHandle":
        loop = self.chores.loop
        entry = (demand, None if loop is None else loop.now())
        position = self._folded
        self._log.append(entry)
        while self._log[position] is not entry and self._log[position] is not None:
            position += 1
        self.chores.post(self._fold)
        return CancelHandle(self, self._log[position] is entry)

    def register(self, callback: Callable[[], object]) -> None:
        if not callable(callback) or inspect.iscoroutinefunction(callback):
            raise TypeError("an interrupt callback must be a plain function, not an async one")
        if self.chores.loop is None or self.chores.on_loop() or self.has_ended:
            self.chores.drain()
            self._callbacks.append(callback)
            self.step(interrupt.Register())
        else:
            self.chores.post(partial(self.register, callback))

    def end(self, stopped_early: bool) -> None:
        self._log.append(None)
        self.chores.queue.append(self._fold)
        self.send(cancel.Stopped() if stopped_early else cancel.Finished())

    def mark_ended(self) -> None:
        """End a control that has never run. Safe from any thread."""
        self._log.append(None)
        self.step(cancel.Finished())

    def go_on(self) -> None:
        """The end was declined, so the deadline counts again."""
        self.ending = False
        self.changed.ring()
        if self.node.asked.armed:
            self._set_timer()

    @property
    def has_ended(self) -> bool:
        return cancel.is_final(self.node.asked)

    def send(self, event: Any) -> None:
        """Take an event on the loop, and pass its effects all the way down."""
        self.chores.queue.append(partial(self.step, event))
        self.chores.drain()

    def abort_works(self) -> None:
        for work in self.works:
            work.abort()

    def step(self, event: Any) -> None:
        self.node, effects = tree.step(self.node, event)
        for effect in effects:
            if isinstance(effect, interrupt.Fire):
                self._fire(effect)
            elif isinstance(effect, tree.PassDown):
                self.chores.queue.extend(partial(c.step, effect.event) for c in self.children)
            elif effect is tree.Effect.ABORT:
                self.abort_works()
            elif effect is tree.Effect.CANCEL_BLOCK:
                if self.block is not None:
                    self.block.cancel()
            elif effect is tree.Effect.START_GRACE:
                over = partial(self.send, tree.GraceOver())
                self._stop_grace = self.loop.call_at(self.loop.now() + self.grace, over)
            elif effect is cancel.Effect.SET_TIMER:
                self._set_timer()
            elif effect is cancel.Effect.END:
                self._leave()
        if self.on_change is not None:
            self.on_change()

    def _fold(self) -> None:
        while self._folded < len(self._log) and (entry := self._log[self._folded]) is not None:
            self._folded += 1
            demand, when = entry
            self.cancel_asked |= demand.cancels
            now = self.loop.now() if when is None else when
            self.step(demand.as_event(int(now * NANOSECONDS)))

    def _fire(self, effect: interrupt.Fire) -> None:
        for callback in self._callbacks[effect.first : effect.stop]:
            try:
                callback()
            except BaseException as error:  # its message may quote the conversation
                place = getattr(callback, "__qualname__", type(callback).__name__)
                log.error("interrupt callback %s raised %s", place, type(error).__name__)

    def _set_timer(self) -> None:
        deadline = self.node.asked.deadline

        def fire() -> None:
            if not self.ending:
                self.send(cancel.Tick(deadline))

        if self._stop_deadline is not None:
            self._stop_deadline()
        if deadline <= int(self.loop.now() * NANOSECONDS):
            fire()
        else:
            self._stop_deadline = self.loop.call_at(deadline / NANOSECONDS, fire)

    def _leave(self) -> None:
        # A child that has yet to enter its block still needs the grace period to end.
        for stop in (self._stop_deadline, None if self.children else self._stop_grace):
            if stop is not None:
                stop()
        self.changed.ring()
        # An ended control stays in the tree for as long as it has descendants to pass events to.
        control = self
        while control.parent is not None and control.has_ended and not control.children:
            control.parent.children.pop(control, None)
            control = control.parent


class CancelHandle:
    """The receipt for one cancel request."""

    __slots__ = ("_contributed", "_control")

    def __init__(self, control: Control, contributed: bool) -> None:
        self._control = control
        self._contributed = contributed

    @property
    def contributed(self) -> bool:
        """Whether the request came before the end."""
        return self._contributed

    async def wait(self) -> CancelOutcome:
        """Wait until the run has ended and is saved. Every handle gives the same outcome."""
        while (outcome := cancel.outcome(self._control.node.asked)) is None:
            await self._control.changed.wait()
        return outcome


async def outwait(control: Control) -> None:
    """Wait for the control's end, whatever cancels the waiting task meanwhile."""
    cancelled: BaseException | None = None
    with anyio.CancelScope(shield=True):
        while not control.has_ended:
            try:
                await control.changed.wait()
            except anyio.get_cancelled_exc_class() as error:  # asyncio's own goes through shields
                cancelled = error
    if cancelled is not None:
        raise cancelled
