"""A run's status (R1, O4): activations follow one another, and each ends exactly once."""

from enum import StrEnum
from typing import Any, NamedTuple

from statemachine import State as Place
from statemachine import StateChart

from safepoint.machines._chart import Invariant, Legality, Machine, Observation, StepInvariant

__all__ = [
    "Cancel",
    "Complete",
    "Fail",
    "Finalize",
    "Open",
    "Run",
    "Suspend",
    "initial",
    "observe",
    "step",
]


class Status(StrEnum):
    """Where a run stands. A `Result` is completed, cancelled or suspended."""

    IDLE = "idle"
    INITIALIZING = "initializing"
    RUNNING = "running"
    FINALIZING = "finalizing"
    COMPLETED = "completed"
    SUSPENDED = "suspended"
    CANCELLED = "cancelled"
    FAILED = "failed"


ACTIVE = (Status.INITIALIZING, Status.RUNNING, Status.FINALIZING)


class State(NamedTuple):
    phase: Status = Status.IDLE
    opened: int = 0  # activations begun
    ended: int = 0


class Open(NamedTuple):
    """An owner starts or resumes the run."""


class Run(NamedTuple):
    """Work begins, or goes on because a message arrived while the run was finalizing."""


class Finalize(NamedTuple):
    """Nothing is left to do but to save the end."""


class Complete(NamedTuple):
    """The end is saved, and the inbox was empty."""


class Suspend(NamedTuple):
    """A pause, a question or a hook ends the activation."""


class Cancel(NamedTuple):
    """A cancel ends the activation."""


class Fail(NamedTuple):
    """An error ends the activation, or its owner is found to be gone."""


def count_opening(state: State, event: Open) -> tuple[State, tuple[()]]:
    return State(state.phase, state.opened + 1, state.ended), ()


def count_end(state: State, event: Any) -> tuple[State, tuple[()]]:
    return State(state.phase, state.opened, state.ended + 1), ()


class Chart(StateChart[Any]):
    idle = Place(value=Status.IDLE, initial=True)
    initializing = Place(value=Status.INITIALIZING)
    running = Place(value=Status.RUNNING)
    finalizing = Place(value=Status.FINALIZING)
    completed = Place(value=Status.COMPLETED)
    suspended = Place(value=Status.SUSPENDED)
    cancelled = Place(value=Status.CANCELLED)
    failed = Place(value=Status.FAILED)

    open = initializing.from_(idle, completed, suspended, cancelled, failed, on=count_opening)
    run = running.from_(initializing, finalizing)
    finalize = running.to(finalizing)
    complete = finalizing.to(completed, on=count_end)
    suspend = suspended.from_(initializing, running, finalizing, on=count_end)
    cancel = cancelled.from_(initializing, running, finalizing, on=count_end)
    fail = failed.from_(initializing, running, finalizing, on=count_end)


def as_seen(status: Status, has_owner: bool) -> Status:
    """What a reader is told: an active status with no live owner is a failure (O4)."""
    return Status.FAILED if status in ACTIVE and not has_owner else status


def is_due(status: Status) -> bool:
    """Whether a scheduler may take up an unowned run: nobody chose that it should stand still."""
    return status not in (Status.COMPLETED, Status.SUSPENDED, Status.CANCELLED)


def as_listed(end: Status, paused: bool, hands_over: bool) -> Status:
    """The status that the store keeps. A run that its worker paused only to leave stays due."""
    return Status.IDLE if paused and hands_over else end


def observe(state: State) -> dict[str, Any]:
    """The observable fields, as JSON."""
    return {"status": state.phase.value, "opened": state.opened, "ended": state.ended}


def one_activation_at_a_time(state: State) -> bool:
    """Every activation but an active last one has ended, exactly once."""
    return state.ended >= 0 and state.opened == state.ended + (1 if state.phase in ACTIVE else 0)


def completes_by_finalizing(before: State, event: Any, after: State, effects: Any) -> bool:
    """Only a run that was finalizing completes."""
    return after.phase is not Status.COMPLETED or before.phase is Status.FINALIZING


def resumes_by_initializing(before: State, event: Any, after: State, effects: Any) -> bool:
    """A run that is not active goes nowhere but to initializing."""
    return before.phase in ACTIVE or after.phase is Status.INITIALIZING


def status_names_the_event(before: State, event: Any, after: State, effects: Any) -> bool:
    """The status says what happened last, and only an opening counts an activation."""
    return (
        (after.phase is Status.INITIALIZING) == isinstance(event, Open)
        and (after.phase is Status.RUNNING) == isinstance(event, Run)
        and (after.phase is Status.FINALIZING) == isinstance(event, Finalize)
        and (after.phase is Status.COMPLETED) == isinstance(event, Complete)
        and (after.phase is Status.SUSPENDED) == isinstance(event, Suspend)
        and (after.phase is Status.CANCELLED) == isinstance(event, Cancel)
        and (after.phase is Status.FAILED) == isinstance(event, Fail)
        and after.opened == before.opened + (1 if isinstance(event, Open) else 0)
        and not effects
    )


def works_in_order_and_stops_anywhere(state: State, event: Any) -> bool:
    """Any run at rest can be opened. An active one goes on in order, or ends early at any point."""
    if state.phase not in ACTIVE:
        return isinstance(event, Open)
    if isinstance(event, Suspend | Cancel | Fail):
        return True
    if state.phase is Status.RUNNING:
        return isinstance(event, Finalize)
    return isinstance(event, Run) or (
        isinstance(event, Complete) and state.phase is Status.FINALIZING
    )


def lost_run_is_seen_as_failed(state: State) -> bool:
    """A reader sees the status itself, unless an activation has not ended and has no owner."""
    unowned = Status.FAILED if state.opened > state.ended else state.phase
    return as_seen(state.phase, True) is state.phase and as_seen(state.phase, False) is unowned


def only_a_chosen_end_rests(state: State) -> bool:
    """A run is due if it is idle, unfinished or failed, and if it was paused to be handed over."""
    status = state.phase
    due = status is Status.IDLE or status is Status.FAILED or state.opened > state.ended
    others = ((False, False), (False, True), (True, False))
    return (
        is_due(status) == due
        and as_listed(status, paused=True, hands_over=True) is Status.IDLE
        and all(as_listed(status, *flags) is status for flags in others)
    )


def reports_its_state(state: State) -> bool:
    """The state can be read back from the report."""
    seen = observe(state)
    return State(seen["status"], seen["opened"], seen["ended"]) == state


MACHINE = Machine(
    "lifecycle",
    Chart,
    State(),
    (Open, Run, Finalize, Complete, Suspend, Cancel, Fail),
    (
        Invariant("C12", one_activation_at_a_time),
        StepInvariant("R1", completes_by_finalizing),
        StepInvariant("R1", resumes_by_initializing),
        StepInvariant("R1", status_names_the_event),
        Legality("R1", works_in_order_and_stops_anywhere),
        Observation("O4", lost_run_is_seen_as_failed),
        Observation("R1", only_a_chosen_end_rests),
        Observation("R1", reports_its_state),
    ),
)
initial = MACHINE.initial
step = MACHINE.step
