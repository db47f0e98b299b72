"""Whether a run that was sent through a host is due (V1, V2).

The store keeps this beside the inbox, and steps it in the transaction that causes the step. So a
send, a stop and an activation's end have one order, whichever processes they come from and
whichever of those die.
"""

from enum import StrEnum
from typing import Any, NamedTuple

from statemachine import State as Place
from statemachine import StateChart

from safepoint.machines._chart import Invariant, Legality, Machine, Observation, StepInvariant, stay
from safepoint.machines.lifecycle import Status

__all__: list[str] = []

AT_ONCE = 0


class Phase(StrEnum):
    UNSERVED = "unserved"  # nothing was ever sent through a host
    RESTING = "resting"  # until its wake time, if it has one
    DUE = "due"  # it goes on from where it is; so is a run that is active
    SENT = "sent"  # due, and a message takes the place of whatever was open
    STOPPED = "stopped"  # by a person


class State(NamedTuple):
    phase: Phase = Phase.UNSERVED
    wake: int | None = None  # milliseconds since the epoch; only while resting
    sent: int = 0  # the inbox's stamp at the last send, or 0 if the run has rested since


class Send(NamedTuple):
    """A new message has joined the inbox through a host."""

    stamp: int = 1
    now: int = 0
    is_going: bool = False  # an activation is live, or the run is queued for one


class Stop(NamedTuple):
    """A person cancels or pauses the whole run."""

    pauses: bool = False


class Resume(NamedTuple):
    """An activation opens, or answers are saved for the next one."""

    expected: Phase | None = None  # what a scheduler saw when it chose to open the run
    serves: bool = False  # the answers come through a host


class Deliver(NamedTuple):
    """An activation that goes on has taken the last message that waited."""


class End(NamedTuple):
    """An activation ends, or a run that has none is given a status."""

    wake: int | None = None  # from when it is due; `AT_ONCE` for a hand-over
    after: int | None = None  # waiting messages make it due, if the last send is later than this
    closes: bool = True  # and then take the place of what is open
    has_messages: bool = False  # the store's own knowledge


class Effect(StrEnum):
    DECLINE_WRITE = "decline_write"


Result = tuple[State, tuple[Effect, ...]]


def finds_it_going(state: State, event: Send) -> bool:
    return event.is_going or (state.wake is not None and state.wake <= event.now)


def only_pauses(state: State, event: Stop) -> bool:
    return event.pauses


def is_outdated(state: State, event: Resume) -> bool:
    return event.expected is not None and event.expected is not state.phase


def comes_through_a_host(state: State, event: Resume) -> bool:
    return event.serves


def is_for_messages(state: State, event: End) -> bool:
    was_sent = event.after is not None and state.sent > event.after
    return event.has_messages and (was_sent or state.phase is Phase.SENT)


def goes_on_as_it_is(state: State, event: End) -> bool:
    if is_for_messages(state, event):
        return not event.closes and state.phase is not Phase.SENT
    return event.wake == AT_ONCE


def note_send(state: State, event: Send) -> Result:
    return State(state.phase, None, event.stamp), ()


def drop_wake(state: State, event: Any) -> Result:
    return State(state.phase, None, state.sent), ()


def rest(state: State, event: End) -> Result:
    return State(state.phase, event.wake, 0), ()


def decline(state: State, event: Resume) -> Result:
    return state, (Effect.DECLINE_WRITE,)


class Chart(StateChart[Any]):
    unserved = Place(value=Phase.UNSERVED, initial=True)
    resting = Place(value=Phase.RESTING)
    due = Place(value=Phase.DUE)
    sent = Place(value=Phase.SENT)
    stopped = Place(value=Phase.STOPPED)

    send = (
        due.from_(unserved, resting, cond=finds_it_going, on=note_send)
        | due.to(due, on=note_send)
        | sent.from_(unserved, resting, sent, stopped, on=note_send)
    )
    stop = (
        stay(unserved)
        | stay(resting, cond=only_pauses)
        | stopped.from_(resting, due, sent, stopped, on=drop_wake)
    )
    resume = (
        stay(unserved, resting, due, sent, stopped, cond=is_outdated, on=decline)
        | unserved.to(due, cond=comes_through_a_host)
        | stay(unserved)
        | due.from_(resting, due, sent, stopped, on=drop_wake)
    )
    deliver = sent.to(due) | stay(unserved, resting, due, stopped)
    end = (
        stay(unserved, stopped)
        | due.from_(resting, due, sent, cond=goes_on_as_it_is, on=drop_wake)
        | sent.from_(resting, due, sent, cond=is_for_messages, on=drop_wake)
        | resting.from_(resting, due, sent, on=rest)
    )


def due_at(state: State) -> int | None:
    """From when a host takes the run up, if it has no owner. None if it never does."""
    return AT_ONCE if state.phase in (Phase.DUE, Phase.SENT) else state.wake


def is_due(state: State, now: int) -> bool:
    time = due_at(state)
    return time is not None and time <= now


def as_listed(state: State, end: Status) -> Status:
    """The status that the store keeps after an `End`: idle exactly if the run is queued."""
    if state.phase in (Phase.DUE, Phase.SENT):
        return Status.IDLE
    return Status.SUSPENDED if state.phase is Phase.STOPPED and end is Status.IDLE else end


def observe(state: State) -> dict[str, Any]:
    """The observable fields, as JSON."""
    return {"phase": state.phase.value, "wake": state.wake, "sent": state.sent}


