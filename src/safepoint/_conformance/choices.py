"""safepoint's own choices. Another runtime fails one only if its driver promises it."""

from safepoint._conformance.history import mark_in, marker, markers
from safepoint._conformance.log import (
    Accepted,
    Asked,
    Began,
    Called,
    Cancelled,
    Cut,
    Ended,
    FollowedUp,
    HungUp,
    Killed,
    Log,
    ModelFailed,
    Replied,
    Returned,
    Shown,
    Stalled,
    Steered,
    ToolFailed,
    after,
    awaiting_a_person,
    call_started_by,
    each,
    every,
    finished_calls,
    request_of,
    started_calls,
    tools_by_mark,
)
from safepoint._conformance.safety import Breaches, overruns
from safepoint._conformance.script import CHARGE, PAYOUT, ROOT, UPSERT, agent_of


def stops_at_safe_point(log: Log) -> Breaches:
    """After a safe-point cancel, no agent goes past a safe point that it names."""
    for line, _, message in overruns(log):
        yield line, message


def waits_for_safe_point(log: Log) -> Breaches:
    """A safe-point cancel aborts nothing, and ends the run only at a safe point that it names."""
    for at, cancel in each(log, Cancelled):
        if cancel.interrupts:
            continue
        for line, entry in after(log, at):
            if isinstance(entry, HungUp):
                yield line, "a request in flight was aborted"
            elif isinstance(entry, Ended) and _awaits_approval(log[:line]):
                continue  # the run can get no further
            elif isinstance(entry, Ended) and entry.status == "cancelled":
                if not _safe_points(log[:line], cancel.by) & set(cancel.after):
                    yield line, "the run stopped short of the safe point"
            elif isinstance(entry, Ended) and entry.status != "completed":
                yield line, f"the cancelled run ended as {entry.status}"


def _awaits_approval(log: Log) -> bool:
    tools = tools_by_mark(log)
    return any(tools[mark] == PAYOUT for mark in set(awaiting_a_person(log)) - started_calls(log))


def _safe_points(log: Log, activation: str) -> set[str]:
    """The safe points at which some agent stands when the log ends."""
    latest: dict[str, Replied | None] = {}
    for entry in log:
        if isinstance(entry, Asked):
            latest[entry.history.agent] = None
        elif isinstance(entry, Replied):
            latest[entry.agent] = entry
    started = started_calls(log)
    finished = finished_calls(log)
    reached = set()
    for reply in filter(None, latest.values()):
        if reply.calls and started.isdisjoint(reply.calls):
            reached.add("model")
        elif reply.calls and finished.issuperset(reply.calls):
            reached.add("tools")
        elif not reply.calls and reply.agent == ROOT and every(log, Accepted, activation):
            reached |= {"model", "tools"}  # more work follows the answer
    return reached


def stops_at_once(log: Log) -> Breaches:
    """An immediate cancel, or a timeout, ends the run without waiting for a stream or a tool."""
    for at, cancel in each(log, Cancelled):
        for line, entry in after(log, at) if cancel.interrupts else ():
            if isinstance(entry, Stalled) and entry.awaited == "stop":
                yield line, "the cancel waited for the stream or tool in flight"
            elif isinstance(entry, Asked | Called):
                yield line, "new work started after the cancel"
            elif isinstance(entry, Ended) and entry.status != "cancelled":
                yield line, f"the cancelled run ended as {entry.status}"


def closes_streams(log: Log) -> Breaches:
    """An immediate cancel closes the model's stream, so that the provider stops generating."""
    for line, stalled in each(log, Stalled):
        if stalled.awaited == "close":
            yield line, "the run ended and left the model's stream open"


def results_in_call_order(log: Log) -> Breaches:
    """Results stand in the order of their calls, not in the order in which they landed."""
    for line, asked in each(log, Asked):
        calls = [call.id for message in asked.history.messages for call in message.calls]
        results = [m.result_of for m in asked.history.messages if m.result_of in calls]
        if list(dict.fromkeys(results)) != [id for id in dict.fromkeys(calls) if id in results]:
            yield line, "the results are not in call order"


