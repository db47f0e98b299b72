"""Ownership (O1-O4): one owner at a time, known by a fencing token that only rises.

An owner holds a lock, which ends when its process dies, or a lease, which ends when it is not
renewed in time. A store tells the machine of a death or of the time before any other event. Times
are integers in any one unit.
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
)

__all__ = [
    "Acquire",
    "Address",
    "Die",
    "Effect",
    "Release",
    "Renew",
    "Save",
    "Tick",
    "initial",
    "observe",
    "step",
]


class Phase(StrEnum):
    FREE = "free"
    LOCKED = "locked"
    LEASED = "leased"


class State(NamedTuple):
    phase: Phase = Phase.FREE
    token: int = 0  # the owner's, or else the last owner's
    expires: int = 0  # zero unless leased


class Acquire(NamedTuple):
    """Someone wants to start the run (`create`) or to resume it."""

    create: bool = False
    exists: bool = False
    floor: int = 0  # the token must pass this too, so that a deleted run's are not used again
    lease: int = 0  # zero or less: a lock
    now: int = 0


class Renew(NamedTuple):
    """The holder of this token wants its lease to last until then."""

    token: int
    until: int


class Save(NamedTuple):
    """The holder of this token wants to write."""

    token: int


class Release(NamedTuple):
    """The holder of this token gives the run up."""

    token: int


class Address(NamedTuple):
    """A letter is sent to the activation with this token. `active` is of the run's last status."""

    token: int
    active: bool


class Die(NamedTuple):
    """The owner's process is gone."""


class Tick(NamedTuple):
    """The store's clock has reached `now`."""

    now: int


class Effect(StrEnum):
    GRANT = "grant"
    REFUSE_BUSY = "refuse_busy"
    REFUSE_EXISTS = "refuse_exists"
    REFUSE_UNKNOWN = "refuse_unknown"
    FENCE = "fence"
    REACH = "reach"
    DISOWN = "disown"


Result = tuple[State, tuple[Effect, ...]]


def starts_again(state: State, event: Acquire) -> bool:
    return event.create and event.exists


def resumes_nothing(state: State, event: Acquire) -> bool:
    return not event.create and not event.exists


def wants_lease(state: State, event: Acquire) -> bool:
    return event.lease > 0


def is_owner(state: State, event: Renew | Save | Release) -> bool:
    return event.token == state.token


def names_the_activation(state: State, event: Address) -> bool:
    return event.active and event.token == state.token


def has_expired(state: State, event: Tick) -> bool:
    return event.now >= state.expires


def refuse_busy(state: State, event: Acquire) -> Result:
    return state, (Effect.REFUSE_BUSY,)


def refuse_exists(state: State, event: Acquire) -> Result:
    return state, (Effect.REFUSE_EXISTS,)


def refuse_unknown(state: State, event: Acquire) -> Result:
    return state, (Effect.REFUSE_UNKNOWN,)


def grant_lock(state: State, event: Acquire) -> Result:
    return state._replace(token=max(state.token, event.floor) + 1), (Effect.GRANT,)


def grant_lease(state: State, event: Acquire) -> Result:
    granted, effects = grant_lock(state, event)
    return granted._replace(expires=event.now + event.lease), effects


def extend(state: State, event: Renew) -> Result:
    return state._replace(expires=max(state.expires, event.until)), ()


def fence(state: State, event: Renew | Save) -> Result:
    return state, (Effect.FENCE,)


def reach(state: State, event: Address) -> Result:
    return state, (Effect.REACH,)


def disown(state: State, event: Release | Die | Tick) -> Result:
    return state._replace(expires=0), (Effect.DISOWN,)


class Chart(StateChart[Any]):
    free = Place(value=Phase.FREE, initial=True)
    locked = Place(value=Phase.LOCKED)
    leased = Place(value=Phase.LEASED)

    acquire = (
        free.to(free, cond=starts_again, on=refuse_exists)
        | free.to(free, cond=resumes_nothing, on=refuse_unknown)
        | free.to(leased, cond=wants_lease, on=grant_lease)
        | free.to(locked, on=grant_lock)
        | locked.to(locked, on=refuse_busy)
        | leased.to(leased, on=refuse_busy)
    )
    renew = (
        free.to(free, on=fence)
        | locked.to(locked, cond=is_owner)
        | locked.to(locked, on=fence)
        | leased.to(leased, cond=is_owner, on=extend)
        | leased.to(leased, on=fence)
    )
    save = (
        free.to(free, on=fence)
        | locked.to(locked, cond=is_owner)
        | locked.to(locked, on=fence)
        | leased.to(leased, cond=is_owner)
        | leased.to(leased, on=fence)
    )
    release = (
        free.to(free)
        | free.from_(locked, leased, cond=is_owner, on=disown)
        | locked.to(locked)
        | leased.to(leased)
    )
    address = (
        free.to(free)
        | locked.to(locked, cond=names_the_activation, on=reach)
        | locked.to(locked)
        | leased.to(leased, cond=names_the_activation, on=reach)
        | leased.to(leased)
    )
    die = free.to(free) | locked.to(free, on=disown) | leased.to(leased)
    tick = (
        free.to(free)
        | locked.to(locked)
        | leased.to(free, cond=has_expired, on=disown)
        | leased.to(leased)
    )


