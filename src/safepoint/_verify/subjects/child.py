"""The bounds and known-bad variants of the child machine."""

from typing import Any

from safepoint._verify.subject import Bounds, MachineSubject
from safepoint._verify.variants import Variants
from safepoint.machines import child
from safepoint.machines.child import Effect, Phase, State


def bounds(deep: bool) -> Bounds:
    return Bounds(
        "none: the machine is finite", [event() for event in child.MACHINE.events.values()]
    )


variants = Variants()


@variants.add(child.report, breaks=child.only_a_leaving_child_is_in_between)
def recall_outlasts_the_stop(real: Any, state: State, event: Any) -> Any:
    return state, real(state, event)[1]


@variants.add(child.has_ended, breaks=child.ends_once)
def late_cancel_records_a_second_end(real: Any, state: State, event: Any) -> Any:
    return real(state, event) and not isinstance(event, child.Cancel)


@variants.add(child.record_end, breaks=child.reports_only_what_is_saved)
def end_is_reported_before_it_is_saved(real: Any, state: State, event: Any) -> Any:
    after, effects = real(state, event)
    return after, (*effects, Effect.REPORT)


@variants.add(child.step, breaks=child.works_from_start_to_stop)
def recall_is_forgotten(real: Any, state: State, event: Any) -> Any:
    stepped = real(state, event)
    return (state, ()) if isinstance(event, child.Recall) else stepped


@variants.add(child.step, breaks=child.leaves_until_saved)
def roused_child_skips_its_last_save(real: Any, state: State, event: Any) -> Any:
    skips = state.phase is Phase.LEAVING and isinstance(event, child.Rouse)
    return real(State() if skips else state, event)


@variants.add(child.was_recalled, breaks=child.comes_back_for_cause)
def child_with_a_question_starts_again(real: Any, state: State, event: Any) -> Any:
    return True


@variants.add(child.request, breaks=child.no_cancel_is_lost)
def cancel_misses_a_recalled_child(real: Any, state: State, event: Any) -> Any:
    return (state, ()) if state.phase is Phase.STOPPING else real(state, event)


@variants.add(child.step, breaks=child.takes_what_fits_its_life)
def ended_child_starts_again(real: Any, state: State, event: Any) -> Any:
    starts = state.phase is Phase.ENDED and isinstance(event, child.Start)
    return real(State() if starts else state, event)


@variants.add(child.observe, breaks=child.reports_its_state)
def leaving_child_is_reported_as_open(real: Any, state: State) -> Any:
    return real(state._replace(has_end=state.phase is Phase.ENDED))


SUBJECT = MachineSubject(child.MACHINE, child.observe, bounds, variants)
