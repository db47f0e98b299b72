"""The bounds and known-bad variants of the turn machine."""

from typing import Any

from safepoint._verify.subject import FLAG, Bounds, MachineSubject, every
from safepoint._verify.variants import Variants
from safepoint.machines import turn
from safepoint.machines.turn import Phase, Point, State


def bounds(deep: bool) -> Bounds:
    most = 100 if deep else 3
    events = [
        turn.Activate(),
        turn.Receive(),
        *every(turn.Round, FLAG),
        turn.Stream(),
        *every(turn.Reply, range(most + 1)),
        *every(turn.CutOff, FLAG),
        turn.Begin(),
        turn.Settle(),
    ]
    return Bounds(f"0..{most} calls in a reply", events)


variants = Variants()


@variants.add(turn.is_last, breaks=turn.calls_are_open_only_while_calling)
def batch_never_closes(real: Any, state: State, event: Any) -> Any:
    return state.open == 0


@variants.add(turn.step, breaks=turn.requests_end_on_input)
def request_ends_on_a_partial_reply(real: Any, state: State, event: Any) -> Any:
    skips = state.phase is Phase.PARTIAL and isinstance(event, turn.Stream)
    return real(state._replace(phase=Phase.READY) if skips else state, event)


@variants.add(turn.leave_point, breaks=turn.work_leaves_the_safe_point)
def running_body_is_at_a_safe_point(real: Any, state: State, event: Any) -> Any:
    return (state, ()) if isinstance(event, turn.Begin) else real(state, event)


@variants.add(turn.has_text, breaks=turn.phase_tells_the_history)
def partial_reply_is_overlooked(real: Any, state: State, event: Any) -> Any:
    return False


@variants.add(turn.is_last, breaks=turn.each_call_gets_one_result)
def first_result_closes_the_batch(real: Any, state: State, event: Any) -> Any:
    return True


@variants.add(turn.to_start, breaks=turn.reaches_each_safe_point)
def resume_begins_at_the_old_safe_point(real: Any, state: State, event: Any) -> Any:
    return state, ()


@variants.add(turn.step, breaks=turn.takes_only_a_valid_history)
def message_comes_between_results(real: Any, state: State, event: Any) -> Any:
    intrudes = state.phase is Phase.CALLING and isinstance(event, turn.Receive)
    return (state, ()) if intrudes else real(state, event)


@variants.add(turn.is_after_tools, breaks=turn.boundary_serves_both_modes)
def start_counts_as_after_tools(real: Any, state: State) -> Any:
    return real(state) or state.point is Point.START


@variants.add(turn.observe, breaks=turn.reports_its_state)
def open_calls_are_not_reported(real: Any, state: State) -> Any:
    return real(state._replace(open=0))


SUBJECT = MachineSubject(turn.MACHINE, turn.observe, bounds, variants)
