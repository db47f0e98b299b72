"""Known-bad runners: the real one, with one function swapped for a faulty one."""

from collections.abc import Callable
from contextlib import ExitStack
from typing import Any, NamedTuple

from safepoint._runtime import replies
from safepoint._runtime.control import Control
from safepoint._runtime.journal import Journal
from safepoint._runtime.runner import Runner
from safepoint._verify.simulator import search
from safepoint._verify.simulator.loop import swap
from safepoint._verify.simulator.simulation import Report, simulate
from safepoint.machines import _old_turn as turn
from safepoint.machines import call

Function = Callable[..., Any]


class Planted(NamedTuple):
    """`fault(real, *arguments)` stands in for `owner.name`, and must violate the check `breaks`."""

    owner: object
    name: str
    fault: Function
    breaks: str
    scenario: str
    kind: str  # the fault to sweep

    def applied(self) -> ExitStack:
        stack, real = ExitStack(), getattr(self.owner, self.name)
        swap(stack, self.owner, self.name, lambda *args, **more: self.fault(real, *args, **more))
        return stack

    def find(self, loop: str = "trio") -> Report | None:
        """The first schedule of the sweep that exposes it."""
        schedules = list(search.sweep(self.scenario, loop, [self.kind]))
        with self.applied():
            for report in map(simulate, schedules):
                if any(found.startswith(self.breaks) for found in report.violations):
                    return report
        return None


PLANTED: dict[str, Planted] = {}


def _plant(
    owner: object, name: str, breaks: str, scenario: str, kind: str
) -> Callable[[Function], None]:
    def declare(fault: Function) -> None:
        PLANTED[fault.__name__] = Planted(owner, name, fault, breaks, scenario, kind)

    return declare


@_plant(turn, "advance", "an effect at most once", "single", "crash")
def starts_a_tool_before_saving(real: Function, state: turn.State, world: Any) -> Any:
    state, act = real(state, world)
    return state, turn.Act.RUN if act is turn.Act.SAVE and state.marked else act


@_plant(turn, "recovered", "results are truthful", "tools", "crash")
def takes_a_marked_call_for_unstarted(real: Function, state: turn.State, saved: call.State) -> Any:
    if saved.phase is call.Phase.MARKED:
        return turn.stepped(state, saved, call.Withdraw())
    return real(state, saved)


@_plant(turn, "launch", "nothing starts after the interrupt", "tools", "cancel")
def launches_whatever_has_happened(real: Function, state: turn.State, world: Any) -> Any:
    return call.Begin()


@_plant(Journal, "commit", "each message once", "chat", "crash")
async def empties_the_inbox_in_an_earlier_write(
    real: Function, journal: Journal, records: Any, take: Any = (), **more: Any
) -> Any:
    return (not take or await real(journal, (), take=take)) and await real(journal, records, **more)


@_plant(Journal, "commit", "completing finds the inbox empty", "single", "steer-heard-late")
def completes_without_looking(real: Function, journal: Journal, records: Any, **more: Any) -> Any:
    return real(journal, records, **more | {"must_drain": False})


@_plant(Journal, "add", "the journal folds to the live state", "single", "cancel")
def keeps_a_withdrawal_in_memory(real: Function, journal: Journal, record: Any) -> Any:
    if record["k"] != "withdraw":
        return real(journal, record)
    journal.ledger.apply(record)
    return journal.added


@_plant(Runner, "save", "a finished call is kept", "slow-sibling", "crash")
async def saves_results_with_their_batch(real: Function, runner: Runner) -> None:
    return None


@_plant(Control, "abort_works", "the interrupt is prompt", "slow-sibling", "cancel")
def lets_tools_run_on(real: Function, control: Control) -> None:
    return None


@_plant(Control, "_leave", "no task is left", "single", "cancel-recursive")
def leaves_the_grace_timer_running(real: Function, control: Control) -> None:
    control._stop_grace = None
    real(control)


@_plant(replies, "_record", "streamed text is kept", "single", "cancel")
def drops_the_text_of_a_cut_reply(real: Function, reply: replies.Reply, runner: Runner) -> Any:
    return real(reply, runner) | ({} if reply.whole else {"parts": []})


@_plant(Runner, "_on_signal", "a cancel stops at a safe point", "chat", "after-tools")
def overlooks_a_cancel(real: Function, runner: Runner) -> None:
    return None
