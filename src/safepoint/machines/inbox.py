"""The inbox (Q1, Q4): a letter gets in once, and leaves once.

The machine is the life of one letter id in one run. A letter is a message for the history, or a
control letter for one activation. Each kind has an allowance of its own, so a full message queue
cannot lock a cancel out. A write is declined if any letter that it concerns declines it.
"""

from enum import StrEnum
from typing import Any, NamedTuple

from statemachine import State as Place
from statemachine import StateChart

from safepoint.machines._chart import Invariant, Legality, Machine, Observation, StepInvariant

__all__ = [
    "Complete",
    "Disown",
    "Effect",
    "Post",
    "Put",
    "Take",
    "Withdraw",
    "initial",
    "observe",
    "step",
]

MAX_WAITING = 1000
MAX_BYTES = 1024 * 1024


class Phase(StrEnum):
    ABSENT = "absent"
    WAITING = "waiting"
    DELIVERED = "delivered"
    WITHDRAWN = "withdrawn"


class State(NamedTuple):
    phase: Phase = Phase.ABSENT
    control: bool = False  # false unless waiting


class Post(NamedTuple):
    """Someone sends the letter."""

    control: bool = False
    size: int = 0  # in bytes
    waiting: int = 0  # the letters of its kind that wait already
    reaches: bool = False  # the activation that it is for is there


class Put(NamedTuple):
    """The owner restores the message from a checkpoint."""


class Take(NamedTuple):
    """The owner writes the letter into the journal."""


class Withdraw(NamedTuple):
    """Someone asks for the letter back."""


class Complete(NamedTuple):
    """The owner wants to complete the run."""


class Disown(NamedTuple):
    """The run's owner has gone."""


class Effect(StrEnum):
    KEEP = "keep"
    REMOVE = "remove"
    REFUSE_SIZE = "refuse_size"
    REFUSE_COUNT = "refuse_count"
    DECLINE_WRITE = "decline_write"


Result = tuple[State, tuple[Effect, ...]]


def is_too_large(state: State, event: Post) -> bool:
    return event.size > MAX_BYTES


def misses_its_activation(state: State, event: Post) -> bool:
    return event.control and not event.reaches


def is_one_too_many(state: State, event: Post) -> bool:
    return event.waiting >= MAX_WAITING


def is_control(state: State, event: Complete | Disown) -> bool:
    return state.control


def refuse_size(state: State, event: Post) -> Result:
    return state, (Effect.REFUSE_SIZE,)


def refuse_count(state: State, event: Post) -> Result:
    return state, (Effect.REFUSE_COUNT,)


def admit(state: State, event: Post) -> Result:
    return state._replace(control=event.control), (Effect.KEEP,)


def restore(state: State, event: Put) -> Result:
    return state._replace(control=False), (Effect.KEEP,)


def remove(state: State, event: Take | Withdraw | Disown) -> Result:
    return state._replace(control=False), (Effect.REMOVE,)


def decline(state: State, event: Take | Complete) -> Result:
    return state, (Effect.DECLINE_WRITE,)


class Chart(StateChart[Any]):
    absent = Place(value=Phase.ABSENT, initial=True)
    waiting = Place(value=Phase.WAITING)
    delivered = Place(value=Phase.DELIVERED)
    withdrawn = Place(value=Phase.WITHDRAWN)

    post = (
        absent.to(absent, cond=is_too_large, on=refuse_size)
        | absent.to(absent, cond=misses_its_activation)
        | absent.to(absent, cond=is_one_too_many, on=refuse_count)
        | absent.to(waiting, on=admit)
        | waiting.to(waiting)
        | delivered.to(delivered)
        | withdrawn.to(withdrawn)
    )
    put = waiting.from_(absent, waiting, delivered, withdrawn, on=restore)
    take = (
        absent.to(absent, on=decline)
        | waiting.to(delivered, on=remove)
        | delivered.to(delivered, on=decline)
        | withdrawn.to(withdrawn, on=decline)
    )
    withdraw = (
        absent.to(absent)
        | waiting.to(withdrawn, on=remove)
        | delivered.to(delivered)
        | withdrawn.to(withdrawn)
    )
    complete = (
        absent.to(absent)
        | waiting.to(waiting, cond=is_control)
        | waiting.to(waiting, on=decline)
        | delivered.to(delivered)
        | withdrawn.to(withdrawn)
    )
    disown = (
        absent.to(absent)
        | waiting.to(withdrawn, cond=is_control, on=remove)
        | waiting.to(waiting)
        | delivered.to(delivered)
        | withdrawn.to(withdrawn)
    )


