"""Checks of how activations begin and end, and that work happens within them."""

from safepoint._verify.auditor.checks import Check
from safepoint._verify.auditor.reading import Record
from safepoint._verify.auditor.state import Run

_WORK = frozenset(
    {"reply", "summary", "overflow", "view"}
    | {"policy", "start", "withdraw", "abort", "ask", "child", "wait", "unpark", "receipt"}
    | {"finish", "defer"}
)


def check(run: Run, record: Record) -> None:
    if (record.kind == "run") != (run.first is None):
        run.report(Check.header_comes_first, record, run.first)
    if record.kind == "begin":
        if run.begin:
            run.report(Check.one_activation_at_a_time, record, run.begin)
    elif run.begin is None:
        if record.kind == "end":
            run.report(Check.one_activation_at_a_time, record, run.end)
        elif record.kind in _WORK:
            run.report(Check.work_needs_an_activation, record, run.end)
    elif record.kind == "end":
        _check_cause(run, record, run.begin)
        _check_outcome(run, record)
    elif record.kind == "reply" and not record.get("n") and run.rounds == run.begin["max_rounds"]:
        run.report(Check.rounds_stay_within_the_limit, record, run.begin)


def _check_cause(run: Run, end: Record, begin: Record) -> None:
    question, park = run.open_question(), run.first_park()
    match end["status"], end.get("reason"):
        case "completed", _ if run.root.tail != "answer":
            run.report(Check.completes_with_nothing_left, end, run.root.last)
        case "completed", _ if run.root.turn:
            run.report(Check.completes_with_nothing_left, end, run.root.turn)
        case "completed", _ if question or park:
            run.report(Check.completes_with_nothing_left, end, question or park)
        case "suspended", "question" if not question:
            run.report(Check.end_has_its_cause, end)
        case "suspended", "wait" if question or not park:
            run.report(Check.end_has_its_cause, end, question)
        case "suspended", "hook" | "max_rounds" if question or park:
            run.report(Check.end_has_its_cause, end, question or park)
        case "suspended", "max_rounds" if run.rounds < begin["max_rounds"]:
            run.report(Check.end_has_its_cause, end, begin)


def _check_outcome(run: Run, end: Record) -> None:
    outcome = end.get("outcome", "already_ended")
    was_stopped = end["status"] == "cancelled" or end.get("reason") == "pause"
    timed_out = end["cancel"]["timed_out"] if end.get("cancel") else outcome == "timed_out"
    expected = ("timed_out" if timed_out else "cancelled") if was_stopped else "already_ended"
    if outcome != expected:
        run.report(Check.outcome_fits_the_end, end)
