"""The plan machine's contracts. scripts/contracts.py writes this file from its declaration.

crosshair check --report_all safepoint._verify.contracts.plan
"""

# crosshair: analysis_kind=PEP316 per_condition_timeout=600 per_path_timeout=60

from typing import Any

from safepoint.machines import plan

Step = tuple[plan.State, tuple[Any, ...]]


def is_sound(state: plan.State) -> bool:
    return True


def keeps_the_rules(before: plan.State, event: Any, after: plan.State, effects: Any) -> bool:
    return (
        plan.only_approval_opens_the_gate(before, event, after, effects)
        and plan.a_real_plan_asks(before, event, after, effects)
        and plan.refusals_change_nothing(before, event, after, effects)
        and plan.goes_where_it_is_sent(before, event, after, effects)
        and (after is before or is_sound(after))
    )


def on_enter(before: plan.State, event: plan.Enter) -> Step:
    """
    pre: is_sound(before)
    pre: plan.only_a_waiting_plan_is_answered(before, event)
    post: keeps_the_rules(before, event, *__return__)
    """
    return plan.step(before, event)


def on_move(before: plan.State, event: plan.Move) -> Step:
    """
    pre: is_sound(before)
    pre: plan.only_a_waiting_plan_is_answered(before, event)
    post: keeps_the_rules(before, event, *__return__)
    """
    return plan.step(before, event)


def on_submit(before: plan.State, event: plan.Submit) -> Step:
    """
    pre: is_sound(before)
    pre: plan.only_a_waiting_plan_is_answered(before, event)
    post: keeps_the_rules(before, event, *__return__)
    """
    return plan.step(before, event)


def on_approve(before: plan.State, event: plan.Approve) -> Step:
    """
    pre: is_sound(before)
    pre: plan.only_a_waiting_plan_is_answered(before, event)
    post: keeps_the_rules(before, event, *__return__)
    """
    return plan.step(before, event)


def on_reject(before: plan.State, event: plan.Reject) -> Step:
    """
    pre: is_sound(before)
    pre: plan.only_a_waiting_plan_is_answered(before, event)
    post: keeps_the_rules(before, event, *__return__)
    """
    return plan.step(before, event)


def takes_an_illegal_event(
    before: plan.State, event: plan.Enter | plan.Move | plan.Submit | plan.Approve | plan.Reject
) -> bool:
    """
    pre: is_sound(before)
    pre: not plan.only_a_waiting_plan_is_answered(before, event)
    post: not __return__
    """
    return plan.MACHINE.transition(before, event) is not None
