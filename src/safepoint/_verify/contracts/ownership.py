"""The ownership machine's contracts. scripts/contracts.py writes this file from its declaration.

crosshair check --report_all safepoint._verify.contracts.ownership
"""

# crosshair: analysis_kind=PEP316 per_condition_timeout=600 per_path_timeout=60

from typing import Any

from safepoint.machines import ownership

Step = tuple[ownership.State, tuple[Any, ...]]


def is_sound(state: ownership.State) -> bool:
    return ownership.only_a_lease_expires(state)


def keeps_the_rules(
    before: ownership.State, event: Any, after: ownership.State, effects: Any
) -> bool:
    return (
        ownership.one_owner(before, event, after, effects)
        and ownership.tokens_only_rise(before, event, after, effects)
        and ownership.only_the_owner_writes(before, event, after, effects)
        and ownership.lost_only_for_cause(before, event, after, effects)
        and ownership.lease_lasts_as_asked(before, event, after, effects)
        and ownership.reaches_one_activation(before, event, after, effects)
        and ownership.refusal_names_its_cause(before, event, after, effects)
        and (after is before or is_sound(after))
    )


def on_acquire(before: ownership.State, event: ownership.Acquire) -> Step:
    """
    pre: is_sound(before)
    post: keeps_the_rules(before, event, *__return__)
    """
    return ownership.step(before, event)


def on_renew(before: ownership.State, event: ownership.Renew) -> Step:
    """
    pre: is_sound(before)
    post: keeps_the_rules(before, event, *__return__)
    """
    return ownership.step(before, event)


def on_save(before: ownership.State, event: ownership.Save) -> Step:
    """
    pre: is_sound(before)
    post: keeps_the_rules(before, event, *__return__)
    """
    return ownership.step(before, event)


def on_release(before: ownership.State, event: ownership.Release) -> Step:
    """
    pre: is_sound(before)
    post: keeps_the_rules(before, event, *__return__)
    """
    return ownership.step(before, event)


def on_address(before: ownership.State, event: ownership.Address) -> Step:
    """
    pre: is_sound(before)
    post: keeps_the_rules(before, event, *__return__)
    """
    return ownership.step(before, event)


def on_die(before: ownership.State, event: ownership.Die) -> Step:
    """
    pre: is_sound(before)
    post: keeps_the_rules(before, event, *__return__)
    """
    return ownership.step(before, event)


def on_tick(before: ownership.State, event: ownership.Tick) -> Step:
    """
    pre: is_sound(before)
    post: keeps_the_rules(before, event, *__return__)
    """
    return ownership.step(before, event)
