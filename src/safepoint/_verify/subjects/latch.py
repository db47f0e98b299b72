"""The bounds and known-bad variants of the latch machine."""

from typing import Any

from safepoint._verify.subject import Bounds, MachineSubject
from safepoint._verify.variants import Variants
from safepoint.machines import latch
from safepoint.machines.latch import Effect, Phase, State


def bounds(deep: bool) -> Bounds:
    most = 300 if deep else 3
    events = [latch.Reserve(), latch.Count(), latch.Vote()]
    return Bounds(f"{most} model calls", events, lambda state: state.calls <= most)


variants = Variants()


@variants.add(latch.tally, breaks=latch.every_call_is_tallied, fix="S2")
def counting_stops_at_the_latch(real: Any, state: State, event: Any) -> Any:
    after, effects = real(state, event)
    return after, () if latch.is_latched(state) else effects


@variants.add(latch.keep_reason, breaks=latch.first_vote_holds, fix="S2")
def reason_is_not_kept(real: Any, state: State, event: Any) -> Any:
    return state, ()


@variants.add(latch.step, breaks=latch.first_vote_holds)
def last_vote_gives_the_reason(real: Any, state: State, event: Any) -> Any:
    after, effects = real(state, event)
    return after, (Effect.KEEP_REASON,) if isinstance(event, latch.Vote) else effects


@variants.add(latch.take_a_call, breaks=latch.calls_in_flight_are_counted)
def call_is_not_reserved(real: Any, state: State, event: Any) -> Any:
    return state._replace(in_flight=state.in_flight + 1), ()


@variants.add(latch.step, breaks=latch.no_call_after_the_latch)
def reserves_when_latched(real: Any, state: State, event: Any) -> Any:
    if state.phase is Phase.LATCHED and isinstance(event, latch.Reserve):
        return latch.take_a_call(state, event)
    return real(state, event)


@variants.add(latch.has_call_in_flight, breaks=latch.only_the_latch_holds_a_call_back)
def late_end_is_an_error(real: Any, state: State, event: Any) -> Any:
    return real(state, event) and not latch.is_latched(state)


@variants.add(latch.observe, breaks=latch.reports_its_state)
def report_leaves_out_calls_in_flight(real: Any, state: State) -> Any:
    return real(state._replace(calls=state.calls - state.in_flight))


SUBJECT = MachineSubject(latch.MACHINE, latch.observe, bounds, variants)
