"""The bounds and known-bad variants of the plan machine."""

from typing import Any

from safepoint._verify.subject import FLAG, Bounds, MachineSubject, every
from safepoint._verify.variants import Variants
from safepoint.machines import plan
from safepoint.machines.plan import Phase, State


def bounds(deep: bool) -> Bounds:
    events = [
        plan.Enter(),
        *every(plan.Move, Phase),
        *every(plan.Submit, FLAG),
        plan.Approve(),
        plan.Reject(),
    ]
    return Bounds("none: the machine is finite", events)


variants = Variants()


@variants.add(plan.step, breaks=plan.only_approval_opens_the_gate)
def model_moves_itself_out(real: Any, state: State, event: Any) -> Any:
    leaves = isinstance(event, plan.Move) and event.to is Phase.OFF
    return (State(), ()) if leaves else real(state, event)


@variants.add(plan.is_blank, breaks=plan.a_real_plan_asks)
def blank_plan_asks(real: Any, state: State, event: Any) -> Any:
    return False


@variants.add(plan.step, breaks=plan.refusals_change_nothing)
def entering_again_starts_over(real: Any, state: State, event: Any) -> Any:
    after, effects = real(state, event)
    return State(Phase.EXPLORING) if isinstance(event, plan.Enter) else after, effects


@variants.add(plan.step, breaks=plan.goes_where_it_is_sent)
def rejected_plan_starts_over(real: Any, state: State, event: Any) -> Any:
    after, effects = real(state, event)
    return State(Phase.EXPLORING) if isinstance(event, plan.Reject) else after, effects


@variants.add(plan.step, breaks=plan.only_a_waiting_plan_is_answered)
def approval_needs_no_plan(real: Any, state: State, event: Any) -> Any:
    return real(State(Phase.AWAITING_APPROVAL) if isinstance(event, plan.Approve) else state, event)


@variants.add(plan.gates, breaks=plan.gate_is_shut_while_planning)
def submitting_opens_the_gate(real: Any, state: State, harmless: bool) -> Any:
    return real(state, harmless) and state.phase is not Phase.AWAITING_APPROVAL


@variants.add(plan.observe, breaks=plan.reports_its_state)
def waiting_plan_is_reported_as_off(real: Any, state: State) -> Any:
    return real(State() if state.phase is Phase.AWAITING_APPROVAL else state)


SUBJECT = MachineSubject(plan.MACHINE, plan.observe, bounds, variants)
