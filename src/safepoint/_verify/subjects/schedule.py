"""The bounds and known-bad variants of the schedule machine."""

from typing import Any

from safepoint._verify.subject import FLAG, Bounds, MachineSubject, every
from safepoint._verify.variants import Variants
from safepoint.machines import IllegalEvent, schedule
from safepoint.machines.schedule import Phase, State


def bounds(deep: bool) -> Bounds:
    last = 6 if deep else 2
    numbers = range(last + 1)
    events = [
        *every(schedule.Send, numbers[1:], numbers, FLAG),
        *every(schedule.Stop, FLAG),
        *every(schedule.Resume, [None, *Phase], FLAG),
        schedule.Deliver(),
        *every(schedule.End, [None, *numbers], [None, -1, *numbers], FLAG, FLAG),
    ]
    return Bounds(f"stamps and times 0..{last}", events)


variants = Variants()


@variants.add(schedule.drop_wake, breaks=schedule.only_a_resting_run_wakes)
def stopped_run_keeps_its_alarm(real: Any, state: State, event: Any) -> Any:
    return state, ()


@variants.add(schedule.rest, breaks=schedule.rest_forgets_the_last_send)
def old_message_closes_a_later_question(real: Any, state: State, event: Any) -> Any:
    return real(state, event)[0]._replace(sent=state.sent), ()


@variants.add(schedule.finds_it_going, breaks=schedule.send_makes_it_due)
def send_closes_a_wait_that_is_over(real: Any, state: State, event: Any) -> Any:
    return event.is_going


@variants.add(schedule.only_pauses, breaks=schedule.stop_ends_being_due)
def cancelled_sleeper_still_wakes(real: Any, state: State, event: Any) -> Any:
    return True


@variants.add(schedule.is_outdated, breaks=schedule.overtaken_opening_is_declined)
def opening_overrides_a_stop(real: Any, state: State, event: Any) -> Any:
    return real(state, event) and state.phase is not Phase.STOPPED


@variants.add(schedule.comes_through_a_host, breaks=schedule.open_run_is_due)
def answered_run_finds_no_host(real: Any, state: State, event: Any) -> Any:
    return False


@variants.add(schedule.step, breaks=schedule.delivered_message_closes_nothing)
def delivery_leaves_the_run_superseded(real: Any, state: State, event: Any) -> Any:
    return (state, ()) if isinstance(event, schedule.Deliver) else real(state, event)


@variants.add(schedule.step, breaks=schedule.end_undoes_no_stop)
def hand_over_undoes_a_stop(real: Any, state: State, event: Any) -> Any:
    if state.phase is Phase.STOPPED and isinstance(event, schedule.End):
        state = state._replace(phase=Phase.DUE) if event.wake == schedule.AT_ONCE else state
    return real(state, event)


@variants.add(schedule.is_for_messages, breaks=schedule.rests_unless_work_is_left)
def send_during_a_stop_is_forgotten(real: Any, state: State, event: Any) -> Any:
    return real(state._replace(phase=Phase.DUE), event)


@variants.add(schedule.decline, breaks=schedule.takes_every_event)
def lost_race_is_an_error(real: Any, state: State, event: Any) -> Any:
    raise IllegalEvent("the run is not as the host thought")


@variants.add(schedule.is_due, breaks=schedule.due_from_its_time)
def wakes_a_moment_late(real: Any, state: State, now: int) -> Any:
    return real(state, now - 1)


@variants.add(schedule.as_listed, breaks=schedule.idle_means_queued)
def stopped_run_is_listed_as_queued(real: Any, state: State, end: Any) -> Any:
    return end if state.phase is Phase.STOPPED else real(state, end)


@variants.add(schedule.observe, breaks=schedule.reports_its_state)
def wake_time_is_not_reported(real: Any, state: State) -> Any:
    return real(state._replace(wake=None))


SUBJECT = MachineSubject(schedule.MACHINE, schedule.observe, bounds, variants)
