"""The `loop_control` tool as a model sees it: its description, its schema, and its arguments."""

import json
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, ValidationError

from safepoint.machines.loop import Refusal
from safepoint.machines.loop_events import (
    MAX_ITERATIONS,
    MAX_OBJECTIVE_BYTES,
    MAX_ROUNDS,
    Action,
    Request,
    request_fault,
)
from safepoint.machines.loop_manager import Verdict, refused

NAME = "loop_control"

DESCRIPTION = """\
Work on an objective for several iterations. In each iteration the objective is given to you as a \
user message, and your next final answer ends that iteration. A round is one reply of yours.
- status (no other fields): shows the loop, the host's ceilings and the rounds spent. Call it \
first, and after any refusal.
- start (operation_id, expected_generation, expected_revision, objective, max_iterations, \
max_total_rounds): starts the loop, at most once. If there has been no loop, expected_generation \
is null and expected_revision is 0. Rounds already spent, this one included, count towards \
max_total_rounds, and each iteration needs at least one more.
- update (operation_id, generation, expected_revision, and at least one of objective, \
max_iterations, max_total_rounds): bounds can only be lowered. A new objective takes effect in the \
next iteration, and only one can wait.
- stop (operation_id, generation, expected_revision): ends the loop for good after this round.
Take generation and expected_revision from the latest receipt (generation, accepted_revision) or \
status (generation, control_revision). Give each new command a new operation_id; counting up is \
fine: 00000000-0000-4000-8000-000000000001, then 00000000-0000-4000-8000-000000000002. The same \
command with the same id gives its first receipt again. Leave out the fields that an action does \
not take. A result with "error" changed nothing. A receipt with "applied": false is accepted, and \
takes effect in its effective_iteration."""


def _field(kind: str, description: str) -> dict[str, Any]:
    return {"type": [kind, "null"], "description": description}


# One flat object: both providers refuse a union at the top of a tool's schema.
SCHEMA: dict[str, Any] = {
    "type": "object",
    "properties": {
        "action": {"type": "string", "enum": [action.value for action in Action]},
        "operation_id": _field("string", "start, update, stop: a UUID that you make up."),
        "generation": _field("string", "update, stop: the loop's generation."),
        "expected_generation": _field("string", "start: the last loop's generation, or null."),
        "expected_revision": _field(
            "integer", "start, update, stop: the control revision, which is 0 before any loop."
        ),
        "objective": _field(
            "string", f"start, update: the task, in at most {MAX_OBJECTIVE_BYTES} bytes."
        ),
        "max_iterations": _field("integer", f"start, update: from 1 to {MAX_ITERATIONS}."),
        "max_total_rounds": _field(
            "integer", f"start, update: from max_iterations to {MAX_ROUNDS}."
        ),
    },
    "required": ["action"],
    "additionalProperties": False,
}


class _Arguments(BaseModel):
    model_config = ConfigDict(strict=True, extra="forbid")

    action: Literal["status", "start", "update", "stop"]
    operation_id: str | None = None
    generation: str | None = None
    expected_generation: str | None = None
    expected_revision: int | None = None
    objective: str | None = None
    max_iterations: int | None = None
    max_total_rounds: int | None = None


def parse(arguments: object) -> Request | Verdict:
    """The request in a call's decoded arguments, or a refusal that says what to correct (L1)."""
    if not isinstance(arguments, dict):
        return refused(Refusal.INVALID, "the arguments must be a JSON object")
    try:
        fields = dict(_Arguments.model_validate(arguments))
    except ValidationError as error:
        # A field's name is the sender's own text, so it is cut short.
        faults = [f"{'.'.join(map(str, e['loc'])):.40}: {e['msg']}" for e in error.errors()[:4]]
        return refused(Refusal.INVALID, "; ".join(faults))
    request = Request(Action(fields.pop("action")), **fields)
    fault = request_fault(request)
    return request if fault is None else refused(Refusal.INVALID, fault)


def parse_json(arguments: str) -> Request | Verdict:
    """As `parse`, from JSON text."""
    try:
        return parse(json.loads(arguments.strip() or "{}"))
    except (ValueError, RecursionError):
        return refused(Refusal.INVALID, "the arguments are not valid JSON")
