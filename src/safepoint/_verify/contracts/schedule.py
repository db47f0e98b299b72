"""The schedule machine's contracts. scripts/contracts.py writes this file from its declaration.

crosshair check --report_all safepoint._verify.contracts.schedule
"""

# crosshair: analysis_kind=PEP316 per_condition_timeout=600 per_path_timeout=60

from typing import Any

from safepoint.machines import schedule

Step = tuple[schedule.State, tuple[Any, ...]]


def is_sound(state: schedule.State) -> bool:
    return schedule.only_a_resting_run_wakes(state) and schedule.rest_forgets_the_last_send(state)


def keeps_the_rules(
    before: schedule.State, event: Any, after: schedule.State, effects: Any
) -> bool:
    return (
        schedule.send_makes_it_due(before, event, after, effects)
        and schedule.stop_ends_being_due(before, event, after, effects)
        and schedule.overtaken_opening_is_declined(before, event, after, effects)
        and schedule.open_run_is_due(before, event, after, effects)
        and schedule.delivered_message_closes_nothing(before, event, after, effects)
        and schedule.end_undoes_no_stop(before, event, after, effects)
        and schedule.rests_unless_work_is_left(before, event, after, effects)
        and (after is before or is_sound(after))
    )


def on_send(before: schedule.State, event: schedule.Send) -> Step:
    """
    pre: is_sound(before)
    post: keeps_the_rules(before, event, *__return__)
    """
    return schedule.step(before, event)


def on_stop(before: schedule.State, event: schedule.Stop) -> Step:
    """
    pre: is_sound(before)
    post: keeps_the_rules(before, event, *__return__)
    """
    return schedule.step(before, event)


def on_resume(before: schedule.State, event: schedule.Resume) -> Step:
    """
    pre: is_sound(before)
    post: keeps_the_rules(before, event, *__return__)
    """
    return schedule.step(before, event)


def on_deliver(before: schedule.State, event: schedule.Deliver) -> Step:
    """
    pre: is_sound(before)
    post: keeps_the_rules(before, event, *__return__)
    """
    return schedule.step(before, event)


def on_end(before: schedule.State, event: schedule.End) -> Step:
    """
    pre: is_sound(before)
    post: keeps_the_rules(before, event, *__return__)
    """
    return schedule.step(before, event)
