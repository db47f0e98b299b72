"""Drives a tree of real controllers at random, and compares each with `machines.tree`."""

import asyncio
from collections.abc import Callable
from contextlib import AbstractAsyncContextManager
from functools import partial
from typing import Any

from safepoint._api.controller import Controller
from safepoint._engine.requests import Mode
from safepoint.machines import cancel, interrupt, tree
from safepoint.testing._stateful import (
    TICKS_PER_SECOND,
    Stateful,
    expect,
    expect_outcomes,
    modes,
    timeouts,
)

# isort: split
from hypothesis import strategies as st
from hypothesis.stateful import initialize, invariant, rule

MAX_CONTROLLERS = 5
GRACE_TICKS = 3  # odd, so that it never ends together with a deadline

places = st.integers(0, MAX_CONTROLLERS - 1)


class _Member:
    real: Any
    task: "asyncio.Task[None]"

    def __init__(self) -> None:
        self.node = tree.initial
        self.children: list[_Member] = []
        self.leave = asyncio.Event()
        self.fired: list[int] = []
        self.handles: list[asyncio.Task[Any]] = []
        self.grace_ends: int | None = None

    @property
    def is_live(self) -> bool:
        return not cancel.is_final(self.node.asked)


class ControllerMachine(Stateful):
    """A Hypothesis machine for rules C1-C9, T1, T2 and T4, on asyncio with a virtual clock.

    It tests `safepoint.Controller`. To test another implementation, override the four methods.
    """

    def block(self, parent: Any, grace: float) -> AbstractAsyncContextManager[Any]:
        """A context manager that gives a new controller: a root if `parent` is None."""
        return Controller(grace=grace) if parent is None else parent.child()

    def cancel(self, controller: Any, mode: Mode, timeout: float | None, recursive: bool) -> Any:
        """Make a request, and return a handle that has `contributed` and an async `wait()`."""
        return controller.cancel(mode, timeout=timeout, recursive=recursive)

    def on_interrupt(self, controller: Any, callback: Callable[[], None]) -> None:
        """Register a callback."""
        controller.on_interrupt(callback)

    def stop_at(self, controller: Any, point: Mode) -> bool:
        """Whether the controller's loop must stop at this safe point."""
        return bool(controller.stop_at(point))

    def __init__(self) -> None:
        super().__init__()
        self._members: list[_Member] = []

    def _at(self, place: int) -> _Member:
        return self._members[place % len(self._members)]

    def _open(self, parent: _Member | None) -> _Member:
        member = _Member()

        async def hold() -> None:
            async with self.block(
                parent and parent.real, GRACE_TICKS / TICKS_PER_SECOND
            ) as member.real:
                await member.leave.wait()

        member.task = self._loop.start(hold())
        self._members.append(member)
        return member

    def _step(self, member: _Member, event: Any) -> None:
        member.node, effects = tree.step(member.node, event)
        for effect in effects:
            if isinstance(effect, tree.PassDown):
                for child in member.children:
                    self._step(child, effect.event)
            elif effect is tree.Effect.START_GRACE:
                member.grace_ends = self._ticks + GRACE_TICKS
        if tree.Effect.CANCEL_BLOCK in effects:
            self._step(member, cancel.Stopped())

    @initialize()
    def open_root(self) -> None:
        self._open(None)

    @rule(place=places)
    def open_child(self, place: int) -> None:
        parent = self._at(place)
        if parent.is_live and len(self._members) < MAX_CONTROLLERS:
            child = self._open(parent)
            parent.children.append(child)
            for event in tree.adopt(parent.node):
                self._step(child, event)

    @rule(place=places, mode=modes, timeout=timeouts, recursive=st.booleans())
    def request(self, place: int, mode: Mode, timeout: int | None, recursive: bool) -> None:
        member = self._at(place)
        handle = self._loop.call(lambda: self.cancel(member.real, mode, timeout, recursive))
        member.handles.append(self._await_handle(handle, member.node.asked))
        self._step(member, self._request(mode, timeout, recursive))

    @rule(place=places)
    def register(self, place: int) -> None:
        member = self._at(place)
        callback = partial(member.fired.append, member.node.signal.registered)
        self._loop.call(lambda: self.on_interrupt(member.real, callback))
        self._step(member, interrupt.Register())

    @rule(seconds=st.integers(1, 2))
    def let_time_pass(self, seconds: int) -> None:
        for _ in range(TICKS_PER_SECOND * seconds):
            self._tick()
            for member in self._members:
                self._step(member, cancel.Tick(self._ticks))
                if member.grace_ends == self._ticks and member.is_live:
                    self._step(member, tree.GraceOver())

    @rule(place=places, point=st.sampled_from([Mode.AFTER_MODEL, Mode.AFTER_TOOLS, None]))
    def reach(self, place: int, point: Mode | None) -> None:
        """A loop with no live children comes to a safe point or, for None, to its end."""
        member = self._at(place)
        if not member.is_live or any(child.is_live for child in member.children):
            return
        if point is not None:
            stops = tree.stops_at(member.node, point is Mode.AFTER_MODEL, point is Mode.AFTER_TOOLS)
            seen = self._loop.call(lambda: self.stop_at(member.real, point))
            expect(f"stopping at {point.name} (C9, T2)", seen, stops)
            if not stops:
                return
        self._loop.call(member.leave.set)
        self._step(member, cancel.Finished() if point is None else cancel.Stopped())

    @invariant()
    def agrees_with_the_machines(self) -> None:
        for member in self._members:
            if member.task.done():
                member.task.result()
            expect("having left the block (T4)", member.task.done(), not member.is_live)
            expect(
                "the callbacks run (C6)", sorted(member.fired), [*range(member.node.signal.fired)]
            )
            expect_outcomes(member.handles, member.node.asked)
