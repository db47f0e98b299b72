"""The run's own tools, as a model is told of them. The engine carries their calls out."""

from collections.abc import Iterable, Mapping
from typing import Any

from safepoint._engine.rules import ToolKind
from safepoint._tools.context import ToolContext
from safepoint._tools.tool import Tool
from safepoint.machines import plan, wait
from safepoint.machines.loop_events import MAX_ITERATIONS, MAX_OBJECTIVE_BYTES, MAX_ROUNDS, Action

WAIT = "wait_for_children"


class BuiltIn(Tool):
    """It acts only on the run, so it is safe to repeat, and plan mode lets it through."""

    def __init__(
        self, kind: ToolKind, name: str, description: str, parameters: Mapping[str, Any]
    ) -> None:
        super().__init__(name, description, parameters, self._never, read_only=True)
        self.kind = kind

    async def _never(self, arguments: dict[str, Any], ctx: ToolContext) -> None:
        raise TypeError(f"{self.name} can be called only by the agent that has it")


class SubAgent(BuiltIn):
    def __init__(self, definition: Any, name: str, description: str, background: bool) -> None:
        if background:
            description += f" Runs in the background: get its result with {WAIT}."
        task = {"type": "string", "description": "The whole task. The agent sees nothing else."}
        kind = ToolKind.BACKGROUND_AGENT if background else ToolKind.SUB_AGENT
        super().__init__(kind, name, description, _object(["task"], task=task))
        self.definition = definition  # the driver's description of the agent

    def _check_together(self, **new: Any) -> None:
        super()._check_together(**new)
        if new.get("resumable"):
            raise ValueError(f"the sub-agent {self.name} resumes by itself, and takes no steps")
        if new.get("timeout") is not None and self.kind is ToolKind.BACKGROUND_AGENT:
            raise ValueError(
                f"a call to the background agent {self.name} returns at once, so a timeout "
                "would bound nothing; give the agent stop hooks"
            )

    def _check_identity(self, identity: Iterable[str] | None) -> None:
        if super()._check_identity(identity) is not None:
            raise ValueError(
                f"the sub-agent {self.name} takes no identity, for the repeat guard holds the "
                "calls beneath it; give identity= to its own tools"
            )


def wait_tool() -> BuiltIn:
    children = {
        "type": "array",
        "items": {"type": "string"},
        "description": "Their ids. By default, all whose results you have not had.",
    }
    until = {
        "type": "string",
        "enum": [until.value for until in wait.Until],
        "description": "all (the default), any one, or the first_error (else all).",
    }
    description = "Wait for sub-agents that run in the background, and get their results."
    return BuiltIn(ToolKind.WAIT, WAIT, description, _object([], children=children, until=until))


def plan_tools() -> list[BuiltIn]:
    phase = {"type": "string", "enum": [phase.value for phase in plan.WORKING]}
    return [
        BuiltIn(
            ToolKind.ENTER_PLAN,
            "enter_plan_mode",
            "Plan before you act. Only read-only tools run until a person approves your plan.",
            _object([]),
        ),
        BuiltIn(
            ToolKind.SET_PLAN_PHASE,
            "set_plan_phase",
            "In plan mode, say which phase you are in. You may skip ahead or go back.",
            _object(["phase"], phase=phase),
        ),
        BuiltIn(
            ToolKind.SUBMIT_PLAN,
            "submit_plan",
            "In plan mode, hand your whole plan to a person. Their approval ends plan mode.",
            _object(["plan"], plan={"type": "string"}),
        ),
    ]


def loop_tool() -> BuiltIn:
    return BuiltIn(ToolKind.LOOP, "loop_control", LOOP_DESCRIPTION, LOOP_SCHEMA)


def _object(required: list[str], **properties: Mapping[str, Any]) -> dict[str, Any]:
    return {
        "type": "object",
        "properties": properties,
        "required": required,
        "additionalProperties": False,
    }


LOOP_DESCRIPTION = """\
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
LOOP_SCHEMA: dict[str, Any] = {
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
