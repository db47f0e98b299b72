"""Adds records to a run: results, questions, and the closing of whatever is open (H4, H11, H12).

A record counts in memory at once. Nothing acts on it, and no reader hears of it, until it is saved.
"""

import hashlib
from collections.abc import Iterable, Sequence
from typing import Any

from safepoint._engine import fold, wording
from safepoint._engine.activation import Recorder
from safepoint._engine.commands import ShowQuestion, ShowResult, Transcribe
from safepoint._engine.state import ROOT, Call, Conversation
from safepoint._journal import records
from safepoint._journal.content import media_of
from safepoint._journal.records import Record
from safepoint._messages import Media, ToolResult
from safepoint.machines import call as call_machine
from safepoint.machines.call import Outcome, QuestionKind, Settle


def add(run: Recorder, record: Record) -> None:
    if run.state.format < records.FORMAT and records.needs_format_2(record):
        add(run, records.upgrade())
    apply(run, record)
    run.queued.records.append(record)
    run.queued.agents[record.get("n", ROOT)] = None


def add_media(run: Recorder, media: Iterable[Record]) -> None:
    """Store each file once, before the record that names it (M4)."""
    for record in media:
        if record["digest"] not in run.state.media:
            add(run, record)


def apply(run: Recorder, record: Record) -> None:
    fold.apply(run.state, record)
    run.commands.append(Transcribe(record))


def ask(
    run: Recorder,
    conversation: Conversation,
    call: Call,
    kind: QuestionKind,
    text: str,
    *,
    position: int | None = None,
    expires: int | None = None,
) -> None:
    # The id is derived, so that a question which a crash lost comes again under the same one.
    number, place = conversation.number, f"{conversation.replies} {call.index}"
    digest = hashlib.sha256(f"{run.state.salt} {number} {place} {call.questions_asked}".encode())
    question_id = f"q{digest.hexdigest()[:11]}"
    note_asking(run)
    add(run, records.ask(number, call.index, question_id, kind.value, text, position, expires))
    assert call.question is not None
    run.queued.events.append(ShowQuestion(call.question, call.request, conversation.address))


def note_asking(run: Recorder) -> None:
    """A message that is sent from now on closes the question or wait. Earlier ones wait (V1)."""
    if not (run.state.questions or run.state.parked):
        run.asked_at = run.stamp


def finish(
    run: Recorder,
    conversation: Conversation,
    call: Call,
    text: str,
    outcome: Outcome,
    *,
    settled: str | None = None,
    changes: Sequence[Any] = (),
    reports: list[int] | None = None,
    media: Sequence[Record] = (),
    native: str | None = None,
) -> None:
    """Give a call its result."""
    if call.earlier:
        text = wording.after_an_edit(text, call.request.arguments, outcome)
    digests: Sequence[str] = ()
    files: tuple[Media, ...] = ()
    if media:
        add_media(run, media)
        digests, files = [each["digest"] for each in media], tuple(map(media_of, media))
    record = records.result(
        conversation.number,
        call.index,
        text,
        outcome.value,
        settled=settled,
        changes=changes,
        reports=reports,
        media=digests,
        native=native,
    )
    add(run, record)
    result = ToolResult(call.request.id, call.request.name, text, outcome, media=files)
    run.queued.events.append(ShowResult(result, conversation.address))


def settle(
    run: Recorder,
    conversation: Conversation,
    call: Call,
    verdict: Settle,
    text: str,
    reason: str = "",
) -> None:
    """Give a call that does not run now its result. `text` gives way if it says too little."""
    child = None if call.child is None else run.state.conversations[call.child]
    if child is not None and child.end is None and not child.background:
        end_child(run, child, "cancelled", wording.CHILD_CLOSED)
    if verdict.outcome is Outcome.UNKNOWN:
        beneath = () if child is None else child.effects.values()
        text = wording.with_effects(wording.UNKNOWN, beneath)
    elif call.attempts and verdict.outcome is not Outcome.OK:
        text = wording.begun(verdict.outcome, call.is_resumable)
    settled = "person" if verdict.by_person else "runner"
    text = wording.with_reason(text, reason)
    finish(run, conversation, call, text, verdict.outcome, settled=settled)


def close_calls(run: Recorder, conversation: Conversation) -> None:
    """Close each open call truthfully, and all that is open beneath it."""
    for call in conversation.open_calls():
        if call.question is not None and call.question.kind is QuestionKind.PLAN:
            add(run, records.plan("reject"))
        settle(run, conversation, call, call_machine.close(call.state), wording.NOT_RUN)


def end_child(run: Recorder, child: Conversation, status: str, text: str) -> None:
    """A sub-agent is over for good, and so is all beneath it."""
    close_calls(run, child)
    for descendant in run.state.open_children(child):
        end_child(run, descendant, "cancelled", wording.PARENT_ENDED)
    if status != "completed":
        text = wording.with_effects(text, child.effects.values())
    add(run, records.child_end(child.number, status, text))
