"""A managed loop's numbers (L4-L7, L10): revisions, counters and bounds that only tighten.

A command compares and swaps on the control revision. What it asks for is *applied* when no
iteration runs on older orders: at once for new bounds and stops, and when the next iteration opens
for a new objective. Texts and ids stay in `loop_manager`, which reduces each comparison of them to
a bool in the event. The types are in `loop_types`, and the invariants in `loop_invariants`.
"""

from typing import Any

from statemachine import State as Place
from statemachine import StateChart

from safepoint.machines._chart import Machine, stay
from safepoint.machines.loop_invariants import PROPERTIES
from safepoint.machines.loop_types import MAX_RECEIPTS as MAX_RECEIPTS
from safepoint.machines.loop_types import (
    Answer,
    Complete,
    Effect,
    Refusal,
    Result,
    Resume,
    Round,
    Start,
    Stop,
    Update,
    is_open,
    observe,
)
from safepoint.machines.loop_types import Command as Command
from safepoint.machines.loop_types import Phase as Phase
from safepoint.machines.loop_types import State as State
from safepoint.machines.loop_types import is_live as is_live

__all__ = [
    "Answer",
    "Complete",
    "Effect",
    "Refusal",
    "Resume",
    "Round",
    "Start",
    "Stop",
    "Update",
    "initial",
    "observe",
    "step",
]


def is_stale(state: State, event: Command) -> bool:
    return not event.same_generation or event.expected_revision != state.control


def judge_start(state: State, event: Start) -> Refusal | None:
    if is_stale(state, event):
        return Refusal.STALE
    if state.current:
        return Refusal.ALREADY_STARTED
    if is_live(state):
        return Refusal.NOT_RETIRED
    fits = (
        event.spent >= 0
        and 1 <= event.max_iterations <= event.ceiling_iterations
        and event.spent + event.max_iterations <= event.max_rounds <= event.ceiling_rounds
    )
    return None if fits else Refusal.OVER_BUDGET


def judge_target(state: State, event: Update | Stop) -> Refusal | None:
    is_first_stop = isinstance(event, Stop) and not state.stop_requested
    if state.receipts >= MAX_RECEIPTS and not is_first_stop:
        return Refusal.RECEIPTS_FULL
    if state.phase is Phase.ABSENT:
        return Refusal.ABSENT
    if is_stale(state, event):
        return Refusal.STALE
    if not state.current:
        return Refusal.NOT_CURRENT
    return None if state.phase is Phase.RUNNING else Refusal.NOT_RUNNING


def judge_change(state: State, event: Update) -> Refusal | None:
    if state.stop_requested:
        return Refusal.ALREADY_STOPPED
    if event.names_objective and state.waiting:
        return Refusal.OBJECTIVE_WAITS
    if not (
        state.started <= event.max_iterations <= state.max_iterations
        and state.rounds <= event.max_rounds <= state.max_rounds
        and 1 <= event.max_iterations <= event.max_rounds
    ):
        return Refusal.NOT_TIGHTER
    # An open iteration needs a round for its answer before the new objective can have its own.
    if (state.waiting or brings_objective(event)) and (
        event.max_iterations <= state.started
        or event.max_rounds - state.rounds < 1 + state.started - state.completed
    ):
        return Refusal.NO_BUDGET_FOR_OBJECTIVE
    return None


def brings_objective(event: Update) -> bool:
    return event.names_objective and event.objective_differs


def judge(state: State, event: Command) -> Refusal | None:
    """The first reason to refuse the command, if there is one."""
    if isinstance(event, Start):
        return judge_start(state, event)
    refusal = judge_target(state, event)
    if refusal is None and isinstance(event, Update):
        return judge_change(state, event)
    return refusal


def is_acceptable(state: State, event: Command) -> bool:
    return judge(state, event) is None


def must_stop(state: State, event: Round | Answer) -> bool:
    return state.stop_requested or event.host_stopped


def is_paid_for(state: State, event: Round) -> bool:
    return event.again and is_open(state)


def rounds_are_spent(state: State, event: Round) -> bool:
    return state.rounds >= state.max_rounds


def iteration_is_open(state: State, event: Round | Answer) -> bool:
    return is_open(state)


def none_left_to_open(state: State, event: Round | Answer) -> bool:
    return state.started >= state.max_iterations


def objective_waits(state: State, event: Round | Answer) -> bool:
    return state.waiting


def refuse(state: State, event: Command) -> Result:
    refusal = judge(state, event)
    assert refusal is not None
    return state, (refusal,)


def begin(state: State, event: Start) -> Result:
    return State(
        state.phase,
        current=True,
        revision=1,
        control=1,
        objective=1,
        rounds=event.spent,
        max_iterations=event.max_iterations,
        max_rounds=event.max_rounds,
        receipts=1,
    ), (Effect.ACCEPT,)


