"""The state, events and effects of `loop`, and what can be seen of a state."""

from enum import StrEnum
from typing import Any, NamedTuple

__all__: list[str] = []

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
    """The engine asks to call the model; `again` if it redoes a round that left no reply."""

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
