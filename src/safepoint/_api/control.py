"""Performs the effects of one `tree.Node` for a `Controller`, which has no journal."""

from collections.abc import Callable
from functools import partial
from typing import Any

import anyio

from safepoint._driver.entry import EntryQueue, RequestLog, Work, check_callback, run_callbacks
from safepoint._engine.requests import NANOSECONDS, StopRequest
from safepoint._waiting import CancelHandle, Promise
from safepoint.machines import cancel, interrupt, tree
from safepoint.machines.cancel import CancelOutcome


class Control:
    def __init__(self, grace: float, parent: "Control | None" = None) -> None:
        self.node = tree.initial
        self.grace = grace
        self.parent = parent
        self.entry: EntryQueue = EntryQueue() if parent is None else parent.entry
        self.children: dict[Control, None] = {}
        self.works: dict[Work, None] = {}
        self.block: anyio.CancelScope | None = None
        self.outcome: Promise[CancelOutcome] = Promise()
        self._callbacks: list[Callable[[], object]] = []
        self._requests: RequestLog[tuple[StopRequest, float | None]] = RequestLog()
        self._stop_deadline: Callable[[], object] = lambda: None
        self._stop_grace: Callable[[], object] = lambda: None
        if parent is not None:
            parent.children[self] = None
            for event in tree.adopt(parent.node):
                self.step(event)

    @property
    def has_ended(self) -> bool:
        return cancel.is_final(self.node.asked)

    def request(self, request: StopRequest) -> CancelHandle:
        """Safe from any thread or signal handler."""
        loop = self.entry.bound_loop
        contributed = self._requests.add((request, None if loop is None else loop.now()))
        self.entry.post(self._take_requests)
        return CancelHandle(contributed, self.outcome)

    def register(self, callback: Callable[[], object]) -> None:
        check_callback(callback)
        if self.entry.bound_loop is None or self.entry.is_on_loop() or self.has_ended:
            self.entry.drain()
            self._callbacks.append(callback)
            self.step(interrupt.Register())
        else:
            self.entry.post(partial(self.register, callback))

    def end(self, stopped_early: bool) -> None:
        self._requests.close()
        self.entry.callbacks.append(self._take_requests)
        self._send(cancel.Stopped() if stopped_early else cancel.Finished())

    def step(self, event: Any) -> None:
        self.node, effects = tree.step(self.node, event)
        for effect in effects:
            if isinstance(effect, interrupt.Fire):
                run_callbacks(self._callbacks[effect.first : effect.stop])
            elif isinstance(effect, tree.PassDown):
                self.entry.callbacks.extend(partial(c.step, effect.event) for c in self.children)
            elif effect is tree.Effect.ABORT:
                for work in self.works:
                    work.abort()
            elif effect is tree.Effect.CANCEL_BLOCK:
                if self.block is not None:
                    self.block.cancel()
            elif effect is tree.Effect.START_GRACE:
                loop, over = self.entry.loop, partial(self._send, tree.GraceOver())
                self._stop_grace = loop.call_at(loop.now() + self.grace, over)
            elif effect is cancel.Effect.SET_TIMER:
                self._set_deadline()
            elif effect is cancel.Effect.END:
                self._leave()

    def _send(self, event: Any) -> None:
        """Take an event on the loop, and pass its effects all the way down."""
        self.entry.callbacks.append(partial(self.step, event))
        self.entry.drain()

    def _take_requests(self) -> None:
        for request, at in self._requests.take():
            now = self.entry.loop.now() if at is None else at
            self.step(request.as_event(int(now * NANOSECONDS)))

    def _set_deadline(self) -> None:
        loop, deadline = self.entry.loop, self.node.asked.deadline
        tick = partial(self._send, cancel.Tick(deadline))
        self._stop_deadline()
        if deadline <= int(loop.now() * NANOSECONDS):
            tick()
        else:
            self._stop_deadline = loop.call_at(deadline / NANOSECONDS, tick)

    def _leave(self) -> None:
        self._stop_deadline()
        if not tree.is_needed(self.node, bool(self.children)):
            self._stop_grace()
        outcome = cancel.outcome(self.node.asked)
        assert outcome is not None
        self.outcome.set(outcome)
        control = self
        while control.parent and not tree.is_needed(control.node, bool(control.children)):
            control.parent.children.pop(control, None)
            control = control.parent
