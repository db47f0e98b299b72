"""The child machine's contracts. scripts/contracts.py writes this file from its declaration.

crosshair check --report_all safepoint._verify.contracts.child
"""

# crosshair: analysis_kind=PEP316 per_condition_timeout=600 per_path_timeout=60

from typing import Any

from safepoint.machines import child

Step = tuple[child.State, tuple[Any, ...]]


def is_sound(state: child.State) -> bool:
    return child.only_a_leaving_child_is_in_between(state)


def keeps_the_rules(before: child.State, event: Any, after: child.State, effects: Any) -> bool:
    return (
        child.ends_once(before, event, after, effects)
        and child.reports_only_what_is_saved(before, event, after, effects)
        and child.works_from_start_to_stop(before, event, after, effects)
        and child.leaves_until_saved(before, event, after, effects)
        and child.comes_back_for_cause(before, event, after, effects)
        and child.no_cancel_is_lost(before, event, after, effects)
        and (after is before or is_sound(after))
    )


def on_start(before: child.State, event: child.Start) -> Step:
    """
    pre: is_sound(before)
    pre: child.takes_what_fits_its_life(before, event)
    post: keeps_the_rules(before, event, *__return__)
    """
    return child.step(before, event)


def on_recall(before: child.State, event: child.Recall) -> Step:
    """
    pre: is_sound(before)
    pre: child.takes_what_fits_its_life(before, event)
    post: keeps_the_rules(before, event, *__return__)
    """
    return child.step(before, event)


def on_halt(before: child.State, event: child.Halt) -> Step:
    """
    pre: is_sound(before)
    pre: child.takes_what_fits_its_life(before, event)
    post: keeps_the_rules(before, event, *__return__)
    """
    return child.step(before, event)


def on_finish(before: child.State, event: child.Finish) -> Step:
    """
    pre: is_sound(before)
    pre: child.takes_what_fits_its_life(before, event)
    post: keeps_the_rules(before, event, *__return__)
    """
    return child.step(before, event)


def on_cancel(before: child.State, event: child.Cancel) -> Step:
    """
    pre: is_sound(before)
    pre: child.takes_what_fits_its_life(before, event)
    post: keeps_the_rules(before, event, *__return__)
    """
    return child.step(before, event)


def on_leave(before: child.State, event: child.Leave) -> Step:
    """
    pre: is_sound(before)
    pre: child.takes_what_fits_its_life(before, event)
    post: keeps_the_rules(before, event, *__return__)
    """
    return child.step(before, event)


def on_rouse(before: child.State, event: child.Rouse) -> Step:
    """
    pre: is_sound(before)
    pre: child.takes_what_fits_its_life(before, event)
    post: keeps_the_rules(before, event, *__return__)
    """
    return child.step(before, event)


def takes_an_illegal_event(
    before: child.State,
    event: child.Start
    | child.Recall
    | child.Halt
    | child.Finish
    | child.Cancel
    | child.Leave
    | child.Rouse,
) -> bool:
    """
    pre: is_sound(before)
    pre: not child.takes_what_fits_its_life(before, event)
    post: not __return__
    """
    return child.MACHINE.transition(before, event) is not None
