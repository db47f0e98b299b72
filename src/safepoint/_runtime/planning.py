"""Plan mode's options, and the tools by which a model moves through it (R3)."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from safepoint._engine.ledger import plan_event
from safepoint._runtime.batch import settle_at_once
from safepoint._runtime.conversation import Call, Record
from safepoint._runtime.scribe import now
from safepoint._tools.tool import OwnTool, object_schema, text_argument
from safepoint.machines import plan
from safepoint.machines.call import QuestionKind

if TYPE_CHECKING:
    from safepoint._runtime.runner import Runner


@dataclass(frozen=True, slots=True, kw_only=True)
class PlanMode:
    """Offers the model the plan tools. The two strings are handed back in `Result.plan`."""

    start: bool = False
    """Begin each run in plan mode, rather than leave it to the model."""
    pre_permission_mode: str = "default"
    plan_file_path: str | None = None


def entering(options: PlanMode) -> Record:
    return {
        "k": "plan",
        "event": "enter",
        "t": now(),
        "pre_permission_mode": options.pre_permission_mode,
        "plan_file_path": options.plan_file_path,
    }


def _take(runner: "Runner", one: Call, record: Record) -> bool:
    """Record the event if the machine takes it. Otherwise tell the model."""
    state = runner.activation.ledger.plan
    if plan.Effect.REFUSE in plan.step(state, plan_event(record))[1]:
        blank = " A plan must not be blank." if record["event"] == "submit" else ""
        settle_at_once(runner, one, f"Refused: plan mode is {state.phase}.{blank}", ok=False)
        return False
    runner.scribe.add(record)
    return True


class EnterPlanMode(OwnTool):
    def __init__(self, options: PlanMode) -> None:
        super().__init__(
            "enter_plan_mode",
            "Plan before you act. Only read-only tools run until a person approves your plan.",
            object_schema([]),
        )
        self._options = options

    def apply(self, runner: "Runner", one: Call, arguments: dict[str, Any]) -> None:
        if _take(runner, one, entering(self._options)):
            settle_at_once(runner, one, "Plan mode is on. Explore, then call submit_plan.")


class SetPlanPhase(OwnTool):
    def __init__(self) -> None:
        phase = {"type": "string", "enum": [phase.value for phase in plan.WORKING]}
        super().__init__(
            "set_plan_phase",
            "In plan mode, say which phase you are in. You may skip ahead or go back.",
            object_schema(["phase"], phase=phase),
        )

    def _prepare(self, arguments: str) -> dict[str, Any]:
        phase = text_argument(super()._prepare(arguments), "phase")
        if phase not in plan.WORKING:
            raise ValueError(f"phase must be one of {', '.join(plan.WORKING)}")
        return {"to": phase}

    def apply(self, runner: "Runner", one: Call, arguments: dict[str, Any]) -> None:
        if _take(runner, one, {"k": "plan", "event": "move", **arguments}):
            settle_at_once(runner, one, f"The phase is now {arguments['to']}.")


class SubmitPlan(OwnTool):
    def __init__(self) -> None:
        super().__init__(
            "submit_plan",
            "In plan mode, hand your whole plan to a person. Their approval ends plan mode.",
            object_schema(["plan"], plan={"type": "string"}),
        )

    def _prepare(self, arguments: str) -> dict[str, Any]:
        return {"plan": text_argument(super()._prepare(arguments), "plan")}

    def apply(self, runner: "Runner", one: Call, arguments: dict[str, Any]) -> None:
        if _take(runner, one, {"k": "plan", "event": "submit", **arguments}):
            runner.scribe.ask(one, QuestionKind.PLAN, f"Approve this plan?\n\n{arguments['plan']}")
