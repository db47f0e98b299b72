"""The wait machine's contracts. scripts/contracts.py writes this file from its declaration.

crosshair check --report_all safepoint._verify.contracts.wait
"""

# crosshair: analysis_kind=PEP316 per_condition_timeout=600 per_path_timeout=60

from typing import Any

from safepoint.machines import wait

Step = tuple[wait.State, tuple[Any, ...]]


def is_sound(state: wait.State) -> bool:
    return wait.waits_only_with_cause(state)


def keeps_the_rules(before: wait.State, event: Any, after: wait.State, effects: Any) -> bool:
    return (
        wait.wakes_once(before, event, after, effects)
        and wait.wakes_only_with_cause(before, event, after, effects)
        and wait.children_are_counted(before, event, after, effects)
        and (after is before or is_sound(after))
    )


def on_register(before: wait.State, event: wait.Register) -> Step:
    """
    pre: is_sound(before)
    pre: wait.registers_first_and_once(before, event)
    post: keeps_the_rules(before, event, *__return__)
    """
    return wait.step(before, event)


def on_child_ended(before: wait.State, event: wait.ChildEnded) -> Step:
    """
    pre: is_sound(before)
    pre: wait.registers_first_and_once(before, event)
    post: keeps_the_rules(before, event, *__return__)
    """
    return wait.step(before, event)


def on_tick(before: wait.State, event: wait.Tick) -> Step:
    """
    pre: is_sound(before)
    pre: wait.registers_first_and_once(before, event)
    post: keeps_the_rules(before, event, *__return__)
    """
    return wait.step(before, event)


def takes_an_illegal_event(
    before: wait.State, event: wait.Register | wait.ChildEnded | wait.Tick
) -> bool:
    """
    pre: is_sound(before)
    pre: not wait.registers_first_and_once(before, event)
    post: not __return__
    """
    return wait.MACHINE.transition(before, event) is not None
