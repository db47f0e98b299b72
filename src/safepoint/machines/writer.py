"""The write pipeline of one activation (H2, H9): one write at a time, and one more after a failure.

Records that are made while a write is under way share the next one. A write that failed may have
landed all the same, so nothing is written until the journal has been read back. One last write
then keeps the results of the tools that finished meanwhile. If the failed write is still on its
way, the store refuses whichever of the two comes second.
"""

from enum import StrEnum
from typing import Any, NamedTuple

from statemachine import State as Place
from statemachine import StateChart

from safepoint.machines._chart import (
    Invariant,
    Legality,
    Machine,
    Observation,
    StepInvariant,
    cached,
    stay,
)

__all__: list[str] = []


class Phase(StrEnum):
    IDLE = "idle"
    DUE = "due"  # a write is offered, and takes all that is queued when it begins
    WRITING = "writing"
    IN_DOUBT = "in_doubt"
    READING = "reading"
    CLOSED = "closed"


class State(NamedTuple):
    phase: Phase = Phase.IDLE
    again: bool = False  # another write is wanted; false unless writing
    last: bool = False  # a write has failed, so a second failure closes the pipeline


class Want(NamedTuple):
    """Somebody needs the queued records saved."""


class Begin(NamedTuple):
    """The offered write begins."""


class Accept(NamedTuple):
    """The store has committed the write."""


class Decline(NamedTuple):
    """The store has changed nothing, because a condition of the write did not hold."""

    awaited: bool = False  # somebody waits for the other records in it


class Fail(NamedTuple):
    """The store has raised."""

    ownership_lost: bool = False


class Read(NamedTuple):
    """All work is over, so it is time to find out what became of the failed write."""


class Find(NamedTuple):
    """The journal was read, and the run is still this owner's."""

    landed: bool


class GiveUp(NamedTuple):
    """The journal could not be read, or the run is another's."""


class Effect(StrEnum):
    OFFER = "offer"
    COUNT = "count"  # the write's records are durable
    REQUEUE = "requeue"  # they are not, and go back to the head of the queue
    READ_BACK = "read_back"


_BROKEN = (Phase.IN_DOUBT, Phase.READING, Phase.CLOSED)

Result = tuple[State, tuple[Effect, ...]]


def is_wanted_again(state: State, event: Accept | Decline) -> bool:
    return state.again or (isinstance(event, Decline) and event.awaited)


def is_hopeless(state: State, event: Fail) -> bool:
    return state.last or event.ownership_lost


def has_landed(state: State, event: Find) -> bool:
    return event.landed


def offer(state: State, event: Want) -> Result:
    return state, (Effect.OFFER,)


def remember(state: State, event: Want) -> Result:
    return State(state.phase, True, state.last), ()


def count(state: State, event: Accept | Find) -> Result:
    return state, (Effect.COUNT,)


def count_and_offer(state: State, event: Accept) -> Result:
    return State(state.phase, False, state.last), (Effect.COUNT, Effect.OFFER)


def requeue(state: State, event: Decline | Find) -> Result:
    return state, (Effect.REQUEUE,)


def requeue_and_offer(state: State, event: Decline) -> Result:
    return State(state.phase, False, state.last), (Effect.REQUEUE, Effect.OFFER)


def note_failure(state: State, event: Fail) -> Result:
    return State(state.phase, False, True), ()


def read_back(state: State, event: Read) -> Result:
    return state, (Effect.READ_BACK,)


class Chart(StateChart[Any]):
    idle = Place(value=Phase.IDLE, initial=True)
    due = Place(value=Phase.DUE)
    writing = Place(value=Phase.WRITING)
    in_doubt = Place(value=Phase.IN_DOUBT)
    reading = Place(value=Phase.READING)
    closed = Place(value=Phase.CLOSED)

    want = (
        idle.to(due, on=offer)
        | writing.to(writing, on=remember)
        | stay(due, in_doubt, reading, closed)
    )
    begin = due.to(writing)
    accept = writing.to(due, cond=is_wanted_again, on=count_and_offer) | writing.to(idle, on=count)
    decline = writing.to(due, cond=is_wanted_again, on=requeue_and_offer) | writing.to(
        idle, on=requeue
    )
    fail = writing.to(closed, cond=is_hopeless, on=note_failure) | writing.to(
        in_doubt, on=note_failure
    )
    read = in_doubt.to(reading, on=read_back)
    find = reading.to(idle, cond=has_landed, on=count) | reading.to(idle, on=requeue)
    give_up = reading.to(closed)


def is_broken(state: State) -> bool:
    """Whether it is no use to wait for a save."""
    return state.phase in _BROKEN


def observe(state: State) -> dict[str, Any]:
    """The observable fields, as JSON."""
    return {"phase": state.phase.value, "again": state.again, "last": state.last}


