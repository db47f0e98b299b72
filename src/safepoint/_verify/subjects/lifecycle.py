"""The bounds and known-bad variants of the lifecycle machine."""

from typing import Any

from safepoint._verify.subject import Bounds, MachineSubject
from safepoint._verify.variants import Variants
from safepoint.machines import IllegalEvent, lifecycle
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


@variants.add(lifecycle.step, breaks=lifecycle.status_names_the_event)
def cancel_counts_as_a_failure(real: Any, state: State, event: Any) -> Any:
    return real(state, lifecycle.Fail() if isinstance(event, lifecycle.Cancel) else event)


@variants.add(lifecycle.count_opening, breaks=lifecycle.works_in_order_and_stops_anywhere)
def failed_run_cannot_be_resumed(real: Any, state: State, event: Any) -> Any:
    if state.phase is Status.FAILED:
        raise IllegalEvent("the run has failed")
    return real(state, event)


@variants.add(lifecycle.as_seen, breaks=lifecycle.lost_run_is_seen_as_failed)
def lost_run_seems_alive(real: Any, status: Status, has_owner: bool) -> Any:
    return status


@variants.add(lifecycle.is_due, breaks=lifecycle.only_a_chosen_end_rests)
def cancelled_run_is_taken_up(real: Any, status: Status) -> Any:
    return real(status) or status is Status.CANCELLED


@variants.add(lifecycle.observe, breaks=lifecycle.reports_its_state)
def active_run_is_reported_as_ended(real: Any, state: State) -> Any:
    return real(state._replace(ended=state.opened))


SUBJECT = MachineSubject(lifecycle.MACHINE, lifecycle.observe, bounds, variants)
