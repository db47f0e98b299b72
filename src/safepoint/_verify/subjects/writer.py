"""The bounds and known-bad variants of the writer machine."""

from typing import Any

from safepoint._verify.subject import FLAG, Bounds, MachineSubject, every
from safepoint._verify.variants import Variants
from safepoint.machines import writer
from safepoint.machines.writer import Effect, Phase, State


def bounds(deep: bool) -> Bounds:
    events = [
        writer.Want(),
        writer.Begin(),
        writer.Accept(),
        *every(writer.Decline, FLAG),
        *every(writer.Fail, FLAG),
        writer.Read(),
        *every(writer.Find, FLAG),
        writer.GiveUp(),
    ]
    return Bounds("none: the machine is finite", events)


variants = Variants()


@variants.add(writer.note_failure, breaks=writer.flags_fit_the_phase)
def wish_outlasts_a_failure(real: Any, state: State, event: Any) -> Any:
    return state._replace(last=True), ()


@variants.add(writer.has_landed, breaks=writer.counts_only_what_landed)
def failed_write_is_taken_as_landed(real: Any, state: State, event: Any) -> Any:
    return True


@variants.add(writer.remember, breaks=writer.one_write_at_a_time)
def second_write_overtakes_the_first(real: Any, state: State, event: Any) -> Any:
    return state, (Effect.OFFER,)


@variants.add(writer.requeue, breaks=writer.unsaved_records_go_back)
def declined_records_are_dropped(real: Any, state: State, event: Any) -> Any:
    return state, ()


@variants.add(writer.is_wanted_again, breaks=writer.wanted_write_is_made)
def waiter_is_stranded_by_a_decline(real: Any, state: State, event: Any) -> Any:
    return state.again


@variants.add(writer.read_back, breaks=writer.failed_write_is_read_back)
def journal_is_never_read(real: Any, state: State, event: Any) -> Any:
    return state, ()


@variants.add(writer.is_hopeless, breaks=writer.closes_only_for_cause)
def failing_store_is_tried_for_ever(real: Any, state: State, event: writer.Fail) -> Any:
    return event.ownership_lost


@variants.add(writer.step, breaks=writer.answers_follow_their_requests)
def write_begins_while_one_is_in_doubt(real: Any, state: State, event: Any) -> Any:
    begins = state.phase is Phase.IN_DOUBT and isinstance(event, writer.Begin)
    return real(state._replace(phase=Phase.DUE) if begins else state, event)


@variants.add(writer.is_broken, breaks=writer.is_broken_unless_it_can_write)
def last_write_is_not_awaited(real: Any, state: State) -> Any:
    return state.last


@variants.add(writer.observe, breaks=writer.reports_its_state)
def failure_is_not_reported(real: Any, state: State) -> Any:
    return real(state._replace(last=False))


SUBJECT = MachineSubject(writer.MACHINE, writer.observe, bounds, variants)
