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


SUBJECT = MachineSubject(plan.MACHINE, plan.observe, bounds, variants)
