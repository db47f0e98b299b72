"""Checks of a resumable call's steps: each is to its call what a call is to a run."""

from safepoint._verify.auditor.checks import Check
from safepoint._verify.auditor.reading import Record
from safepoint._verify.auditor.state import Call, Run


def check(run: Run, record: Record) -> None:
    if record.kind not in ("step", "await", "wake", "park", "result"):
        return
    call = run.call(record)
    if call.mark is None:  # the checks of calls judge that
        return
    if record.kind == "result":
        steps = run.tables.steps.get(call.key)
        if steps and record.get("outcome") == "failed":
            run.report(Check.steps_never_end_in_failure, record, next(iter(steps.values())).cause)
    elif not call.mark.get("resumable"):
        run.report(Check.only_resumable_calls_step, record, call.mark)
    elif record.kind == "step":
        _check_step(run, call, record)


def _check_step(run: Run, call: Call, record: Record) -> None:
    step, event = run.tables.steps[call.key].get(record["name"]), record["event"]
    if step and step.outcome != "unknown":
        run.report(Check.finished_steps_are_final, record, step.cause)
    elif event == "start":
        if step and (step.mark or not (step.is_cleared or record.get("repeatable"))):
            run.report(Check.cut_step_is_not_rerun, record, step.mark or step.cause)
    elif not (step and step.mark):
        run.report(Check.step_is_marked_first, record)
    elif event != "withdraw" and record.entry == step.mark.entry and not record.is_copy:
        run.report(Check.step_is_marked_first, record, step.mark)
