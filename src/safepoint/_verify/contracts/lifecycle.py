"""The lifecycle machine's contracts. scripts/contracts.py writes this file from its declaration.

crosshair check --report_all safepoint._verify.contracts.lifecycle
"""

# crosshair: analysis_kind=PEP316 per_condition_timeout=600 per_path_timeout=60

from typing import Any

from safepoint.machines import lifecycle

Step = tuple[lifecycle.State, tuple[Any, ...]]


def is_sound(state: lifecycle.State) -> bool:
    return lifecycle.one_activation_at_a_time(state)


def keeps_the_rules(
    before: lifecycle.State, event: Any, after: lifecycle.State, effects: Any
) -> bool:
    return (
        lifecycle.completes_by_finalizing(before, event, after, effects)
        and lifecycle.resumes_by_initializing(before, event, after, effects)
        and lifecycle.status_names_the_event(before, event, after, effects)
        and (after is before or is_sound(after))
    )


def on_open(before: lifecycle.State, event: lifecycle.Open) -> Step:
    """
    pre: is_sound(before)
    pre: lifecycle.works_in_order_and_stops_anywhere(before, event)
    post: keeps_the_rules(before, event, *__return__)
    """
    return lifecycle.step(before, event)


def on_run(before: lifecycle.State, event: lifecycle.Run) -> Step:
    """
    pre: is_sound(before)
    pre: lifecycle.works_in_order_and_stops_anywhere(before, event)
    post: keeps_the_rules(before, event, *__return__)
    """
    return lifecycle.step(before, event)


def on_finalize(before: lifecycle.State, event: lifecycle.Finalize) -> Step:
    """
    pre: is_sound(before)
    pre: lifecycle.works_in_order_and_stops_anywhere(before, event)
    post: keeps_the_rules(before, event, *__return__)
    """
    return lifecycle.step(before, event)


def on_complete(before: lifecycle.State, event: lifecycle.Complete) -> Step:
    """
    pre: is_sound(before)
    pre: lifecycle.works_in_order_and_stops_anywhere(before, event)
    post: keeps_the_rules(before, event, *__return__)
    """
    return lifecycle.step(before, event)


def on_suspend(before: lifecycle.State, event: lifecycle.Suspend) -> Step:
    """
    pre: is_sound(before)
    pre: lifecycle.works_in_order_and_stops_anywhere(before, event)
    post: keeps_the_rules(before, event, *__return__)
    """
    return lifecycle.step(before, event)


def on_cancel(before: lifecycle.State, event: lifecycle.Cancel) -> Step:
    """
    pre: is_sound(before)
    pre: lifecycle.works_in_order_and_stops_anywhere(before, event)
    post: keeps_the_rules(before, event, *__return__)
    """
    return lifecycle.step(before, event)


def on_fail(before: lifecycle.State, event: lifecycle.Fail) -> Step:
    """
    pre: is_sound(before)
    pre: lifecycle.works_in_order_and_stops_anywhere(before, event)
    post: keeps_the_rules(before, event, *__return__)
    """
    return lifecycle.step(before, event)


def takes_an_illegal_event(
    before: lifecycle.State,
    event: lifecycle.Open
    | lifecycle.Run
    | lifecycle.Finalize
    | lifecycle.Complete
    | lifecycle.Suspend
    | lifecycle.Cancel
    | lifecycle.Fail,
) -> bool:
    """
    pre: is_sound(before)
    pre: not lifecycle.works_in_order_and_stops_anywhere(before, event)
    post: not __return__
    """
    return lifecycle.MACHINE.transition(before, event) is not None
