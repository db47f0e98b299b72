"""A run's status (R1, O4): activations follow one another, and each ends exactly once."""

from enum import StrEnum
from typing import Any, NamedTuple

from statemachine import State as Place
from statemachine import StateChart

from safepoint.machines._chart import Invariant, Machine, StepInvariant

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


MACHINE = Machine(
    "lifecycle",
    Chart,
    State(),
    (Open, Run, Finalize, Complete, Suspend, Cancel, Fail),
    (
        Invariant("C12", one_activation_at_a_time),
        StepInvariant("R1", completes_by_finalizing),
        StepInvariant("R1", resumes_by_initializing),
    ),
)
initial = MACHINE.initial
step = MACHINE.step
