"""The bounds and known-bad variants of the cancel machine."""

from typing import Any

from safepoint._verify.subject import FLAG, Bounds, MachineSubject, every
from safepoint._verify.variants import Variants
from safepoint.machines import IllegalEvent, cancel
from safepoint.machines.cancel import Phase, Request, State


def bounds(deep: bool) -> Bounds:
    times, timeouts = (range(16), range(-1, 13)) if deep else (range(3), range(-1, 3))
    events = [
        *every(Request, FLAG, FLAG, FLAG, timeouts, times),
        *every(cancel.Inherit, FLAG, FLAG, FLAG),
        *every(cancel.Tick, range(times[-1] + timeouts[-1] + 1)),
        cancel.Stopped(),
        cancel.Finished(),
    ]
    return Bounds(f"requests at times 0..{times[-1]}, timeouts -1..{timeouts[-1]}", events)


variants = Variants()


@variants.add(cancel.step, breaks=cancel.ends_are_final, fix="C8")
def late_handle_forgets_the_timeout(real: Any, state: State, event: Any) -> Any:
    if state.phase is Phase.HANDLED and isinstance(event, Request):
        return state._replace(timed_out=False), ()
    return real(state, event)


@variants.add(cancel.inherit_mode, breaks=cancel.mode_never_weakens, fix="T2")
def late_inheritance_undoes_the_interrupt(real: Any, state: State, event: Any) -> Any:
    return real(state._replace(immediate=False), event)


@variants.add(cancel.join, breaks=cancel.mode_never_weakens)
def later_request_replaces_the_mode(real: Any, state: State, event: Request) -> Any:
    return real(state._replace(after_model=False, after_tools=False), event)


@variants.add(cancel.step, breaks=cancel.untouched_while_running)
def request_leaves_the_phase(real: Any, state: State, event: Any) -> Any:
    after, effects = real(state, event)
    return after._replace(phase=state.phase) if isinstance(event, Request) else after, effects


@variants.add(cancel.time_out, breaks=cancel.flags_agree)
def timeout_is_no_escalation(real: Any, state: State, event: Any) -> Any:
    after, effects = real(state, event)
    return after._replace(escalated=state.escalated), effects


@variants.add(cancel.step, breaks=cancel.handled_means_stopped_on_request)
def finishing_counts_as_handled(real: Any, state: State, event: Any) -> Any:
    return real(state, cancel.Stopped() if isinstance(event, cancel.Finished) else event)


@variants.add(cancel.join, breaks=cancel.recursion_never_ends)
def later_request_ends_recursion(real: Any, state: State, event: Request) -> Any:
    return real(state._replace(recursive=False), event)


@variants.add(cancel.brings_deadline_forward, breaks=cancel.earliest_deadline_holds)
def latest_deadline_holds(real: Any, state: State, event: Request) -> Any:
    return real(state._replace(armed=False), event)


@variants.add(cancel.is_due, breaks=cancel.times_out_on_time)
def deadline_is_one_tick_late(real: Any, state: State, event: cancel.Tick) -> Any:
    return real(state, cancel.Tick(event.now - 1))


@variants.add(cancel.time_out, breaks=cancel.interrupts_when_due)
def timeout_sends_no_interrupt(real: Any, state: State, event: Any) -> Any:
    return real(state, event)[0], ()


@variants.add(cancel.step, breaks=cancel.first_request_starts_cancelling)
def tick_starts_cancelling(real: Any, state: State, event: Any) -> Any:
    starts = state.phase is Phase.RUNNING and isinstance(event, cancel.Tick)
    return real(State(Phase.CANCELLING) if starts else state, event)


@variants.add(cancel.join, breaks=cancel.mode_grows_only_on_request)
def one_safe_point_brings_the_other(real: Any, state: State, event: Request) -> Any:
    return real(state, event._replace(after_tools=True))


@variants.add(cancel.go_immediate, breaks=cancel.escalates_for_cause)
def late_immediate_is_no_escalation(real: Any, state: State, event: Request) -> Any:
    after, effects = real(state, event)
    return after._replace(escalated=state.escalated), effects


@variants.add(cancel.join_with_deadline, breaks=cancel.each_deadline_sets_its_timer)
def deadline_sets_no_timer(real: Any, state: State, event: Request) -> Any:
    return real(state, event)[0], ()


@variants.add(cancel.step, breaks=cancel.takes_every_event)
def late_request_is_an_error(real: Any, state: State, event: Any) -> Any:
    if cancel.is_final(state) and isinstance(event, Request):
        raise IllegalEvent("the run has ended")
    return real(state, event)


@variants.add(cancel.outcome, breaks=cancel.outcome_names_the_end)
def outcomes_are_swapped(real: Any, state: State) -> Any:
    return real(state._replace(timed_out=not state.timed_out))


@variants.add(cancel.mode_names, breaks=cancel.reports_its_state)
def timeout_is_reported_as_immediate(real: Any, state: State) -> Any:
    return real(state._replace(immediate=state.immediate or state.timed_out))


SUBJECT = MachineSubject(cancel.MACHINE, cancel.observe, bounds, variants)
