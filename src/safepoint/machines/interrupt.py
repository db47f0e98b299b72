"""The interrupt (C6): sent at most once, and every callback runs exactly once if it is.

Callbacks are numbered in the order of registration, so the ones that have run are a prefix.
"""

from enum import StrEnum
from typing import Any, NamedTuple

from statemachine import State as Place
from statemachine import StateChart

from safepoint.machines._chart import Invariant, Legality, Machine, Observation, StepInvariant

__all__ = ["Fire", "Register", "Send", "initial", "observe", "step"]


class Phase(StrEnum):
    UNSENT = "unsent"
    SENT = "sent"


class State(NamedTuple):
    phase: Phase = Phase.UNSENT
    registered: int = 0
    fired: int = 0


class Register(NamedTuple):
    """One more callback is registered."""


class Send(NamedTuple):
    """The interrupt is due."""


class Fire(NamedTuple):
    """Effect: run the callbacks numbered from `first` up to, but without, `stop`."""

    first: int
    stop: int


Result = tuple[State, tuple[Fire, ...]]


def keep(state: State, event: Register) -> Result:
    return state._replace(registered=state.registered + 1), ()


def fire_waiting(state: State, event: Send | Register) -> Result:
    return state._replace(fired=state.registered), (Fire(state.fired, state.registered),)


def keep_and_fire(state: State, event: Register) -> Result:
    return fire_waiting(keep(state, event)[0], event)


class Chart(StateChart[Any]):
    unsent = Place(value=Phase.UNSENT, initial=True)
    sent = Place(value=Phase.SENT)

    register = unsent.to(unsent, on=keep) | sent.to(sent, on=keep_and_fire)
    send = unsent.to(sent, on=fire_waiting) | sent.to(sent)


def observe(state: State) -> dict[str, Any]:
    """The observable fields, as JSON."""
    return {"sent": state.phase is Phase.SENT, "registered": state.registered, "fired": state.fired}


def all_or_none_have_run(state: State) -> bool:
    """No callback has run before the interrupt, and all have run after it."""
    expected = state.registered if state.phase is Phase.SENT else 0
    return state.registered >= 0 and state.fired == expected


def each_runs_once(before: State, event: Any, after: State, effects: Any) -> bool:
    """A step runs exactly the callbacks that it adds to those that have run."""
    if after.phase is Phase.UNSENT or after == before:
        return not effects
    return bool(effects == (Fire(before.fired, after.fired),))


def sent_once(before: State, event: Any, after: State, effects: Any) -> bool:
    """Only the first send counts, and only a registration adds a callback."""
    if not isinstance(event, Send):
        return after.phase is before.phase and after.registered == before.registered + 1
    kept = after.phase is Phase.SENT and after.registered == before.registered
    return kept and (before.phase is Phase.UNSENT or not effects)


def takes_every_event(state: State, event: Any) -> bool:
    """A callback may be added, and the interrupt be due, at any time."""
    return True


def reports_its_state(state: State) -> bool:
    """The state can be read back from the report."""
    seen = observe(state)
    phase = Phase.SENT if seen["sent"] else Phase.UNSENT
    return State(phase, seen["registered"], seen["fired"]) == state


MACHINE = Machine(
    "interrupt",
    Chart,
    State(),
    (Register, Send),
    (
        Invariant("C6", all_or_none_have_run),
        StepInvariant("C6", each_runs_once),
        StepInvariant("C6", sent_once),
        Legality("C6", takes_every_event),
        Observation("C6", reports_its_state),
    ),
)
initial = MACHINE.initial
step = MACHINE.step
