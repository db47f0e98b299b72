"""Drives a real run at random, and compares it with what the machines say."""

import asyncio
import json
from collections import Counter
from collections.abc import AsyncIterator
from contextlib import AbstractAsyncContextManager
from typing import Any

from safepoint._api.agent import Agent
from safepoint._engine.requests import Mode
from safepoint._messages import ModelItem, Request, TextDelta, ToolCall
from safepoint._tools.functions import tool
from safepoint.machines import call, cancel, tree, turn
from safepoint.testing._history import check_history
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
from hypothesis.stateful import initialize, invariant, precondition, rule


class _Expected:
    """What should be true of one activation."""

    def __init__(self) -> None:
        self.control = tree.initial
        self.in_model = False
        self.status: str | None = None
        self.handles: list[asyncio.Task[Any]] = []


class RunMachine(Stateful):
    """A Hypothesis machine for stopping and resuming a run (C4, C8, C9, C11, H2-H4).

    It tests `safepoint.Agent`. To test another implementation, override `activation` and `cancel`,
    and have its model await `model_call` and its tools `tool_call`.
    """

    def activation(self, prompt: str | None, is_first: bool) -> AbstractAsyncContextManager[Any]:
        """Start or resume the one run. What it gives has an async `wait()`, with a `status`."""
        return self._agent.start("Go.", run_id="r") if is_first else self._agent.resume("r", prompt)

    def cancel(self, run: Any, mode: Mode, timeout: float | None) -> Any:
        """Make a request, and return a handle that has `contributed` and an async `wait()`."""
        return run.cancel(mode, timeout=timeout)

    async def model_call(self) -> list[tuple[int, bool]]:
        """The reply's calls: each one's number, and whether its tool is idempotent."""
        calls: list[tuple[int, bool]] = await self._hold("model")
        return calls

    async def tool_call(self, number: int) -> None:
        """The body of the call with this number."""
        await self._hold(number)

    def __init__(self) -> None:
        super().__init__()
        self._held: dict[int | str, asyncio.Future[Any]] = {}
        self._begun: Counter[int | str] = Counter()
        self._expected_begun: Counter[int | str] = Counter()
        self._turn = turn.initial
        self._calls: dict[int, call.State] = {}
        self._idempotent: list[bool] = []
        self._world = _Expected()
        tools = [tool(self.tool_call, name=f"t{n}", idempotent=bool(n)) for n in (0, 1)]
        self._agent = Agent(_Model(self), tools=tools, max_rounds=10**6)

    async def _hold(self, name: int | str) -> Any:
        self._begun[name] += 1
        self._held[name] = self._loop.create_future()
        try:
            return await self._held[name]
        finally:
            del self._held[name]

    def _in(self, *phases: call.Phase) -> list[int]:
        return [number for number, state in self._calls.items() if state.phase in phases]

    def _give(self, number: int, event: Any) -> None:
        self._calls[number] = call.step(self._calls[number], event)[0]
        if isinstance(event, call.Begin):
            self._step_turn(turn.Begin())
        elif self._calls[number].phase is call.Phase.DONE:
            self._step_turn(turn.Settle())

    def _step_turn(self, event: Any) -> None:
        self._turn = turn.step(self._turn, event)[0]

    def _signal(self, event: Any) -> None:
        world = self._world
        world.control, effects = tree.step(world.control, event)
        if tree.Effect.ABORT in effects:
            for number in self._in(call.Phase.RUNNING):
                self._give(number, call.Abort())
            if world.in_model:
                world.in_model = False
                self._step_turn(turn.CutOff(kept_text=False))
            self._advance()

    def _advance(self) -> None:
        world = self._world
        while not (world.status or world.in_model or self._in(call.Phase.RUNNING)):
            place = (turn.is_after_model(self._turn), turn.is_after_tools(self._turn))
            if self._turn.phase is turn.Phase.ANSWERED:
                world.status = "completed"
                self._signal(cancel.Finished())
            elif tree.stops_at(world.control, *place):
                world.status = "cancelled"
                self._signal(cancel.Stopped())
            elif self._turn.phase is turn.Phase.CALLING:
                for number in self._in(call.Phase.WAITING):
                    policy = call.Policy(repeatable=self._idempotent[number])
                    self._give(number, call.judge(self._calls[number], policy))
                for number in self._in(call.Phase.MARKED):
                    self._give(number, call.Begin())
                    self._expected_begun[number] += 1
            else:
                world.in_model = True
                self._step_turn(turn.Stream())
                self._expected_begun["model"] += 1

    def _activate(self, prompt: str | None, is_first: bool) -> None:
        async def hold() -> Any:
            async with self.activation(prompt, is_first) as self._run:
                return (await self._run.wait()).status

        self._task = self._loop.start(hold())
        if prompt is not None:
            for number in self._in(call.Phase.WAITING):
                self._give(number, call.close(self._calls[number]))
            self._step_turn(turn.Receive())
        self._step_turn(turn.Activate())
        self._world = _Expected()
        self._advance()

    @initialize()
    def start(self) -> None:
        self._activate("Go.", is_first=True)

    @precondition(lambda self: self._world.status is not None)
    @rule(prompt=st.sampled_from([None, "More."]))
    def resume(self, prompt: str | None) -> None:
        self._activate(prompt, is_first=False)

    @precondition(lambda self: self._world.in_model)
    @rule(idempotent=st.lists(st.booleans(), max_size=3))
    def reply(self, idempotent: list[bool]) -> None:
        calls = list(enumerate(idempotent, len(self._idempotent)))
        self._loop.call(lambda: self._held["model"].set_result(calls))
        self._idempotent += idempotent
        self._calls = {number: call.initial for number, _ in calls}
        self._world.in_model = False
        self._step_turn(turn.Reply(len(calls)))
        self._advance()

    @precondition(lambda self: bool(self._in(call.Phase.RUNNING)))
    @rule(which=st.integers(0, 2))
    def finish_tool(self, which: int) -> None:
        running = self._in(call.Phase.RUNNING)
        number = running[which % len(running)]
        self._loop.call(lambda: self._held[number].set_result(None))
        self._give(number, call.Finish())
        self._advance()

    @rule(mode=modes, timeout=timeouts)
    def request(self, mode: Mode, timeout: int | None) -> None:
        handle = self._loop.call(lambda: self.cancel(self._run, mode, timeout))
        self._world.handles.append(self._await_handle(handle, self._world.control.asked))
        self._signal(self._request(mode, timeout, recursive=False))

    @rule(seconds=st.integers(1, 2))
    def let_time_pass(self, seconds: int) -> None:
        for _ in range(TICKS_PER_SECOND * seconds):
            self._tick()
            self._signal(cancel.Tick(self._ticks))

    @invariant()
    def agrees_with_the_machines(self) -> None:
        world = self._world
        expect("the status (C9)", self._task.result() if self._task.done() else None, world.status)
        under_way = {*self._in(call.Phase.RUNNING), *["model"] * world.in_model}
        expect("the work under way (C11)", set(self._held), under_way)
        expect("the work begun (H3, H4)", self._begun, self._expected_begun)
        expect_outcomes(world.handles, world.control.asked)


class _Model:
    name = "stateful"

    def __init__(self, machine: RunMachine) -> None:
        self._machine = machine

    async def stream(self, request: Request) -> AsyncIterator[ModelItem]:
        check_history(request.messages)
        calls = await self._machine.model_call()
        yield TextDelta("Yes.")
        for number, idempotent in calls:
            yield ToolCall("", f"t{idempotent:d}", json.dumps({"number": number}))
