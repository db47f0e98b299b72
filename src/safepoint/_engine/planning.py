"""The tools by which a model moves through plan mode (R3). See `machines.plan`."""

from typing import Any

from safepoint._engine import fold, recording, wording
from safepoint._engine.activation import Activation, Agent
from safepoint._engine.rules import PlanRules, ToolKind
from safepoint._engine.state import Call
from safepoint._journal import records
from safepoint._journal.records import Record
from safepoint.machines import plan
from safepoint.machines.call import Outcome, QuestionKind, Settle


def entering(rules: PlanRules, now: int) -> Record:
    return records.plan(
        "enter",
        t=now,
        pre_permission_mode=rules.pre_permission_mode,
        plan_file_path=rules.plan_file_path,
    )


def apply(run: Activation, root: Agent, call: Call, kind: ToolKind, asked: dict[str, Any]) -> None:
    """The event shares a write with the call's result, or with its question."""
    if kind is ToolKind.ENTER_PLAN:
        assert root.rules.plan is not None
        record, text = entering(root.rules.plan, run.now.wall), wording.PLAN_ENTERED
    elif kind is ToolKind.SET_PLAN_PHASE:
        record, text = (
            records.plan("move", to=asked["phase"]),
            f"The phase is now {asked['phase']}.",
        )
    else:
        record = records.plan("submit", plan=asked["plan"])
        text = f"Approve this plan?\n\n{asked['plan']}"
    effects = plan.step(run.state.plan, fold.plan_event(record))[1]
    if plan.Effect.REFUSE in effects:
        blank = " A plan must not be blank." if kind is ToolKind.SUBMIT_PLAN else ""
        text = f"Refused: plan mode is {run.state.plan.phase}.{blank}"
        recording.settle(run, root.conversation, call, Settle(Outcome.FAILED), text)
        return
    recording.add(run, record)
    if plan.Effect.ASK in effects:
        recording.ask(run, root.conversation, call, QuestionKind.PLAN, text)
    else:
        recording.settle(run, root.conversation, call, Settle(Outcome.OK), text)
