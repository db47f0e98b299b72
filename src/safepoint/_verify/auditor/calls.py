"""Checks of one call's records against each other, as spec/call.md orders them."""

from safepoint._verify.auditor.checks import Check
from safepoint._verify.auditor.reading import Record
from safepoint._verify.auditor.state import Call, Run

_OF_A_RESUMABLE_BODY = ("step", "await", "wake", "park")


def check(run: Run, record: Record) -> None:
    if record.kind == "receipt" and not (record.get("refused") or _has_answers(run, record)):
        run.report(Check.receipt_has_its_answers, record, run.open_question())
    if "i" not in record.fields:
        return
    call = run.call(record)
    if call.result:
        run.report(Check.results_are_final, record, call.result)
    elif _needs_a_mark(record):
        _check_attempt(run, call, record)
    elif call.mark:
        run.report(Check.one_attempt_at_a_time, record, call.mark)
    elif record.kind == "answer":
        _check_answer(run, call, record)
    elif record.kind == "result":
        _check_settlement(run, call, record)
    elif call.question:
        run.report(Check.question_holds_the_call, record, call.question)
    elif record.kind == "start":
        _check_start(run, call, record)
    if record.kind == "ask":
        asker, question = run.asked.get(record["id"], (call, None))
        if asker is not call:
            run.report(Check.question_ids_are_distinct, record, question)


def _has_answers(run: Run, receipt: Record) -> bool:
    """Whether the rest of its write answers or settles a call that has an open question."""
    asking = {
        (call.conversation.number, call.question["i"]) for call in run.asking if call.question
    }
    record = receipt.following()
    while record is not None and record.kind != "receipt":
        if record.kind in ("answer", "result") and (record.get("n", 0), record["i"]) in asking:
            return True
        record = record.following()
    return False


def _needs_a_mark(record: Record) -> bool:
    match record.kind:
        case "result":
            return "settled" not in record.fields
        case "ask":
            return bool(record["kind"] == "ask")
        case "child":
            return not record.get("background")
    return record.kind in ("withdraw", "abort", "wait", "defer", *_OF_A_RESUMABLE_BODY)


def _check_attempt(run: Run, call: Call, record: Record) -> None:
    if call.mark is None:
        run.report(Check.runs_only_when_marked, record, call.reply, call.question, call.doubt)
        return
    # A sub-agent or a wait has no body of its own, which could act before the write.
    has_body = not (call.child or call.wait or record.get("reports"))
    is_from_the_body = has_body and record.kind in ("result", "ask", "defer", *_OF_A_RESUMABLE_BODY)
    if is_from_the_body and record.entry == call.mark.entry and not record.is_copy:
        run.report(Check.mark_is_saved_first, record, call.mark)
    if record.get("outcome") in ("denied", "not_run"):
        run.report(Check.results_tell_the_truth, record, call.mark)


def _check_start(run: Run, call: Call, start: Record) -> None:
    if call.is_malformed:
        run.report(Check.malformed_call_never_runs, start, call.reply)
    if call.doubt and not (start.get("repeatable") or call.is_cleared):
        run.report(Check.doubt_blocks_reruns, start, call.attempt, call.doubt)
    # A `start` has no time, but it is no earlier than its activation.
    approval, begin = call.approval, run.begin
    if approval and begin and not call.attempt and begin["t"] > approval.get("expires", begin["t"]):
        run.report(Check.approval_is_in_time, start, approval, begin)


def _check_answer(run: Run, call: Call, answer: Record) -> None:
    kind = call.question["kind"] if call.question else None
    fitting = ("ask",) if "text" in answer.fields else ("approval", "repeat", "unknown")
    if kind not in fitting or ("arguments" in answer.fields and kind in ("ask", "unknown")):
        run.report(Check.answer_fits_its_question, answer, call.question)


def _check_settlement(run: Run, call: Call, result: Record) -> None:
    outcome = result.get("outcome", "ok")
    if outcome == "ok" and (result["settled"] == "person" or call.question):
        kind = call.question["kind"] if call.question else None
        if kind not in ("unknown", "plan") or result["settled"] != "person":
            run.report(Check.answer_fits_its_question, result, call.question)
    elif (outcome == "unknown") != (call.doubt is not None):
        run.report(Check.results_tell_the_truth, result, call.attempt, call.doubt)
    elif outcome == "ok" and call.approval and not (call.child or call.demand):
        # Its body was never run: only a policy asks approval for a tool that has none.
        run.report(Check.results_tell_the_truth, result, call.approval)
