"""The engine with calls that park, and with the signals and times that wake them."""

from typing import Any

from safepoint._engine import (
    alarms,
    children,
    ending,
    inbox,
    outside,
    resumables,
    serving,
    steps,
)
from safepoint._engine.activation import Activation
from safepoint._verify.engine import claims
from safepoint._verify.engine import events as e
from safepoint._verify.engine.composition import composition
from safepoint._verify.engine.scenario import Scenario, reply, role
from safepoint._verify.variants import Variants

_WORKER, _CANCEL = e.ResumesOtherwise("as a worker"), e.IMMEDIATE._replace(remotely=True)
_SLEEPER = {"worker": role(reply("sleep"))}

SCENARIOS = [
    Scenario(role(reply("collect")), [e.Signals(), e.Signals(again=True), e.Crashes()]),
    Scenario(role(reply("invoice")), [e.Signals(), e.PAUSE]),
    Scenario(role(reply("sleep")), [e.Crashes(), e.TimePasses(), _WORKER, e.Prompts()]),
    Scenario(role(reply("remind")), [e.Signals(), _CANCEL], 2, deepens=False),
    Scenario(role(reply("remind", "sleep")), budget=0),
    Scenario(role(reply("look"), max_rounds=1), [_WORKER, _CANCEL]),
    Scenario(role(reply("expiring")), [e.TimePasses(), _WORKER], 2, refuses=False, deepens=False),
    Scenario(role(reply("gather")), [e.IMMEDIATE, e.Signals(), e.WriteFails()]),
    Scenario(
        role(reply("clerk", "look"), children={"clerk": role(reply("collect"))}), [e.Signals()]
    ),
    # Neither parent has a call to run when the time of the background child's sleep is up.
    Scenario(role(reply("worker"), reply("collect"), background=_SLEEPER), budget=0),
    Scenario(
        role(
            reply("clerk"),
            children={"clerk": role(reply("worker"), reply("collect"), background=_SLEEPER)},
        ),
        budget=0,
    ),
]

variants = Variants()


@variants.add(steps.on_wait, breaks=claims.steps.wake_time_is_fixed)
def wake_time_starts_again(real: Any, run: Activation, asked: Any) -> Any:
    run.state.tool_waits = {at: wait for at, wait in run.state.tool_waits.items() if wait.is_over}
    real(run, asked)


@variants.add(resumables.on_wake, breaks=claims.steps.signal_goes_to_one_wait)
def signal_is_delivered_twice(real: Any, state: Any, owner: Any, record: Any) -> Any:
    unclaimed = {name: list(ids) for name, ids in state.unclaimed.items()}
    real(state, owner, record)
    state.unclaimed = unclaimed


@variants.add(alarms.signal_for, breaks=claims.steps.signal_goes_to_one_wait)
def late_signal_ends_the_wait(real: Any, state: Any, wait: Any) -> Any:
    return real(state, wait._replace(until=None))


@variants.add(outside.add_signal, breaks=claims.steps.signal_is_saved_once)
def known_signal_is_saved_again(real: Any, status: str, state: Any, *more: Any) -> Any:
    state.signals, state.unclaimed = {}, {}
    return real(status, state, *more)


@variants.add(steps.answer, breaks=claims.steps.wait_gives_what_is_saved)
def signals_value_is_lost(real: Any, *facts: Any) -> Any:
    answer = real(*facts)
    return answer._replace(value=None) if facts[-1] else answer


@variants.add(alarms.is_ready, breaks=claims.steps.parked_call_runs_only_when_it_can_go_on)
def parked_call_polls(real: Any, state: Any, call: Any, now: int) -> Any:
    return bool(call.awaits)


@variants.add(ending.tries_again, breaks=claims.steps.live_run_takes_its_signals)
def stopped_child_misses_its_signal(real: Any, run: Activation, cause: Any) -> Any:
    return False


@variants.add(outside.add_signal, breaks=claims.steps.signal_makes_only_a_waiting_run_due)
def signal_wakes_a_cancelled_run(real: Any, status: str, *more: Any) -> Any:
    return real("suspended" if status == "cancelled" else status, *more)


@variants.add(children.start_ready, breaks=claims.steps.due_run_gets_further)
def background_child_sleeps_on(real: Any, run: Activation, parent: Any) -> Any:
    return None


@variants.add(outside.would_wake, breaks=claims.steps.cancel_ends_being_due)
def waiting_run_cannot_be_cancelled(real: Any, status: str, state: Any) -> Any:
    return False


@variants.add(serving.is_due, breaks=claims.outside.bad_resume_is_refused_and_no_other)
def wake_time_makes_nothing_due(real: Any, status: str, state: Any, served: Any, now: int) -> Any:
    return real(status, state, served, 0)


@variants.add(inbox.on_signal, breaks=claims.steps.owner_saves_a_signal_at_once)
def signal_waits_for_the_next_write(real: Any, run: Activation, sent: Any) -> Any:
    writer, commands = run.writer, len(run.commands)
    real(run, sent)
    run.writer = writer
    run.commands[commands:] = [c for c in run.commands[commands:] if type(c).__name__ != "Write"]


SUBJECT = composition("signals", "parked calls, signals and wake times", SCENARIOS, variants)