def flags_fit_the_phase(state: State) -> bool:
    """A wish for another write is kept only during one, and a broken pipeline knows why."""
    return (not state.again or state.phase is Phase.WRITING) and (
        state.last or not is_broken(state)
    )


def counts_only_what_landed(before: State, event: Any, after: State, effects: Any) -> bool:
    """Records are durable exactly when the store accepted them, or they were found in it."""
    landed = isinstance(event, Accept) or (isinstance(event, Find) and event.landed)
    return (Effect.COUNT in effects) == landed


def one_write_at_a_time(before: State, event: Any, after: State, effects: Any) -> bool:
    """A write is offered exactly when one falls due, and never while another may still land."""
    falls_due = after.phase is Phase.DUE and before.phase is not Phase.DUE
    return (Effect.OFFER in effects) == falls_due and not (falls_due and is_broken(before))


def unsaved_records_go_back(before: State, event: Any, after: State, effects: Any) -> bool:
    """Records that were declined or not found are queued again, once, and before any offer."""
    missing = isinstance(event, Decline) or (isinstance(event, Find) and not event.landed)
    ordered = len(effects) == len(set(effects)) and Effect.OFFER not in effects[:-1]
    return (Effect.REQUEUE in effects) == missing and ordered


def wanted_write_is_made(before: State, event: Any, after: State, effects: Any) -> bool:
    """Until a failure, a write that is wanted falls due as soon as no other is under way."""
    if is_broken(before) or isinstance(event, Fail):
        return after.phase is not Phase.DUE and after.phase is not Phase.WRITING
    wanted = (
        before.again or isinstance(event, Want) or (isinstance(event, Decline) and event.awaited)
    )
    if isinstance(event, Begin) or (before.phase is Phase.WRITING and isinstance(event, Want)):
        return after.phase is Phase.WRITING and after.again == wanted
    return after.phase is (Phase.DUE if wanted else Phase.IDLE)


def failed_write_is_read_back(before: State, event: Any, after: State, effects: Any) -> bool:
    """A failed write is in doubt until it has been read back. No failure is forgotten."""
    waits = isinstance(event, Want)
    failed = isinstance(event, Fail) and after.phase is not Phase.CLOSED
    reads = isinstance(event, Read)
    return (
        after.last == (before.last or isinstance(event, Fail))
        and (after.phase is Phase.IN_DOUBT)
        == (failed or (waits and before.phase is Phase.IN_DOUBT))
        and (after.phase is Phase.READING) == (reads or (waits and before.phase is Phase.READING))
        and (Effect.READ_BACK in effects) == reads
    )


def closes_only_for_cause(before: State, event: Any, after: State, effects: Any) -> bool:
    """A second failure, lost ownership or an unreadable journal closes the pipeline, for good."""
    hopeless = isinstance(event, Fail) and (before.last or event.ownership_lost)
    closed = before.phase is Phase.CLOSED or hopeless or isinstance(event, GiveUp)
    return (after.phase is Phase.CLOSED) == closed


def answers_follow_their_requests(state: State, event: Any) -> bool:
    """A write may always be wanted. It begins once offered, and has one outcome once begun."""
    return (
        isinstance(event, Want)
        or (state.phase is Phase.DUE and isinstance(event, Begin))
        or (state.phase is Phase.WRITING and isinstance(event, Accept | Decline | Fail))
        or (state.phase is Phase.IN_DOUBT and isinstance(event, Read))
        or (state.phase is Phase.READING and isinstance(event, Find | GiveUp))
    )


def is_broken_unless_it_can_write(state: State) -> bool:
    """Waiting for a save is of use exactly while the pipeline is idle, or has a write in hand."""
    return is_broken(state) != (state.phase in (Phase.IDLE, Phase.DUE, Phase.WRITING))


def reports_its_state(state: State) -> bool:
    """The report has each field as it is."""
    return observe(state) == state._asdict()


MACHINE = Machine(
    "writer",
    Chart,
    State(),
    (Want, Begin, Accept, Decline, Fail, Read, Find, GiveUp),
    (
        Invariant("H9", flags_fit_the_phase),
        StepInvariant("H2", counts_only_what_landed),
        StepInvariant("H9", one_write_at_a_time),
        StepInvariant("H2", unsaved_records_go_back),
        StepInvariant("H2", wanted_write_is_made),
        StepInvariant("H9", failed_write_is_read_back),
        StepInvariant("H9", closes_only_for_cause),
        Legality("H2", answers_follow_their_requests),
        Observation("H9", is_broken_unless_it_can_write),
        Observation("H9", reports_its_state),
    ),
)
initial = MACHINE.initial
step = MACHINE.step
cached_step = cached(step)