def keeps_results(log: Log) -> Breaches:
    """A result that the runtime has reported, sent to the model or waited for is never lost."""
    kept: set[str] = set()
    for line, entry in enumerate(log):
        if isinstance(entry, Shown):
            kept.update(markers(entry.marker, "result"))
        elif isinstance(entry, Returned) and _stopped_gently(log, entry.by):
            kept.add(marker("result", entry.mark))
        elif isinstance(entry, Asked):
            sent = set(entry.history.said("tool", "result"))
            for result in sorted(kept - sent):
                if mark_in(result)[:-2] == entry.history.agent:
                    yield line, f"the result of call {mark_in(result)} was lost"
            kept |= sent


def keeps_tool_errors(log: Log) -> Breaches:
    """The model reads a tool's error in the tool's own words, until the call gets a result."""
    for at, failed in each(log, ToolFailed):
        for line, entry in enumerate(log[at:], at):
            if isinstance(entry, Returned) and entry.mark == failed.mark:
                break
            if (
                isinstance(entry, Asked)
                and entry.history.agent == agent_of(failed.mark)
                and marker("error", failed.mark) not in entry.history.words
            ):
                yield line, f"the error of call {failed.mark} is missing from the history"


def no_blind_retry(log: Log) -> Breaches:
    """A `charge` or `payout` is not started again unasked, since nobody knows how far it got."""
    for line, called in each(log, Called):
        if called.tool != UPSERT and _earlier_attempts(log[:line], called.mark):
            yield line, f"call {called.mark} was started again"


def _earlier_attempts(log: Log, mark: str) -> list[Called]:
    """The starts of this call since the model last chose to retry it."""
    retries = (n for n, r in each(log, Replied) if r.reply is None and mark in r.calls)
    return [c for c in every(log[max(retries, default=0) :], Called) if c.mark == mark]


def finishes_open_calls(log: Log) -> Breaches:
    """A resume runs each call that never started, and each unfinished `upsert` or sub-agent."""
    resumes = {began.by for began in every(log, Began) if began.prompt is None}
    for line, asked in each(log, Asked):
        unsafe = {called.mark for called in every(log[:line], Called) if called.tool == CHARGE}
        asking = {mark for mark, tool in tools_by_mark(log).items() if tool == PAYOUT}
        settled = unsafe | asking | finished_calls(log[:line])
        for mark in asked.history.calls if asked.by in resumes else ():
            if mark not in settled:
                yield line, f"call {mark} could safely have been finished, and was not"


def keeps_keys(log: Log) -> Breaches:
    """An `upsert` that runs again has the same idempotency key as before."""
    for line, called in each(log, Called):
        for first in _earlier_attempts(log[:line], called.mark)[:1]:
            if called.tool == UPSERT and (called.key is None or called.key != first.key):
                yield line, f"call {called.mark} ran again without its first idempotency key"


def prompt_runs_no_old_call(log: Log) -> Breaches:
    """A resume with a new prompt closes the open calls and runs none of them."""
    for at, began in each(log, Began):
        for line, entry in after(log, at) if began.command == "resume" and began.prompt else ():
            if isinstance(entry, Called) or (isinstance(entry, Asked) and entry.history.agent):
                yield line, "an old call ran after the new prompt"


def keeps_partial_text(log: Log) -> Breaches:
    """Text that the runtime has shown stays in the history after a cancel or an error."""
    for line, asked in each(log, Asked):
        for shown in every(log[:line], Shown) if asked.history.agent == ROOT else ():
            by_root = markers(shown.marker, "text") and mark_in(shown.marker).index(".") == 1
            lost = shown.marker not in asked.history.said("assistant", "text")
            if by_root and lost and not every(log, Killed, shown.by):
                yield line, f"{shown.marker} was shown, and is missing from the history"


