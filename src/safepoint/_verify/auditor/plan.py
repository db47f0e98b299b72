"""Checks of plan mode: its phases, its approval and its gate."""

from safepoint._verify.auditor.checks import Check
from safepoint._verify.auditor.reading import Record
from safepoint._verify.auditor.state import Run

# For each event, the phase that it needs and the one that it leads to.
_STEPS = {
    "enter": ("off", "working"),
    "move": ("working", "working"),
    "submit": ("working", "awaiting_approval"),
    "approve": ("awaiting_approval", "off"),
    "reject": ("awaiting_approval", "working"),
}


class PlanChecks:
    def __init__(self) -> None:
        self._phase = "off"
        self._last: Record | None = None

    def check(self, run: Run, record: Record) -> None:
        if record.kind == "plan":
            self._check_step(run, record)
        elif self._phase != "off" and _acts(record):
            run.report(Check.plan_mode_gates_calls, record, self._last)

    def _check_step(self, run: Run, record: Record) -> None:
        event = record["event"]
        needed, after = _STEPS[event]
        if self._phase != needed or (event == "submit" and not record.get("plan", "").strip()):
            run.report(Check.plan_moves_in_order, record, self._last)
        elif event == "approve" and not _is_a_persons_yes(run, record.following()):
            run.report(Check.only_a_person_approves, record, self._last)
        self._phase, self._last = after, record


def _acts(record: Record) -> bool:
    if record.kind == "loop":
        # The host may open a run both in plan mode and with a loop.
        return bool(record["event"]["op"] == "command" and record["event"].get("sender") != "host")
    return record.kind == "start" and not record.get("read_only")


def _is_a_persons_yes(run: Run, result: Record | None) -> bool:
    if result is None or result.get("settled") != "person" or "outcome" in result.fields:
        return False
    if result.get("n") or result["i"] >= len(run.root.calls):
        return False
    question = run.call(result).question
    return question is not None and question["kind"] == "plan"
