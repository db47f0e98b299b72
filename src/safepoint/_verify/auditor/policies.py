"""Checks of the policies' verdicts, and of edits to a call's arguments."""

from safepoint._verify.auditor.checks import Check
from safepoint._verify.auditor.reading import Record
from safepoint._verify.auditor.state import Run


def check(run: Run, record: Record) -> None:
    if "i" not in record.fields:
        return
    call = run.call(record)
    if "arguments" in record.fields and call.attempt:
        run.report(Check.begun_call_is_not_edited, record, call.attempt)
    if record.kind == "policy" and (call.verdict or call.is_malformed):
        run.report(Check.policies_judge_once, record, call.verdict or call.reply)
    if call.demand and not (call.approval or call.question) and _goes_ahead(record):
        run.report(Check.policy_gets_its_approval, record, call.demand)


def _goes_ahead(record: Record) -> bool:
    """A tool with no body acts without a mark."""
    is_done_at_once = record.get("settled") == "runner" and "outcome" not in record.fields
    return record.kind == "start" or is_done_at_once