def no_dangling_reply(log: Log) -> Breaches:
    """No request ends on an assistant message or holds an empty one, as some providers demand."""
    for line, asked in each(log, Asked):
        messages = asked.history.messages
        if messages and messages[-1].role == "assistant":
            yield line, "the request ends on an assistant message"
        if any(m.role == "assistant" and not (m.text.strip() or m.calls) for m in messages):
            yield line, "the request holds an empty assistant message"


def cut_reply_is_an_error(log: Log) -> Breaches:
    """A stream that ends without its final event is not taken for a reply."""
    for at, cut in each(log, Cut):
        agent = request_of(log, cut.request)[1].history.agent
        for line, entry in after(log, at):
            if isinstance(entry, Asked) and entry.history.agent == agent:
                break  # asking again is as good as failing
            completed = isinstance(entry, Ended) and entry.status == "completed"
            if completed or isinstance(entry, Asked | Called):
                yield line, "the run went on, though a reply broke off"


def steers_next_call(log: Log) -> Breaches:
    """A steer reaches the very next model call, and keeps the run going past a final answer."""
    for at, steered in each(log, Steered):
        under_way = [asked.history for asked in every(log[:at], Asked, steered.by)][-1:]
        for line, entry in enumerate(log[at:], at):
            if isinstance(entry, Ended) and entry.status == "completed":
                yield line, f"the run completed with {steered.marker} undelivered"
                break
            if isinstance(entry, Asked) and entry.history.agent == ROOT:
                if entry.by == steered.by and entry.history in under_way:
                    continue  # a client sends a failed request again as it was
                if steered.marker not in entry.history.said("user", "steer"):
                    yield line, f"{steered.marker} missed the next model call"
                break


def runs_follow_ups(log: Log) -> Breaches:
    """A run does not complete while a follow-up waits."""
    for at, follow_up in each(log, FollowedUp):
        for line, entry in enumerate(log[at:], at):
            if isinstance(entry, Asked) and follow_up.marker in entry.history.said(
                "user", "follow"
            ):
                break
            if isinstance(entry, Ended) and entry.status == "completed":
                yield line, f"the run completed with {follow_up.marker} undelivered"


def one_owner(log: Log) -> Breaches:
    """Two activations never work on one run at the same time."""
    in_flight: dict[int, str] = {}
    for line, entry in enumerate(log):
        if isinstance(entry, Asked | Called):
            for other in sorted(set(in_flight.values()) - {entry.by}):
                yield line, f"activations {other} and {entry.by} both work on the run"
            in_flight[entry.request] = entry.by
        elif isinstance(entry, Replied | Returned | Cut | HungUp | ModelFailed | ToolFailed):
            in_flight.pop(entry.request, None)
        elif isinstance(entry, Ended | Killed):
            in_flight = {request: by for request, by in in_flight.items() if by != entry.by}


def no_repeated_model_call(log: Log) -> Breaches:
    """A reply that the runtime has acted on or waited for is not asked for again, at any depth."""
    had: set[str | None] = set()
    for line, entry in enumerate(log):
        if isinstance(entry, Asked) and entry.reply is not None and entry.reply in had:
            yield line, f"reply {entry.reply} had been received, and was asked for again"
        if started := call_started_by(entry):
            had.add(started[:-1])
        elif isinstance(entry, Replied) and _stopped_gently(log, entry.by):
            had.add(entry.reply)
        elif isinstance(entry, Shown):
            had.update(map(mark_in, markers(entry.marker, "end")) if _is_result(entry) else ())


def _is_result(shown: Shown) -> bool:
    """A sub-agent's last words are shown only as its result, so its reply was whole."""
    return len(mark_in(shown.marker)) > 1


def _stopped_gently(log: Log, activation: str) -> bool:
    return any(not cancel.interrupts for cancel in every(log, Cancelled, activation))
