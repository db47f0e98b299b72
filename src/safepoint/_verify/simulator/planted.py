"""Known-bad runtimes: the real one, with one function swapped for a faulty one."""

from collections.abc import Callable
from contextlib import ExitStack
from typing import Any, NamedTuple

from safepoint._driver.driver import Driver
from safepoint._driver.entry import Work
from safepoint._engine import (
    acts,
    fold,
    guards,
    recording,
    repeats,
    replies,
    stopping,
    wording,
    writes,
)
from safepoint._engine.activation import Activation, Agent
from safepoint._engine.acts import Act
from safepoint._engine.inputs import Replied
from safepoint._engine.state import State
from safepoint._journal import data
from safepoint._verify.simulator import search
from safepoint._verify.simulator.loop import swap
from safepoint._verify.simulator.simulation import Report, simulate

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


# Saving


@_plant(acts, "with_open_calls", "an effect at most once", "single", "crash")
def starts_a_tool_before_saving(real: Function, run: Activation, agent: Agent) -> Any:
    act = real(run, agent)
    return Act.RUN if act is Act.SAVE else act


@_plant(fold, "recover", "results are truthful", "tools", "crash")
def takes_a_marked_call_for_unstarted(real: Function, state: State) -> None:
    for call in state.root.open_calls():
        if call.state.phase == "marked":
            fold.apply(state, {"k": "withdraw", "i": call.index})
    real(state)


@_plant(writes, "batch", "each message once", "chat", "crash")
def takes_letters_without_delivering_them(real: Function, run: Activation) -> Any:
    batch = real(run)
    is_ordinary = not (batch.take or batch.status)
    return batch._replace(take=tuple(run.queues.get("follow_up", ()))) if is_ordinary else batch


@_plant(writes, "batch", "completing finds the inbox empty", "single", "steer-heard-late")
def completes_without_looking(real: Function, run: Activation) -> Any:
    return real(run)._replace(must_drain=False)


@_plant(recording, "add", "the journal folds to the live state", "single", "cancel")
def keeps_a_withdrawal_in_memory(real: Function, run: Activation, record: Any) -> None:
    (recording.apply if record["k"] == "withdraw" else real)(run, record)


@_plant(writes, "has_to_wait", "a finished call is kept", "slow-sibling", "crash")
def saves_results_with_their_batch(real: Function, run: Activation, agent: Agent) -> Any:
    return not agent.bodies and real(run, agent)


@_plant(replies, "record_of", "streamed text is kept", "single", "cancel")
def drops_the_text_of_a_cut_reply(
    real: Function, run: Activation, agent: Agent, reply: Replied
) -> Any:
    return real(run, agent, reply) | ({} if reply.whole else {"parts": []})


@_plant(data, "collides", "no change to data is lost silently", "counter", "follow-up")
def lets_the_last_change_win(real: Function, *arguments: object) -> bool:
    return False


# Stopping


@_plant(acts, "may_begin", "nothing starts after the interrupt", "tools", "cancel")
def begins_whatever_has_happened(real: Function, agent: Agent) -> bool:
    return True


@_plant(acts, "halts", "a cancel stops at a safe point", "chat", "after-tools")
def overlooks_a_cancel(real: Function, agent: Agent) -> bool:
    return agent.failed


@_plant(Work, "abort", "the interrupt is prompt", "slow-sibling", "cancel")
def lets_tools_run_on(real: Function, work: Work) -> None:
    work.aborted = True


@_plant(Driver, "_clear_timer", "no task is left", "single", "timeout")
def leaves_a_timer_running(real: Function, driver: Driver, timer: object) -> None:
    return None


@_plant(stopping, "abort_model_or_hooks", "an error stops all streams", "budgets", "model-error")
def streams_on_after_an_error(real: Function, run: Activation, agent: Agent) -> None:
    if not agent.failed:
        real(run, agent)


@_plant(stopping, "halt", "tools finish after an error", "nested", "model-error")
def cuts_tools_after_an_error(real: Function, run: Activation, top: Agent) -> None:
    real(run, top)
    for agent in stopping.live_subtree(run, top):
        stopping.abort_work(run, agent)


# Repeats, and what results say


@_plant(repeats, "first_key", "an effect at most once", "respelled", "follow-up")
def compares_arguments_as_text(real: Function, run: Activation, asker: Any, call: Any) -> Any:
    guarded = run.state.guard_log.get(call.name, ())
    is_alike = any(guard.arguments == call.arguments for guard in guarded)
    return real(run, asker, call) if is_alike else None


@_plant(guards, "on_child_end", "an effect at most once", "delegated-again", "steer-interrupt")
def forgets_what_a_cut_child_did(
    real: Function, state: State, child: Any, parent: Any, completed: bool
) -> None:
    real(state, child, parent, True)


@_plant(repeats, "binds", "an effect at most once", "background-twins", "follow-up")
def exempts_background_work(real: Function, run: Activation, guard: Any, asker: Any) -> Any:
    return guard.scope is None and real(run, guard, asker)


@_plant(wording, "with_effects", "a parent is told", "capped-delegate", "follow-up")
def hides_what_a_child_did(real: Function, text: str, effects: object) -> str:
    return text


@_plant(wording, "begun", "a result admits that its body began", "questions", "steer-interrupt")
def denies_that_a_body_began(real: Function, outcome: object) -> str:
    return wording.NOT_RUN
