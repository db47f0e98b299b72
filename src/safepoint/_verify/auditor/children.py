"""Checks between a sub-agent and its parent."""

from safepoint._verify.auditor.checks import Check
from safepoint._verify.auditor.reading import Record
from safepoint._verify.auditor.state import Call, Conversation, Run


def check(run: Run, record: Record) -> None:
    conversation = run.conversation(record)
    if conversation.end:
        run.report(Check.ended_child_does_nothing, record, conversation.end)
        return
    match record.kind:
        case "reply" | "start":
            call = conversation.call
            if call and not call.mark and conversation.background is not conversation:
                run.report(Check.child_works_within_its_call, record, call.doubt or call.result)
        case "child":
            if first := run.call(record).child:
                run.report(Check.one_child_for_a_call, record, first.opening)
        case "child_end":
            _check_end(run, conversation, record)
        case "wait":
            _check_wait(run, run.call(record), record)
        case "result":
            _check_result(run, run.call(record), record)


def _check_end(run: Run, child: Conversation, end: Record) -> None:
    if child is run.root:
        run.report(Check.ended_child_does_nothing, end)
    elif child.open_calls or (
        end["status"] == "completed" and (child.tail != "answer" or child.turn)
    ):
        run.report(Check.completes_with_nothing_left, end, child.last)


def _check_wait(run: Run, call: Call, wait: Record) -> None:
    for address in wait["children"]:
        name, _, number = address.rpartition("-")
        is_number = number.isdecimal() and len(number) < 20
        child = _background_child(run, call, int(number)) if is_number else None
        if not (child and child.call and child.call.name == name):
            run.report(Check.waits_for_its_own_children, wait)
            break
    if call.wait and any(call.wait[name] != wait[name] for name in ("children", "until", "lease")):
        run.report(Check.lease_is_kept, wait, call.wait)


def _check_result(run: Run, call: Call, result: Record) -> None:
    child = call.child
    if child and child.background is not child:
        has_completed = child.end is not None and child.end["status"] == "completed"
        fitting = ("ok", "unknown") if has_completed else ("failed", "not_run", "denied", "unknown")
        if child.end is None or result.get("outcome", "ok") not in fitting:
            run.report(Check.result_follows_the_child, result, child.end or child.opening)
    for number in result.get("reports", ()):
        reported = _background_child(run, call, number)
        if not (reported and reported.end):
            opening = reported.opening if reported else None
            run.report(Check.reports_only_what_ended, result, opening)
            break


def _background_child(run: Run, call: Call, number: int) -> Conversation | None:
    """That conversation, if the agent which made `call` started it in the background."""
    if number < len(run.conversations):
        child = run.conversations[number]
        if child.background is child and child.parent is call.conversation:
            return child
    return None
