"""What `loop_manager` keeps, what must hold of it (L4), and how it is reported (L11)."""

import re
from typing import Any, NamedTuple

from safepoint.machines import loop
from safepoint.machines._chart import Invariant
from safepoint.machines.loop_events import (
    MAX_ITERATIONS,
    MAX_ROUNDS,
    Activate,
    Grant,
    Origin,
    Sender,
    compact,
    is_objective,
    is_uuid,
    size,
)

__all__: list[str] = []

MAX_STATE_BYTES = 128 * 1024
_SHA256 = re.compile("[0-9a-f]{64}")


class Receipt(NamedTuple):
    operation_id: str
    generation: str
    accepted_revision: int
    applied_revision_at_acceptance: int
    objective_revision: int
    effective_iteration: int | None  # None if it was applied at once
    applied: bool


class Operation(NamedTuple):
    """An accepted command."""

    digest: str
    origin: Origin
    receipt: Receipt
    granted: tuple[int, int] | None = None  # a supervisor's ceilings: iterations and rounds


class Objective(NamedTuple):
    text: str
    origin: Origin


class State(NamedTuple):
    core: loop.State = loop.initial
    generation: str | None = None
    objective: Objective | None = None
    waiting: Objective | None = None
    operations: tuple[Operation, ...] = ()
    ceilings: Activate = Activate()
    host_stopped: bool = False
    spent: int = 0  # rounds admitted in this activation, the loop's or not
    halted: bool = False  # the loop has ended, and the run has had no other business since
    grant: Grant | None = None
    grant_expired: bool = False  # it was made in an earlier activation


def stored_size(state: State) -> int:
    """The bytes that the generation takes as JSON with named fields."""
    operations = [
        operation._asdict() | {"receipt": operation.receipt._asdict()}
        for operation in state.operations
    ]
    origins = [objective.origin for objective in (state.objective, state.waiting) if objective]
    return size(compact(snapshot(state) | {"origins": origins, "operations": operations}))


def validate(state: State) -> None:
    """Raise a ValueError that names the first condition of L1 and L4 that the state breaks."""
    if fault := _core_fault(state) or _text_fault(state) or _receipt_fault(state):
        raise ValueError(f"invalid loop state: {fault}")


def _core_fault(state: State) -> str | None:
    core = state.core
    for invariant in loop.MACHINE.invariants:
        if isinstance(invariant, Invariant) and not invariant.holds(core):
            return f"it breaks {invariant.holds.__name__} ({invariant.rule})"
    if core.max_iterations > MAX_ITERATIONS or core.max_rounds > MAX_ROUNDS:
        return "its bounds are past the limits"
    iterations, rounds = state.ceilings
    if (core.current and iterations) and (
        core.max_iterations > max(iterations, core.started)
        or core.max_rounds > max(rounds, core.rounds)
    ):
        return "its bounds are past the host's ceilings"
    return None


def _text_fault(state: State) -> str | None:
    if state.core.phase is loop.Phase.ABSENT:
        is_empty = not (state.generation or state.objective or state.waiting)
        return None if is_empty else "it has parts of a loop that never started"
    if not is_uuid(state.generation):
        return "its generation is not a UUID"
    if state.objective is None or (state.waiting is not None) != state.core.waiting:
        return "an objective is missing, or one too many"
    origins = {operation.origin for operation in state.operations}
    for objective in filter(None, (state.objective, state.waiting)):
        if not is_objective(objective.text):
            return "an objective is blank or too long"
        if objective.origin not in origins:
            return "an objective's origin sent no command"
    return "it is too large" if stored_size(state) > MAX_STATE_BYTES else None


def _receipt_fault(state: State) -> str | None:
    core = state.core
    distinct = {operation.receipt.operation_id for operation in state.operations}
    if not len(distinct) == len(state.operations) == core.receipts:
        return "a receipt is missing or repeated"
    for digest, origin, receipt, granted in state.operations:
        if not (
            is_uuid(receipt.operation_id)
            and _SHA256.fullmatch(digest)
            and receipt.generation == state.generation
            and 1 <= receipt.accepted_revision <= core.control
            and 0 <= receipt.applied_revision_at_acceptance <= receipt.accepted_revision
        ):
            return "a receipt is malformed"
        if origin.sender is Sender.SUPERVISOR and not (
            is_uuid(origin.grant_id)
            and granted is not None
            and core.max_iterations <= granted[0]
            and core.max_rounds <= granted[1]
        ):
            return "its bounds are past the grant of a supervisor that it obeyed"
    return None


def snapshot(state: State) -> dict[str, Any]:
    """The loop as JSON (L11). Before any has started, all is null, zero or false."""
    core = state.core
    return {
        "generation": state.generation,
        "state_revision": core.revision,
        "control_revision": core.control,
        "applied_revision": core.applied,
        "objective_revision": core.objective,
        "admitted_objective_revision": core.admitted or None,
        "objective": state.objective and state.objective.text,
        "pending_objective": state.waiting and state.waiting.text,
        "status": None if core.phase is loop.Phase.ABSENT else core.phase.value,
        "stop_requested": core.stop_requested,
        "iterations_started": core.started,
        "iterations_completed": core.completed,
        "rounds_started": core.rounds,
        "max_iterations": core.max_iterations,
        "max_total_rounds": core.max_rounds,
        "remaining_iterations": core.max_iterations - core.started,
        "remaining_rounds": core.max_rounds - core.rounds,
    }


def status(
    state: State, *, work_open: bool = False, output_limit: int | None = None
) -> dict[str, Any]:
    """The reply to `status` (L11). If it is past the limit, the objectives are left out (L8)."""
    iterations, rounds = state.ceilings
    is_barred = state.core.current or state.host_stopped or work_open
    report = snapshot(state)
    reply = {
        "loop": report,
        "host_max_iterations": iterations,
        "host_max_total_rounds": rounds,
        "activation_rounds_spent": state.spent,
        "host_remaining_rounds": max(rounds - state.spent, 0),
        "can_start": not is_barred and state.spent < rounds,
    }
    if output_limit is not None and size(compact(reply)) > output_limit:
        del report["objective"], report["pending_objective"]
        reply["objectives_omitted"] = True
    return reply
