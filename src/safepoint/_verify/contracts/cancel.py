"""The cancel machine's contracts. scripts/contracts.py writes this file from its declaration.

crosshair check --report_all safepoint._verify.contracts.cancel
"""

# crosshair: analysis_kind=PEP316 per_condition_timeout=600 per_path_timeout=60

from typing import Any

from safepoint.machines import cancel

Step = tuple[cancel.State, tuple[Any, ...]]


def is_sound(state: cancel.State) -> bool:
    return cancel.untouched_while_running(state) and cancel.flags_agree(state)


def keeps_the_rules(before: cancel.State, event: Any, after: cancel.State, effects: Any) -> bool:
    return (
        cancel.ends_are_final(before, event, after, effects)
        and cancel.handled_means_stopped_on_request(before, event, after, effects)
        and cancel.mode_never_weakens(before, event, after, effects)
        and cancel.recursion_never_ends(before, event, after, effects)
        and cancel.earliest_deadline_holds(before, event, after, effects)
        and cancel.times_out_on_time(before, event, after, effects)
        and cancel.interrupts_when_due(before, event, after, effects)
        and cancel.first_request_starts_cancelling(before, event, after, effects)
        and cancel.mode_grows_only_on_request(before, event, after, effects)
        and cancel.escalates_for_cause(before, event, after, effects)
        and cancel.each_deadline_sets_its_timer(before, event, after, effects)
        and (after is before or is_sound(after))
    )


def on_request(before: cancel.State, event: cancel.Request) -> Step:
    """
    pre: is_sound(before)
    post: keeps_the_rules(before, event, *__return__)
    """
    return cancel.step(before, event)


def on_inherit(before: cancel.State, event: cancel.Inherit) -> Step:
    """
    pre: is_sound(before)
    post: keeps_the_rules(before, event, *__return__)
    """
    return cancel.step(before, event)


def on_tick(before: cancel.State, event: cancel.Tick) -> Step:
    """
    pre: is_sound(before)
    post: keeps_the_rules(before, event, *__return__)
    """
    return cancel.step(before, event)


def on_stopped(before: cancel.State, event: cancel.Stopped) -> Step:
    """
    pre: is_sound(before)
    post: keeps_the_rules(before, event, *__return__)
    """
    return cancel.step(before, event)


def on_finished(before: cancel.State, event: cancel.Finished) -> Step:
    """
    pre: is_sound(before)
    post: keeps_the_rules(before, event, *__return__)
    """
    return cancel.step(before, event)
