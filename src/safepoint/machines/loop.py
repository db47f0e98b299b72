"""A managed loop's numbers (L4-L7, L10): revisions, counters and bounds that only tighten.

A command compares and swaps on the control revision. What it asks for is *applied* when no
iteration runs on older orders: at once for new bounds and stops, and when the next iteration opens
for a new objective. Texts and ids stay in `loop_manager`, which reduces each comparison of them to
a bool in the event.
"""

from enum import StrEnum
from typing import Any, NamedTuple

from statemachine import State as Place
from statemachine import StateChart

from safepoint.machines._chart import Invariant, Machine, StepInvariant, stay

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

MAX_RECEIPTS = 64  # and one more for the first stop


class Phase(StrEnum):
    ABSENT = "absent"
    RUNNING = "running"
    FINALIZING = "finalizing"
    COMPLETED = "completed"
    STOPPED = "stopped"
    BUDGET_EXHAUSTED = "budget_exhausted"


class Refusal(StrEnum):
    """Why a command was not applied. The value is the code that its sender reads."""

    INVALID = "invalid_command"
    PLAN_MODE = "plan_read_only"
    REPLAYED_APPROVAL = "fresh_owner_command_required"
    CONFLICT = "operation_payload_conflict"
    HOST_STOPPED = "host_stop_requested"
    WORK_OPEN = "question_wait_or_child_open"
    NOT_GRANTED = "remote_host_grant_refused"
    GRANT_EXPIRED = "remote_execution_changed"
    RECEIPTS_FULL = "operation_limit_exhausted"
    ABSENT = "loop_absent"
    STALE = "stale_generation_or_revision"
    ALREADY_STARTED = "generation_already_started_this_activation"
    NOT_RETIRED = "prior_generation_not_retired"
    OVER_BUDGET = "host_or_remaining_budget_exceeded"
    NOT_CURRENT = "generation_not_current_activation"
    NOT_RUNNING = "generation_not_running"
    ALREADY_STOPPED = "stop_is_terminal"
    OBJECTIVE_WAITS = "objective_update_pending"
    NOT_TIGHTER = "bounds_may_only_tighten_without_reset"
    NO_BUDGET_FOR_OBJECTIVE = "no_budget_for_new_objective"
    OVER_GRANT = "effective_bounds_exceed_remote_host_grant"
    STATE_TOO_LARGE = "state_checkpoint_bound_exceeded"
    OUTPUT_TOO_LARGE = "output_limit_exceeded"


class State(NamedTuple):
    phase: Phase = Phase.ABSENT
    current: bool = False  # this activation started or adopted the generation
    revision: int = 0  # rises with every change
    control: int = 0  # rises with every accepted command but a second stop
    applied: int = 0  # the control revision that is in force
    objective: int = 0  # the objective's revision; one that waits has the next
    admitted: int = 0  # the objective's revision in the latest iteration
    waiting: bool = False  # a new objective waits
    stop_requested: bool = False
    started: int = 0  # iterations
    completed: int = 0
    rounds: int = 0
    max_iterations: int = 0
    max_rounds: int = 0
    receipts: int = 0


class Start(NamedTuple):
    """A command to start a generation, after the activation has `spent` so many rounds."""

    same_generation: bool
    expected_revision: int
    max_iterations: int
    max_rounds: int
    spent: int
    ceiling_iterations: int
    ceiling_rounds: int


class Update(NamedTuple):
    """A command to set these bounds, and perhaps an objective, which may be the present one."""

    same_generation: bool
    expected_revision: int
    max_iterations: int
    max_rounds: int
    names_objective: bool = False
    objective_differs: bool = False


class Stop(NamedTuple):
    """A command to end the loop after the current round."""

    same_generation: bool
    expected_revision: int


class Round(NamedTuple):
    """The runner asks to call the model; `again` if it redoes a round that left no reply."""

    host_stopped: bool = False
    again: bool = False


class Answer(NamedTuple):
    """The model has given a final answer."""

    host_stopped: bool = False


class Resume(NamedTuple):
    """A new activation begins, under these ceilings."""

    ceiling_iterations: int
    ceiling_rounds: int


class Complete(NamedTuple):
    """The activation has completed."""


class Effect(StrEnum):
    ACCEPT = "accept"  # save a receipt
    OPEN = "open"  # add the objective as a user message
    ADMIT = "admit"  # the round is the loop's, and is paid for


Command = Start | Update | Stop
Result = tuple[State, tuple[Effect | Refusal, ...]]


def is_live(state: State) -> bool:
    return state.phase is Phase.RUNNING or state.phase is Phase.FINALIZING


def is_open(state: State) -> bool:
    return state.started > state.completed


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


def observe(state: State) -> dict[str, Any]:
    """The observable fields, as JSON."""
    return {
        "status": state.phase.value,
        "current": state.current,
        "control_revision": state.control,
        "applied_revision": state.applied,
        "objective_revision": state.objective,
        "admitted_objective_revision": state.admitted,
        "objective_waits": state.waiting,
        "stop_requested": state.stop_requested,
        "iterations_started": state.started,
        "iterations_completed": state.completed,
        "rounds_started": state.rounds,
        "max_iterations": state.max_iterations,
        "max_total_rounds": state.max_rounds,
        "receipts": state.receipts,
    }


