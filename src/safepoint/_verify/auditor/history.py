"""Checks of what joins a conversation's history, and when."""

from safepoint._verify.auditor.checks import Check
from safepoint._verify.auditor.reading import Record
from safepoint._verify.auditor.state import Conversation, Run

_BETWEEN_BATCHES = frozenset({"user", "custom", "reply", "summary", "view", "finish"})


def has_its_subject(run: Run, record: Record) -> bool:
    """Report a record of a conversation or a call that is not there. Nothing else can judge it."""
    if record.get("n", 0) >= len(run.conversations):
        run.report(Check.subject_exists, record)
        return False
    conversation = run.conversation(record)
    if record.get("i", -1) >= len(conversation.calls):
        run.report(Check.subject_exists, record, conversation.last)
        return False
    return True


def check(run: Run, record: Record) -> None:
    if record.kind in ("verdict", "receipt") and (first := run.delivered.get(record["id"])):
        run.report(Check.delivered_once, record, first)
    is_round = record.kind == "loop" and record["event"]["op"] == "round"
    if not is_round and record.kind not in _BETWEEN_BATCHES:
        return
    conversation = run.conversation(record)
    if conversation.tail == "calls":
        run.report(Check.each_call_has_its_result, record, conversation.last)
    elif record.kind == "reply":
        _check_reply(run, conversation, record)
    elif record.kind in ("user", "custom"):
        _check_message(run, conversation, record)


def _check_reply(run: Run, conversation: Conversation, reply: Record) -> None:
    if conversation.tail != "input":
        run.report(Check.request_ends_on_input, reply, conversation.last)
    if not conversation.has_model and not conversation.model_calls:
        run.report(Check.model_is_saved, reply)
    ids = [part[1] for part in reply["parts"] if isinstance(part, list) and part[0] == "call"]
    if ids and reply.get("cut"):
        run.report(Check.cut_reply_has_no_calls, reply)
    if len(set(ids) - {""}) < len(ids):
        run.report(Check.call_ids_are_distinct, reply)


def _check_message(run: Run, conversation: Conversation, message: Record) -> None:
    if "id" in message.fields:
        if first := run.delivered.get(message["id"]):
            run.report(Check.delivered_once, message, first)
    elif message["via"] in ("steer", "follow_up"):
        run.report(Check.delivered_once, message)
    elif message["via"] == "prompt" and run.prompt:
        run.report(Check.delivered_once, message, run.prompt)
    elif message["via"] == "task" and conversation.last:
        run.report(Check.delivered_once, message, conversation.opening)
    last = conversation.last
    if message["via"] == "follow_up" and (conversation.tail != "answer" or conversation.turn):
        is_with_others = last and last.get("via") == "follow_up" and last.entry == message.entry
        # A send to a run at rest closes its turn, in the write that opens it (V1).
        opens = run.begin and run.begin.entry == message.entry and not (run.rounds or run.prompt)
        if not (is_with_others or opens):
            run.report(Check.follow_ups_come_last, message, last)