def owner(state: State) -> int | None:
    """The live owner's token, if there is one."""
    return None if state.phase is Phase.FREE else state.token


def observe(state: State) -> dict[str, Any]:
    """The observable fields, as JSON."""
    return {
        "phase": state.phase.value,
        "token": state.token,
        "owner": owner(state),
        "expires": state.expires if state.phase is Phase.LEASED else None,
    }


def only_a_lease_expires(state: State) -> bool:
    """A lock has no deadline."""
    return state.phase is Phase.LEASED or state.expires == 0


def one_owner(before: State, event: Any, after: State, effects: Any) -> bool:
    """A run is granted exactly when it is free, and is new to a start or known to a resume."""
    was_free = before.phase is Phase.FREE
    due = isinstance(event, Acquire) and was_free and event.create != event.exists
    taken = after.phase is not before.phase and after.phase is not Phase.FREE
    return (Effect.GRANT in effects) == due and taken == due


def tokens_only_rise(before: State, event: Any, after: State, effects: Any) -> bool:
    """A grant takes the first token above the last and the floor. Nothing else changes it."""
    if Effect.GRANT in effects:
        last = after.token - 1
        return last >= before.token and last >= event.floor and last in (before.token, event.floor)
    return after.token == before.token


def only_the_owner_writes(before: State, event: Any, after: State, effects: Any) -> bool:
    """A save or a renewal is fenced off exactly when its token is not the live owner's."""
    stale = isinstance(event, Save | Renew) and event.token != owner(before)
    return (Effect.FENCE in effects) == stale and (not stale or after == before)


def lost_only_for_cause(before: State, event: Any, after: State, effects: Any) -> bool:
    """Ownership ends on its own release, a lock's death or a lease's expiry, and only then."""
    ends = (
        (isinstance(event, Release) and event.token == owner(before))
        or (isinstance(event, Die) and before.phase is Phase.LOCKED)
        or (
            isinstance(event, Tick) and before.phase is Phase.LEASED and event.now >= before.expires
        )
    )
    ended = before.phase is not Phase.FREE and after.phase is Phase.FREE
    return ended == ends and (Effect.DISOWN in effects) == ends


def lease_lasts_as_asked(before: State, event: Any, after: State, effects: Any) -> bool:
    """A lease lasts as long as it was granted or renewed for, and is never cut short."""
    if Effect.GRANT in effects:
        if event.lease <= 0:
            return after.phase is Phase.LOCKED
        return after.phase is Phase.LEASED and after.expires == event.now + event.lease
    if after.phase is not Phase.LEASED:
        return True
    if isinstance(event, Renew) and event.token == before.token:
        return after.expires == max(before.expires, event.until)
    return after.expires == before.expires


def reaches_one_activation(before: State, event: Any, after: State, effects: Any) -> bool:
    """A letter reaches only the live, active owner that it names: never a later one."""
    named = isinstance(event, Address) and event.active and event.token == owner(before)
    return (Effect.REACH in effects) == named


def refusal_names_its_cause(before: State, event: Any, after: State, effects: Any) -> bool:
    """An owned run is refused as busy, a start as existing, and a resume as unknown."""
    refused = isinstance(event, Acquire) and Effect.GRANT not in effects
    is_free = before.phase is Phase.FREE
    return (
        (Effect.REFUSE_BUSY in effects) == (refused and not is_free)
        and (Effect.REFUSE_EXISTS in effects) == (refused and is_free and event.create)
        and (Effect.REFUSE_UNKNOWN in effects) == (refused and is_free and not event.create)
        and len(effects) <= 1
    )


def takes_every_event(state: State, event: Any) -> bool:
    """Former and would-be owners race, so any event may meet a run in any phase."""
    return True


def reports_its_state(state: State) -> bool:
    """A free run is reported without an owner, and only a lease with an expiry."""
    shown = {
        "owner": state.token if state.phase in (Phase.LOCKED, Phase.LEASED) else None,
        **({} if state.phase is Phase.LEASED else {"expires": None}),
    }
    return observe(state) == state._asdict() | shown


MACHINE = Machine(
    "ownership",
    Chart,
    State(),
    (Acquire, Renew, Save, Release, Address, Die, Tick),
    (
        Invariant("O3", only_a_lease_expires),
        StepInvariant("O1", one_owner),
        StepInvariant("O2", tokens_only_rise),
        StepInvariant("O2", only_the_owner_writes),
        StepInvariant("O3", lost_only_for_cause),
        StepInvariant("O3", lease_lasts_as_asked),
        StepInvariant("O4", reaches_one_activation),
        StepInvariant("O1", refusal_names_its_cause),
        Legality("O2", takes_every_event),
        Observation("O4", reports_its_state),
    ),
)
initial = MACHINE.initial
step = MACHINE.step
cached_step = cached(step)
