"""Checks of a conversation whose loop is not ours, as spec/session.md has it."""

from safepoint._verify.auditor.checks import Check
from safepoint._verify.auditor.reading import Record
from safepoint._verify.auditor.state import Run


def check(run: Run, record: Record) -> None:
    conversation = run.conversation(record)
    goes_on = record.kind == "user" and record["via"] == "again"
    if record.kind == "session":
        if conversation.session or conversation.has_replied:
            run.report(Check.one_kind_of_loop, record, conversation.session or conversation.last)
    elif record.kind == "finish" or goes_on:
        if not conversation.turn or (goes_on and conversation.tail != "answer"):
            run.report(Check.turn_finishes_once, record, conversation.last)
    elif (record.kind == "defer" or "native" in record.fields) and not conversation.session:
        run.report(Check.only_a_session_has_its_records, record)