def _goes_on(state: State) -> bool:
    return state.phase is Phase.DUE or state.phase is Phase.SENT


def only_a_resting_run_wakes(state: State) -> bool:
    """Only a run that rests has a wake time, and that is never "at once"."""
    return state.wake is None or (state.phase is Phase.RESTING and state.wake != AT_ONCE)


def rest_forgets_the_last_send(state: State) -> bool:
    """A run that rests, or was never served, knows of no send."""
    return state.sent == 0 or _goes_on(state) or state.phase is Phase.STOPPED


def send_makes_it_due(before: State, event: Any, after: State, effects: Any) -> bool:
    """After a send the run is due. The message takes the place of what is open, unless the run
    was going on and nobody had stopped it.
    """
    if not isinstance(event, Send):
        return True
    has_woken = before.wake is not None and before.wake <= event.now
    is_halted = before.phase is Phase.STOPPED or before.phase is Phase.SENT
    was_going = before.phase is Phase.DUE or (not is_halted and (event.is_going or has_woken))
    return after == State(Phase.DUE if was_going else Phase.SENT, None, event.stamp)


def stop_ends_being_due(before: State, event: Any, after: State, effects: Any) -> bool:
    """A stop holds a served run back. Only a pause of one that rests changes nothing."""
    if not isinstance(event, Stop):
        return True
    if before.phase is Phase.UNSERVED or (before.phase is Phase.RESTING and event.pauses):
        return after == before
    return after == State(Phase.STOPPED, None, before.sent)


def overtaken_opening_is_declined(before: State, event: Any, after: State, effects: Any) -> bool:
    """A write is declined, and changes nothing, exactly if it expects another phase."""
    expected = event.expected if isinstance(event, Resume) else None
    if expected is None or expected is before.phase:
        return not effects
    return after == before and effects == (Effect.DECLINE_WRITE,)


def open_run_is_due(before: State, event: Any, after: State, effects: Any) -> bool:
    """A served run that is opened or answered is due, so that no crash can strand it."""
    if not isinstance(event, Resume) or effects:
        return True
    if before.phase is Phase.UNSERVED and not event.serves:
        return after == before
    return after == State(Phase.DUE, None, before.sent)


def delivered_message_closes_nothing(before: State, event: Any, after: State, effects: Any) -> bool:
    """Once its messages are in the history, a run that was due for them goes on where it is."""
    phase = Phase.DUE if before.phase is Phase.SENT else before.phase
    return not isinstance(event, Deliver) or after == State(phase, before.wake, before.sent)


def end_undoes_no_stop(before: State, event: Any, after: State, effects: Any) -> bool:
    """No end, not even a hand-over, makes a run due that is stopped or was never served."""
    is_held = before.phase is Phase.STOPPED or before.phase is Phase.UNSERVED
    return not (isinstance(event, End) and is_held) or after == before


def rests_unless_work_is_left(before: State, event: Any, after: State, effects: Any) -> bool:
    """After an end the run is due for the messages that count, or for a hand-over. Otherwise it
    rests until its wake time.
    """
    if not isinstance(event, End) or not (_goes_on(before) or before.phase is Phase.RESTING):
        return True
    if event.has_messages and before.phase is Phase.SENT:
        return after == before
    if event.has_messages and event.after is not None and event.after < before.sent:
        return after == State(Phase.SENT if event.closes else Phase.DUE, None, before.sent)
    if event.wake == AT_ONCE:
        return after == State(Phase.DUE, None, before.sent)
    return after == State(Phase.RESTING, event.wake, 0)


def takes_every_event(state: State, event: Any) -> bool:
    """Senders, people and owners race, so any event may meet a run in any phase."""
    return True


def due_from_its_time(state: State) -> bool:
    """A run is due at once if it goes on, and otherwise from its wake time and no sooner."""
    time = AT_ONCE if _goes_on(state) else state.wake
    if time is None:
        return due_at(state) is None and not is_due(state, 2**63)
    return due_at(state) == time and is_due(state, time) and not is_due(state, time - 1)


def idle_means_queued(state: State) -> bool:
    """A run that is due after its end is listed as idle, and a stopped one never is."""
    instead = {Status.IDLE: Status.SUSPENDED} if state.phase is Phase.STOPPED else {}
    return all(
        as_listed(state, end) is (Status.IDLE if _goes_on(state) else instead.get(end, end))
        for end in Status
    )


def reports_its_state(state: State) -> bool:
    """The report has each field as it is."""
    return observe(state) == state._asdict()


MACHINE = Machine(
    "schedule",
    Chart,
    State(),
    (Send, Stop, Resume, Deliver, End),
    (
        Invariant("V2", only_a_resting_run_wakes),
        Invariant("V1", rest_forgets_the_last_send),
        StepInvariant("V1", send_makes_it_due),
        StepInvariant("V2", stop_ends_being_due),
        StepInvariant("V2", overtaken_opening_is_declined),
        StepInvariant("V2", open_run_is_due),
        StepInvariant("V1", delivered_message_closes_nothing),
        StepInvariant("V2", end_undoes_no_stop),
        StepInvariant("V1", rests_unless_work_is_left),
        Legality("V1", takes_every_event),
        Observation("V2", due_from_its_time),
        Observation("V2", idle_means_queued),
        Observation("V1", reports_its_state),
    ),
)
initial = MACHINE.initial
step = MACHINE.step
