"""What a process with no activation decides about a run, from what the store shows (O4, D3, K9)."""

from collections.abc import Callable, Iterable
from enum import StrEnum

from safepoint._engine import alarms, answers, opening, recording, serving
from safepoint._engine.activation import Recorder
from safepoint._engine.children import outcome_of
from safepoint._engine.inputs import Answers, Now
from safepoint._engine.requests import StopRequest
from safepoint._engine.state import ChildEnd, Conversation, State
from safepoint._journal import letters, records
from safepoint._journal.records import Record
from safepoint._messages import Address
from safepoint.machines import lifecycle, schedule
from safepoint.machines.cancel import CancelOutcome
from safepoint.machines.lifecycle import Status

# For a signal's write that has a status, even if the run is not served: a send may come first.
WOKEN = schedule.End(schedule.AT_ONCE)


class Route(StrEnum):
    DEQUEUE = "dequeue"  # the run waits for a worker, and has no activation to end
    END_WAIT = "end_wait"  # it is suspended, and a signal or a time may wake it
    END_LOST = "end_lost"  # its owner has died, and a scheduler would take it up
    POST = "post"
    NOBODY = "nobody"


def live_token(status: str, owner: int | None) -> int | None:
    return owner if status in lifecycle.ACTIVE else None


def route(status: str, owner: int | None, asked: StopRequest, child: Conversation | None) -> Route:
    """How a request reaches the run, or one of its sub-agents."""
    if asked.cancels and child is None:
        if status == Status.IDLE:
            return Route.DEQUEUE
        if status == Status.SUSPENDED:
            return Route.END_WAIT
        if is_lost(status, owner):
            return Route.END_LOST
    if live_token(status, owner) is None or (child is not None and child.end is not None):
        return Route.NOBODY
    return Route.POST


def is_lost(status: str, owner: int | None) -> bool:
    return status in lifecycle.ACTIVE and owner is None


def end_lost(state: State, now: Now) -> list[Record]:
    """The records by which a cancel ends a lost activation, so that the run is not due (V2)."""
    run = Recorder(state, now)
    opening.take_over(run, False, "")
    return run.queued.records


def is_still_stopped(served: schedule.State) -> bool:
    """False if a send or an answer has come since the stop, which must then do no more."""
    return served.phase is schedule.Phase.STOPPED


def would_wake(status: str, state: State) -> bool:
    """Whether a signal or a time would make this run due, so that a cancel has to end that."""
    is_waiting = status == Status.SUSPENDED and state.is_waiting
    return is_waiting and (bool(state.parked) or alarms.wake_time(state) is not None)


def add_signal(
    status: str, state: State, now: Now, signal_id: str, name: str, value: str
) -> tuple[list[Record], str | None]:
    """The records and the status that give a signal to a run with no owner."""
    run = Recorder(state, now)
    if signal_id not in state.signals:
        recording.add(run, records.signal(now.wall, signal_id, name, value))
    wakes = status == Status.SUSPENDED and alarms.wake_time(state) == alarms.AT_ONCE
    return run.queued.records, Status.IDLE.value if wakes else None


def check_answers(
    state: State, served: schedule.State, now: Now, given: Answers, has_idle_messages: bool
) -> None:
    if serving.is_superseded(served) or serving.is_to_be_closed(served, has_idle_messages):
        raise answers.superseded()
    answers.check_all(Recorder(state, now), given)


def answer_letter(given: Answers, served: schedule.State = schedule.initial) -> bytes:
    encoded = {name: answers.encode(each) for name, each in given.items()}
    return letters.answers(encoded, served.sent)


def cancel_letter(asked: StopRequest, address: Address) -> bytes:
    return letters.cancel(asked.mode.value, asked.timeout, asked.recursive, asked.cancels, address)


def find_answer(
    written: Iterable[Record], token: int | None, wanted: Callable[[Record], bool]
) -> tuple[Record | None, bool]:
    """The first wanted record that this owner wrote, and whether another has written since."""
    found = None
    for record in written:
        if record["k"] == "restore" or record.get("token", token) != token:
            return found, True
        if found is None and wanted(record):
            found = record
    return found, False


def ends(child: Conversation | None, record: Record) -> bool:
    """An owner's first write may hold the end of the one before it, which was lost."""
    if child is not None:
        return bool(record["k"] == "child_end" and record["n"] == child.number)
    return bool(record["k"] == "end" and record.get("reason") != "owner_lost")


def outcome(end: Record | None) -> CancelOutcome:
    if end is not None and end["k"] == "child_end":
        return outcome_of(ChildEnd(end["status"], end["text"]))
    return CancelOutcome((end or {}).get("outcome", CancelOutcome.ALREADY_ENDED))


def is_finished(status: str, has_messages: bool) -> bool:
    """Whether a run that nobody else can ask for may be forgotten at once."""
    return status == Status.COMPLETED and not has_messages
