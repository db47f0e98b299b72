"""The stop hooks of one agent (S1, S2, S4): the first vote to stop holds for the activation.

A model call anywhere in the agent's subtree is reserved before it is made, so that the hooks see
the calls in flight, and is counted when it ends, whether or not the latch has closed since.
"""

from enum import StrEnum
from typing import Any, NamedTuple

from statemachine import State as Place
from statemachine import StateChart

from safepoint.machines._chart import Invariant, Legality, Machine, Observation, StepInvariant

__all__ = ["Count", "Effect", "Reserve", "Vote", "initial", "observe", "step"]


class Phase(StrEnum):
    OPEN = "open"
    LATCHED = "latched"


class State(NamedTuple):
    phase: Phase = Phase.OPEN
    calls: int = 0  # over the run's whole life, those in flight included
    in_flight: int = 0


class Reserve(NamedTuple):
    """A model call is about to start."""


class Count(NamedTuple):
    """A model call has ended."""


class Vote(NamedTuple):
    """A hook votes to stop."""


class Effect(StrEnum):
    TALLY = "tally"  # add the call's usage to what the hooks see
    KEEP_REASON = "keep_reason"


Result = tuple[State, tuple[Effect, ...]]


def has_call_in_flight(state: State, event: Count) -> bool:
    return state.in_flight > 0


def take_a_call(state: State, event: Reserve) -> Result:
    return State(state.phase, state.calls + 1, state.in_flight + 1), ()


def tally(state: State, event: Count) -> Result:
    return State(state.phase, state.calls, state.in_flight - 1), (Effect.TALLY,)


def keep_reason(state: State, event: Vote) -> Result:
    return state, (Effect.KEEP_REASON,)


class Chart(StateChart[Any]):
    open = Place(value=Phase.OPEN, initial=True)
    latched = Place(value=Phase.LATCHED)

    reserve = open.to(open, on=take_a_call)
    count = open.to(open, cond=has_call_in_flight, on=tally) | latched.to(
        latched, cond=has_call_in_flight, on=tally
    )
    vote = open.to(latched, on=keep_reason) | latched.to(latched)


def is_latched(state: State) -> bool:
    return state.phase is Phase.LATCHED


def observe(state: State) -> dict[str, Any]:
    """The observable fields, as JSON."""
    return {"latched": is_latched(state), "calls": state.calls, "in_flight": state.in_flight}


def calls_in_flight_are_counted(state: State) -> bool:
    """Each call in flight is among the calls that the hooks see."""
    return 0 <= state.in_flight <= state.calls


def first_vote_holds(before: State, event: Any, after: State, effects: Any) -> bool:
    """A vote closes the latch for good, and only the first one's reason is kept."""
    voted = isinstance(event, Vote)
    return is_latched(after) == (is_latched(before) or voted) and (
        (Effect.KEEP_REASON in effects) == (voted and not is_latched(before))
    )


def no_call_after_the_latch(before: State, event: Any, after: State, effects: Any) -> bool:
    """Once latched, no further model call starts."""
    return not is_latched(before) or (after.calls == before.calls and type(event) is not Reserve)


def every_call_is_tallied(before: State, event: Any, after: State, effects: Any) -> bool:
    """A call counts from its start, and is tallied once when it ends, after the latch too."""
    starts, ends = isinstance(event, Reserve), isinstance(event, Count)
    return (
        after.calls == before.calls + starts
        and after.in_flight == before.in_flight + starts - ends
        and (Effect.TALLY in effects) == ends
        and len(effects) <= 1
    )


def only_the_latch_holds_a_call_back(state: State, event: Any) -> bool:
    """A call may start until the latch closes, and end if in flight. A hook may always vote."""
    if isinstance(event, Reserve):
        return state.phase is Phase.OPEN
    return isinstance(event, Vote) or state.in_flight >= 1


def reports_its_state(state: State) -> bool:
    """The state can be read back from the report."""
    seen = observe(state)
    phase = Phase.LATCHED if seen["latched"] else Phase.OPEN
    return State(phase, seen["calls"], seen["in_flight"]) == state


MACHINE = Machine(
    "latch",
    Chart,
    State(),
    (Reserve, Count, Vote),
    (
        Invariant("S4", calls_in_flight_are_counted),
        StepInvariant("S1", first_vote_holds),
        StepInvariant("S1", no_call_after_the_latch),
        StepInvariant("S2", every_call_is_tallied),
        Legality("S1", only_the_latch_holds_a_call_back),
        Observation("S4", reports_its_state),
    ),
)
initial = MACHINE.initial
step = MACHINE.step
