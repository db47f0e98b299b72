"""The real Controller and Run agree with the machines, and faulty ones are found out."""

import asyncio
from contextlib import asynccontextmanager

import pytest
from hypothesis import Phase, settings
from hypothesis.stateful import run_state_machine_as_test

import safepoint as sp
from safepoint._api.seam import with_definition
from safepoint.testing import ControllerMachine, RunMachine
from tests.support.runs import rule


@rule("C1", "C2", "C3", "C4", "C5", "C6", "C7", "C8", "C9", "T1", "T2", "T4")
def test_the_controller():
    run_state_machine_as_test(ControllerMachine, settings=settings(max_examples=150))


@rule("C4", "C8", "C9", "C11", "H1", "H3", "H4")
def test_the_run():
    run_state_machine_as_test(RunMachine, settings=settings(max_examples=100))


class RepeatsCallbacks(ControllerMachine):
    def on_interrupt(self, controller, callback):
        controller.on_interrupt(callback)
        controller.on_interrupt(callback)


class ForgetsRecursionAtSafePoints(ControllerMachine):
    def cancel(self, controller, mode, timeout, recursive):
        return super().cancel(controller, mode, timeout, recursive and mode is sp.Mode.IMMEDIATE)


class LastDeadlineWins(ControllerMachine):
    """A controller with a timer of its own, which each new timeout replaces."""

    def cancel(self, controller, mode, timeout, recursive):
        if timeout is not None and mode is not sp.Mode.IMMEDIATE:
            if hasattr(controller, "timer"):
                controller.timer.cancel()
            controller.timer = asyncio.get_running_loop().call_later(
                timeout, lambda: controller.cancel(mode, timeout=0)
            )
        return controller.cancel(mode, recursive=recursive)


class RerunsEveryCall(RunMachine):
    @asynccontextmanager
    async def activation(self, prompt, is_first):
        tools = [sp.tool(self.tool_call, name=name, idempotent=True) for name in ("t0", "t1")]
        self._agent = with_definition(self._agent, tools=tuple(tools))
        async with super().activation(prompt, is_first) as run:
            yield run


@pytest.mark.parametrize(
    "faulty",
    [
        RepeatsCallbacks,
        ForgetsRecursionAtSafePoints,
        pytest.param(LastDeadlineWins, marks=pytest.mark.slow),
        RerunsEveryCall,
    ],
)
def test_a_faulty_implementation_is_caught(faulty):
    quick = settings(max_examples=3000, phases=[Phase.generate], report_multiple_bugs=False)
    with pytest.raises(AssertionError, match="but the machines say"):
        run_state_machine_as_test(faulty, settings=quick)
