"""A parent's wait for background children (T7): it wakes exactly once.

The journal holds the children, the policy and the lease. A resume registers the wait again with
the children's counts as they then stand.
"""

from enum import StrEnum
from typing import Any, NamedTuple

from statemachine import State as Place
from statemachine import StateChart

from safepoint.machines._chart import Invariant, Legality, Machine, Observation, StepInvariant

__all__ = ["ChildEnded", "Effect", "Register", "Tick", "Until", "initial", "observe", "step"]


class Phase(StrEnum):
    IDLE = "idle"
    WAITING = "waiting"
    WOKEN = "woken"


class Until(StrEnum):
    ALL = "all"
    ANY = "any"
    FIRST_ERROR = "first_error"


class State(NamedTuple):
    phase: Phase = Phase.IDLE
    until: Until = Until.ALL
    running: int = 0
    ended: int = 0
    error: bool = False  # a child failed, timed out or was cancelled
    lease: int = 0  # the time at which the parent wakes anyway


class Register(NamedTuple):
    """The parent starts to wait. `ended` children have ended already."""

    until: Until
    running: int
    ended: int
    error: bool
    lease: int


class ChildEnded(NamedTuple):
    """One of the awaited children has ended."""

    error: bool = False


class Tick(NamedTuple):
    """The clock has reached `now`."""

    now: int


class Effect(StrEnum):
    WAKE = "wake"
    WAKE_WITH_NOTICE = "wake_with_notice"


Result = tuple[State, tuple[Effect, ...]]


def _is_met(state: State) -> bool:
    return (
        state.running <= 0
        or (state.until is Until.ANY and state.ended > 0)
        or (state.until is Until.FIRST_ERROR and state.error)
    )


def count(state: State, event: Register | ChildEnded) -> Result:
    if isinstance(event, Register):
        return State(state.phase, *event), ()
    error = state.error or event.error
    return state._replace(running=state.running - 1, ended=state.ended + 1, error=error), ()


def meets_policy(state: State, event: Register | ChildEnded) -> bool:
    return _is_met(count(state, event)[0])


def lease_is_over(state: State, event: Tick) -> bool:
    return event.now >= state.lease


def wake(state: State, event: Register | ChildEnded) -> Result:
    return count(state, event)[0], (Effect.WAKE,)


def give_notice(state: State, event: Tick) -> Result:
    return state, (Effect.WAKE_WITH_NOTICE,)


class Chart(StateChart[Any]):
    idle = Place(value=Phase.IDLE, initial=True)
    waiting = Place(value=Phase.WAITING)
    woken = Place(value=Phase.WOKEN)

    register = idle.to(woken, cond=meets_policy, on=wake) | idle.to(waiting, on=count)
    child_ended = (
        waiting.to(woken, cond=meets_policy, on=wake)
        | waiting.to(waiting, on=count)
        | woken.to(woken)
    )
    tick = (
        waiting.to(woken, cond=lease_is_over, on=give_notice)
        | waiting.to(waiting)
        | woken.to(woken)
    )


def observe(state: State) -> dict[str, Any]:
    """The observable fields, as JSON."""
    return {**state._asdict(), "phase": state.phase.value, "until": state.until.value}


def waits_only_with_cause(state: State) -> bool:
    """While the parent waits, a child is running and the policy is not met."""
    return state.phase is not Phase.WAITING or (
        state.running > 0
        and (state.until is not Until.ANY or state.ended <= 0)
        and (state.until is not Until.FIRST_ERROR or not state.error)
    )


def wakes_once(before: State, event: Any, after: State, effects: Any) -> bool:
    """The step that wakes the parent has one effect, no other step has any, and woken is final."""
    if before.phase is Phase.WOKEN:
        return after == before and not effects
    return len(effects) == (1 if after.phase is Phase.WOKEN else 0)


def wakes_only_with_cause(before: State, event: Any, after: State, effects: Any) -> bool:
    """A wake means that the policy is met, and a notice comes exactly when the lease is over."""
    over = before.phase is Phase.WAITING and isinstance(event, Tick) and event.now >= before.lease
    return (Effect.WAKE_WITH_NOTICE in effects) == over and (
        Effect.WAKE not in effects or not waits_only_with_cause(after._replace(phase=Phase.WAITING))
    )


def children_are_counted(before: State, event: Any, after: State, effects: Any) -> bool:
    """A wait keeps its policy and lease, counts each child's end once, and forgets no error."""
    if after.phase is Phase.IDLE:
        return False
    if isinstance(event, Register):
        return after[1:] == tuple(event)
    ends = isinstance(event, ChildEnded) and before.phase is Phase.WAITING
    return (
        (after.until, after.lease) == (before.until, before.lease)
        and before.running - after.running == after.ended - before.ended == (1 if ends else 0)
        and after.error == (before.error or (ends and event.error))
    )


def registers_first_and_once(state: State, event: Any) -> bool:
    """A wait begins with its one registration, and after that takes every end and tick."""
    return isinstance(event, Register) == (state.phase is Phase.IDLE)


def reports_its_state(state: State) -> bool:
    """The report has each field as it is."""
    return observe(state) == state._asdict()


MACHINE = Machine(
    "wait",
    Chart,
    State(),
    (Register, ChildEnded, Tick),
    (
        Invariant("T7", waits_only_with_cause),
        StepInvariant("T7", wakes_once),
        StepInvariant("T7", wakes_only_with_cause),
        StepInvariant("T7", children_are_counted),
        Legality("T7", registers_first_and_once),
        Observation("T7", reports_its_state),
    ),
)
initial = MACHINE.initial
step = MACHINE.step
