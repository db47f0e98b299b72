"""The bounds and known-bad variants of the lifecycle machine."""

from typing import Any

from safepoint._verify.subject import Bounds, MachineSubject
from safepoint._verify.variants import Variants
from safepoint.machines import lifecycle
from safepoint.machines.lifecycle import State, Status


def bounds(deep: bool) -> Bounds:
    most = 1000 if deep else 3
    events = [event() for event in lifecycle.MACHINE.events.values()]
    return Bounds(f"{most} activations", events, lambda state: state.opened <= most)


variants = Variants()


@variants.add(lifecycle.step, breaks=lifecycle.one_activation_at_a_time)
def opens_over_a_lost_owner(real: Any, state: State, event: Any) -> Any:
    opens = isinstance(event, lifecycle.Open)
    return real(state._replace(phase=Status.FAILED) if opens else state, event)


@variants.add(lifecycle.step, breaks=lifecycle.completes_by_finalizing)
def completes_while_running(real: Any, state: State, event: Any) -> Any:
    skips = state.phase is Status.RUNNING and isinstance(event, lifecycle.Complete)
    return real(state._replace(phase=Status.FINALIZING) if skips else state, event)


@variants.add(lifecycle.step, breaks=lifecycle.resumes_by_initializing)
def suspended_run_just_goes_on(real: Any, state: State, event: Any) -> Any:
    if state.phase is Status.SUSPENDED and isinstance(event, lifecycle.Run):
        state = real(state, lifecycle.Open())[0]
    return real(state, event)


SUBJECT = MachineSubject(lifecycle.MACHINE, lifecycle.observe, bounds, variants)