def observe(state: State) -> dict[str, Any]:
    """The observable fields, as JSON."""
    return {"phase": state.phase.value, "control": state.control}


def kind_is_known_only_while_waiting(state: State) -> bool:
    """Of a letter that has left, only the id is remembered."""
    return state.phase is Phase.WAITING or not state.control


def repeated_id_changes_nothing(before: State, event: Any, after: State, effects: Any) -> bool:
    """An id is never forgotten, and posting it again does nothing."""
    if before.phase is Phase.ABSENT:
        return True
    repeated = isinstance(event, Post)
    return after.phase is not Phase.ABSENT and (not repeated or (after == before and not effects))


def delivered_once(before: State, event: Any, after: State, effects: Any) -> bool:
    """A take passes exactly when the letter waits, and only a restore brings a letter back."""
    if isinstance(event, Take):
        if before.phase is Phase.WAITING:
            return after.phase is Phase.DELIVERED and Effect.DECLINE_WRITE not in effects
        return after == before and Effect.DECLINE_WRITE in effects
    if isinstance(event, Put):
        return after.phase is Phase.WAITING and not after.control
    has_left = before.phase is Phase.DELIVERED or before.phase is Phase.WITHDRAWN
    return after == before if has_left else after.phase is not Phase.DELIVERED


def leaves_only_for_cause(before: State, event: Any, after: State, effects: Any) -> bool:
    """A message waits until it is taken or withdrawn; a control letter also goes with its owner."""
    cause = isinstance(event, Take | Withdraw) or (before.control and isinstance(event, Disown))
    leaves = before.phase is Phase.WAITING and cause
    if leaves:
        has_left = after.phase is Phase.DELIVERED or after.phase is Phase.WITHDRAWN
        return has_left and Effect.REMOVE in effects
    return Effect.REMOVE not in effects and (isinstance(event, Post | Put) or after == before)


def admitted_within_limits(before: State, event: Any, after: State, effects: Any) -> bool:
    """A new letter is kept exactly when it fits and can arrive. No message is dropped silently."""
    if not (isinstance(event, Post) and before.phase is Phase.ABSENT):
        return (Effect.KEEP in effects) == isinstance(event, Put)
    fits = event.size <= MAX_BYTES and event.waiting < MAX_WAITING
    if fits and (event.reaches or not event.control):
        return after == State(Phase.WAITING, event.control) and Effect.KEEP in effects
    refused = Effect.REFUSE_SIZE in effects or Effect.REFUSE_COUNT in effects
    missed = event.control and not event.reaches
    return after == before and Effect.KEEP not in effects and (refused or missed)


def message_holds_completion(before: State, event: Any, after: State, effects: Any) -> bool:
    """A waiting message declines a completing write, and no other letter does."""
    if not isinstance(event, Complete):
        return isinstance(event, Take) or Effect.DECLINE_WRITE not in effects
    holds = before.phase is Phase.WAITING and not before.control
    return after == before and (Effect.DECLINE_WRITE in effects) == holds


def refusal_names_its_cause(before: State, event: Any, after: State, effects: Any) -> bool:
    """A new letter is refused for its size, or else for a full queue that it would have joined."""
    is_new = isinstance(event, Post) and before.phase is Phase.ABSENT
    too_large = is_new and event.size > MAX_BYTES
    would_join = is_new and not too_large and (event.reaches or not event.control)
    return (
        (Effect.REFUSE_SIZE in effects) == too_large
        and (Effect.REFUSE_COUNT in effects) == (would_join and event.waiting >= MAX_WAITING)
        and len(effects) <= 1
    )


def takes_every_event(state: State, event: Any) -> bool:
    """Senders and owners race, so any event may meet a letter in any phase."""
    return True


def reports_its_state(state: State) -> bool:
    """The report has each field as it is."""
    return observe(state) == state._asdict()


MACHINE = Machine(
    "inbox",
    Chart,
    State(),
    (Post, Put, Take, Withdraw, Complete, Disown),
    (
        Invariant("Q1", kind_is_known_only_while_waiting),
        StepInvariant("Q1", repeated_id_changes_nothing),
        StepInvariant("Q1", delivered_once),
        StepInvariant("Q4", leaves_only_for_cause),
        StepInvariant("Q4", admitted_within_limits),
        StepInvariant("Q4", message_holds_completion),
        StepInvariant("Q4", refusal_names_its_cause),
        Legality("Q4", takes_every_event),
        Observation("Q4", reports_its_state),
    ),
)
initial = MACHINE.initial
step = MACHINE.step
