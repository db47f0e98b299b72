"""The bounds and known-bad variants of the wait machine."""

from typing import Any

from safepoint._verify.subject import FLAG, Bounds, MachineSubject, every
from safepoint._verify.variants import Variants
from safepoint.machines import wait
from safepoint.machines.wait import Effect, Phase, State, Until


def bounds(deep: bool) -> Bounds:
    children, times = (range(7), range(7)) if deep else (range(3), range(3))
    events = [
        *every(wait.Register, Until, children, children, FLAG, times[1:]),
        *every(wait.ChildEnded, FLAG),
        *every(wait.Tick, times),
    ]
    return Bounds(
        f"0..{children[-1]} children running and as many ended, times 0..{times[-1]}",
        events,
    )


variants = Variants()


@variants.add(wait.meets_policy, breaks=wait.waits_only_with_cause)
def misses_a_child_that_ended_first(real: Any, state: State, event: Any) -> Any:
    return real(state, event) and not isinstance(event, wait.Register)


@variants.add(wait.step, breaks=wait.wakes_once)
def every_child_wakes_the_parent(real: Any, state: State, event: Any) -> Any:
    if state.phase is Phase.WOKEN and isinstance(event, wait.ChildEnded):
        return state, (Effect.WAKE,)
    return real(state, event)


@variants.add(wait.meets_policy, breaks=wait.wakes_only_with_cause)
def any_error_wakes(real: Any, state: State, event: Any) -> Any:
    return real(state, event) or event.error


@variants.add(wait.count, breaks=wait.children_are_counted)
def first_error_ignores_errors(real: Any, state: State, event: Any) -> Any:
    return real(state, event._replace(error=False))


@variants.add(wait.step, breaks=wait.registers_first_and_once)
def registering_again_restarts_the_lease(real: Any, state: State, event: Any) -> Any:
    return real(State() if isinstance(event, wait.Register) else state, event)


@variants.add(wait.observe, breaks=wait.reports_its_state)
def error_is_not_reported(real: Any, state: State) -> Any:
    return real(state._replace(error=False))


SUBJECT = MachineSubject(wait.MACHINE, wait.observe, bounds, variants)
