"""Reads a command to the managed loop, from a model or a supervisor."""

from typing import Literal

from pydantic import BaseModel, ConfigDict, ValidationError

from safepoint.machines.loop import Refusal
from safepoint.machines.loop_events import (
    Action,
    Request,
    request_fault,
)
from safepoint.machines.loop_manager import Verdict, refused


class _Arguments(BaseModel):
    model_config = ConfigDict(strict=True, extra="forbid", defer_build=True)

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
