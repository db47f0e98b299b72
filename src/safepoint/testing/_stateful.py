"""What the Hypothesis machines share: a virtual clock, cancel requests, and their handles."""

import asyncio
from typing import Any

from safepoint._engine.requests import SAFE_POINTS, Mode
from safepoint._errors import needs_extra
from safepoint.machines import cancel
from safepoint.testing._virtual import VirtualLoop

with needs_extra("testing"):
    from hypothesis import strategies as st
    from hypothesis.stateful import RuleBasedStateMachine

TICKS_PER_SECOND = 2

modes = st.sampled_from([Mode.AFTER_MODEL, Mode.AFTER_TOOLS, SAFE_POINTS, Mode.IMMEDIATE])
timeouts = st.none() | st.integers(1, 3)


class Stateful(RuleBasedStateMachine):
    def __init__(self) -> None:
        super().__init__()
        self._loop = VirtualLoop()
        self._ticks = 0

    def teardown(self) -> None:
        self._loop.shut_down()

    def _tick(self) -> None:
        self._ticks += 1
        self._loop.now = self._ticks / TICKS_PER_SECOND
        self._loop.run_forever()

    def _request(self, mode: Mode, timeout: int | None, recursive: bool) -> cancel.Request:
        if mode is Mode.IMMEDIATE:
            return cancel.Request(recursive=recursive)
        points = (Mode.AFTER_MODEL in mode, Mode.AFTER_TOOLS in mode)
        return cancel.Request(*points, recursive, (timeout or 0) * TICKS_PER_SECOND, self._ticks)

    def _await_handle(self, handle: Any, before: cancel.State) -> "asyncio.Task[Any]":
        expect("contributed (C3)", handle.contributed, not cancel.is_final(before))
        return self._loop.start(handle.wait())


def expect(what: str, seen: object, wanted: object) -> None:
    if seen != wanted:
        raise AssertionError(f"{what} is {seen!r}, but the machines say {wanted!r}")


def expect_outcomes(handles: "list[asyncio.Task[Any]]", state: cancel.State) -> None:
    for handle in handles:
        seen = handle.result() if handle.done() else None
        expect("a handle's outcome (C8)", seen, cancel.outcome(state))
