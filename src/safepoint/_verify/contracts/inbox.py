"""The inbox machine's contracts. scripts/contracts.py writes this file from its declaration.

crosshair check --report_all safepoint._verify.contracts.inbox
"""

# crosshair: analysis_kind=PEP316 per_condition_timeout=600 per_path_timeout=60

from typing import Any

from safepoint.machines import inbox

Step = tuple[inbox.State, tuple[Any, ...]]


def is_sound(state: inbox.State) -> bool:
    return inbox.kind_is_known_only_while_waiting(state)


def keeps_the_rules(before: inbox.State, event: Any, after: inbox.State, effects: Any) -> bool:
    return (
        inbox.repeated_id_changes_nothing(before, event, after, effects)
        and inbox.delivered_once(before, event, after, effects)
        and inbox.leaves_only_for_cause(before, event, after, effects)
        and inbox.admitted_within_limits(before, event, after, effects)
        and inbox.message_holds_completion(before, event, after, effects)
        and inbox.refusal_names_its_cause(before, event, after, effects)
        and (after is before or is_sound(after))
    )


def on_post(before: inbox.State, event: inbox.Post) -> Step:
    """
    pre: is_sound(before)
    post: keeps_the_rules(before, event, *__return__)
    """
    return inbox.step(before, event)


def on_put(before: inbox.State, event: inbox.Put) -> Step:
    """
    pre: is_sound(before)
    post: keeps_the_rules(before, event, *__return__)
    """
    return inbox.step(before, event)


def on_take(before: inbox.State, event: inbox.Take) -> Step:
    """
    pre: is_sound(before)
    post: keeps_the_rules(before, event, *__return__)
    """
    return inbox.step(before, event)


def on_withdraw(before: inbox.State, event: inbox.Withdraw) -> Step:
    """
    pre: is_sound(before)
    post: keeps_the_rules(before, event, *__return__)
    """
    return inbox.step(before, event)


def on_complete(before: inbox.State, event: inbox.Complete) -> Step:
    """
    pre: is_sound(before)
    post: keeps_the_rules(before, event, *__return__)
    """
    return inbox.step(before, event)


def on_disown(before: inbox.State, event: inbox.Disown) -> Step:
    """
    pre: is_sound(before)
    post: keeps_the_rules(before, event, *__return__)
    """
    return inbox.step(before, event)