def counters_within_bounds(state: State) -> bool:
    """At most one iteration is open, each took a round, and nothing is past its bound."""
    if state.phase is Phase.ABSENT:
        return state == State()
    return (
        0 <= state.completed <= state.started <= state.completed + 1
        and state.started <= state.max_iterations
        and state.started <= state.rounds <= state.max_rounds
        and 1 <= state.max_iterations <= state.max_rounds
    )


def revisions_in_order(state: State) -> bool:
    """Applied trails control only before the first iteration, or while an objective waits."""
    if state.phase is Phase.ABSENT:
        return True
    if not (
        0 <= state.applied <= state.control
        and 1 <= state.control <= state.revision
        and 0 <= state.admitted <= state.objective
        and state.objective >= 1
        and (state.admitted == 0) == (state.started == 0)
    ):
        return False
    if state.waiting:
        return state.applied < state.control and not state.stop_requested
    return state.started == 0 or state.applied == state.control


def receipts_are_bounded(state: State) -> bool:
    """Each control revision has a receipt. There are at most 64, or 65 after a stop."""
    limit = MAX_RECEIPTS + 1 if state.stop_requested else MAX_RECEIPTS
    return state.control <= state.receipts <= limit


def status_is_earned(state: State) -> bool:
    """A live loop belongs to the activation. A finished one has done all that was asked."""
    if state.phase is Phase.FINALIZING or state.phase is Phase.COMPLETED:
        done = state.completed == state.max_iterations and not state.waiting
        return done and (state.current or state.phase is Phase.COMPLETED)
    return state.current or state.phase is not Phase.RUNNING


def commands_compare_and_swap(before: State, event: Any, after: State, effects: Any) -> bool:
    """Only a command on the present revision is accepted, and a refusal changes nothing."""
    if not isinstance(event, Start | Update | Stop):
        return after.control == before.control and after.receipts == before.receipts
    if Effect.ACCEPT not in effects:
        return after == before and len(effects) == 1
    if not event.same_generation or event.expected_revision != before.control:
        return False
    if isinstance(event, Start):
        return not before.current and after.current and after.control == 1
    second_stop = isinstance(event, Stop) and before.stop_requested
    return after.control == before.control + (0 if second_stop else 1)


def bounds_only_tighten(before: State, event: Any, after: State, effects: Any) -> bool:
    """A generation starts within the ceilings; then bounds only fall and counters only rise."""
    if isinstance(event, Start) and Effect.ACCEPT in effects:
        return (
            after.max_iterations <= event.ceiling_iterations
            and after.max_rounds <= event.ceiling_rounds
            and after.rounds == event.spent
        )
    return (
        after.max_iterations <= before.max_iterations
        and after.max_rounds <= before.max_rounds
        and after.started >= before.started
        and after.completed >= before.completed
        and after.rounds >= before.rounds
        and after.applied >= before.applied
        and (after.revision > before.revision or after == before)
    )


def rounds_are_charged(before: State, event: Any, after: State, effects: Any) -> bool:
    """Each admitted round is charged once, and none is admitted after a stop."""
    if Effect.ADMIT not in effects:
        return isinstance(event, Start) or after.rounds == before.rounds
    if before.phase is not Phase.RUNNING or before.stop_requested or event.host_stopped:
        return False
    redone = event.again and before.started > before.completed
    return after.rounds == before.rounds + (0 if redone else 1)


def objective_changes_on_opening(before: State, event: Any, after: State, effects: Any) -> bool:
    """A waiting objective is adopted when an iteration opens, and only a stop discards it."""
    if isinstance(event, Start) and Effect.ACCEPT in effects:
        return True
    if Effect.OPEN in effects:
        revision = before.objective + 1 if before.waiting else before.objective
        return after.admitted == revision and after.objective == revision and not after.waiting
    discarded = isinstance(event, Stop) and Effect.ACCEPT in effects
    return after.objective == before.objective and (
        after.waiting or discarded or not before.waiting
    )


def first_stop_is_accepted(before: State, event: Any, after: State, effects: Any) -> bool:
    """However many receipts there are, a running loop can be stopped, and that is final."""
    if isinstance(event, Start) and Effect.ACCEPT in effects:
        return True
    asked = (
        isinstance(event, Stop)
        and before.phase is Phase.RUNNING
        and event.same_generation
        and event.expected_revision == before.control
    )
    return after.stop_requested == (before.stop_requested or asked)


def resume_keeps_the_loop(before: State, event: Any, after: State, effects: Any) -> bool:
    """A resume keeps the status and counters, and adopts the generation exactly if it is live."""
    return not isinstance(event, Resume) or (
        after.phase is before.phase
        and after.current == is_live(before)
        and after.started == before.started
        and after.completed == before.completed
    )


MACHINE = Machine(
    "loop",
    Chart,
    State(),
    (Start, Update, Stop, Round, Answer, Resume, Complete),
    (
        Invariant("L4", counters_within_bounds),
        Invariant("L4", revisions_in_order),
        Invariant("L7", receipts_are_bounded),
        Invariant("L6", status_is_earned),
        StepInvariant("L4", commands_compare_and_swap),
        StepInvariant("L4", bounds_only_tighten),
        StepInvariant("L6", rounds_are_charged),
        StepInvariant("L5", objective_changes_on_opening),
        StepInvariant("L7", first_stop_is_accepted),
        StepInvariant("L10", resume_keeps_the_loop),
    ),
)
initial = MACHINE.initial
step = MACHINE.step