def change(state: State, event: Update) -> Result:
    waiting = state.waiting or brings_objective(event)
    return state._replace(
        revision=state.revision + 1,
        control=state.control + 1,
        applied=state.applied if waiting or state.started == 0 else state.control + 1,
        waiting=waiting,
        max_iterations=event.max_iterations,
        max_rounds=event.max_rounds,
        receipts=state.receipts + 1,
    ), (Effect.ACCEPT,)


def request_stop(state: State, event: Stop) -> Result:
    control = state.control if state.stop_requested else state.control + 1
    return state._replace(
        revision=state.revision + 1,
        control=control,
        applied=control,
        waiting=False,
        stop_requested=True,
        receipts=state.receipts + 1,
    ), (Effect.ACCEPT,)


def end(state: State, event: Round | Complete) -> Result:
    return state._replace(revision=state.revision + 1), ()


def readmit(state: State, event: Round) -> Result:
    return state, (Effect.ADMIT,)


def charge(state: State, event: Round) -> Result:
    return state._replace(revision=state.revision + 1, rounds=state.rounds + 1), (Effect.ADMIT,)


def open_iteration(state: State, event: Round) -> Result:
    objective = state.objective + 1 if state.waiting else state.objective
    return state._replace(
        revision=state.revision + 1,
        applied=state.control,
        objective=objective,
        admitted=objective,
        waiting=False,
        started=state.started + 1,
        rounds=state.rounds + 1,
    ), (Effect.OPEN, Effect.ADMIT)


def close_iteration(state: State, event: Answer) -> Result:
    return state._replace(revision=state.revision + 1, completed=state.started), ()


def adopt(state: State, event: Resume) -> Result:
    """The generation stays current. Lower ceilings tighten it, but not below what is spent."""
    iterations = max(min(state.max_iterations, event.ceiling_iterations), state.started, 1)
    rounds = max(min(state.max_rounds, event.ceiling_rounds), state.rounds, iterations)
    if iterations == state.max_iterations and rounds == state.max_rounds:
        return state, ()
    return state._replace(
        revision=state.revision + 1, max_iterations=iterations, max_rounds=rounds
    ), ()


def retire(state: State, event: Resume) -> Result:
    if not state.current:
        return state, ()
    return state._replace(revision=state.revision + 1, current=False), ()


class Chart(StateChart[Any]):
    absent = Place(value=Phase.ABSENT, initial=True)
    running = Place(value=Phase.RUNNING)
    finalizing = Place(value=Phase.FINALIZING)
    completed = Place(value=Phase.COMPLETED)
    stopped = Place(value=Phase.STOPPED)
    exhausted = Place(value=Phase.BUDGET_EXHAUSTED)

    start = running.from_(
        absent, completed, stopped, exhausted, cond=is_acceptable, on=begin
    ) | stay(absent, running, finalizing, completed, stopped, exhausted, on=refuse)
    update = running.to(running, cond=is_acceptable, on=change) | stay(
        absent, running, finalizing, completed, stopped, exhausted, on=refuse
    )
    stop = running.to(running, cond=is_acceptable, on=request_stop) | stay(
        absent, running, finalizing, completed, stopped, exhausted, on=refuse
    )
    round = (
        running.to(stopped, cond=must_stop, on=end)
        | running.to(running, cond=is_paid_for, on=readmit)
        | running.to(exhausted, cond=rounds_are_spent, on=end)
        | running.to(running, cond=iteration_is_open, on=charge)
        | running.to(running, unless=none_left_to_open, on=open_iteration)
        # The bounds were tightened between two iterations, to those already done.
        | running.to(exhausted, cond=objective_waits, on=end)
        | running.to(finalizing, on=end)
        | stay(absent, finalizing, completed, stopped, exhausted)
    )
    answer = (
        running.to(stopped, cond=must_stop, on=close_iteration)
        | running.to(running, unless=iteration_is_open)
        | running.to(running, unless=none_left_to_open, on=close_iteration)
        | running.to(exhausted, cond=objective_waits, on=close_iteration)
        | running.to(finalizing, on=close_iteration)
        | stay(absent, finalizing, completed, stopped, exhausted)
    )
    resume = stay(running, finalizing, on=adopt) | stay(
        absent, completed, stopped, exhausted, on=retire
    )
    complete = finalizing.to(completed, on=end) | stay(
        absent, running, completed, stopped, exhausted
    )


MACHINE = Machine(
    "loop",
    Chart,
    State(),
    (Start, Update, Stop, Round, Answer, Resume, Complete),
    PROPERTIES,
)
initial = MACHINE.initial
step = MACHINE.step
