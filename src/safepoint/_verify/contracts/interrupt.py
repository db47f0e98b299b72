"""The interrupt machine's contracts. scripts/contracts.py writes this file from its declaration.

crosshair check --report_all safepoint._verify.contracts.interrupt
"""

# crosshair: analysis_kind=PEP316 per_condition_timeout=600 per_path_timeout=60

from typing import Any

from safepoint.machines import interrupt

Step = tuple[interrupt.State, tuple[Any, ...]]


def is_sound(state: interrupt.State) -> bool:
    return interrupt.all_or_none_have_run(state)


def keeps_the_rules(
    before: interrupt.State, event: Any, after: interrupt.State, effects: Any
) -> bool:
    return (
        interrupt.each_runs_once(before, event, after, effects)
        and interrupt.sent_once(before, event, after, effects)
        and (after is before or is_sound(after))
    )


def on_register(before: interrupt.State, event: interrupt.Register) -> Step:
    """
    pre: is_sound(before)
    post: keeps_the_rules(before, event, *__return__)
    """
    return interrupt.step(before, event)


def on_send(before: interrupt.State, event: interrupt.Send) -> Step:
    """
    pre: is_sound(before)
    post: keeps_the_rules(before, event, *__return__)
    """
    return interrupt.step(before, event)
