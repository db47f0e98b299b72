"""The latch machine's contracts. scripts/contracts.py writes this file from its declaration.

crosshair check --report_all safepoint._verify.contracts.latch
"""

# crosshair: analysis_kind=PEP316 per_condition_timeout=600 per_path_timeout=60

from typing import Any

from safepoint.machines import latch

Step = tuple[latch.State, tuple[Any, ...]]


def is_sound(state: latch.State) -> bool:
    return latch.calls_in_flight_are_counted(state)


def keeps_the_rules(before: latch.State, event: Any, after: latch.State, effects: Any) -> bool:
    return (
        latch.first_vote_holds(before, event, after, effects)
        and latch.no_call_after_the_latch(before, event, after, effects)
        and latch.every_call_is_tallied(before, event, after, effects)
        and (after is before or is_sound(after))
    )


def on_reserve(before: latch.State, event: latch.Reserve) -> Step:
    """
    pre: is_sound(before)
    pre: latch.only_the_latch_holds_a_call_back(before, event)
    post: keeps_the_rules(before, event, *__return__)
    """
    return latch.step(before, event)


def on_count(before: latch.State, event: latch.Count) -> Step:
    """
    pre: is_sound(before)
    pre: latch.only_the_latch_holds_a_call_back(before, event)
    post: keeps_the_rules(before, event, *__return__)
    """
    return latch.step(before, event)


def on_vote(before: latch.State, event: latch.Vote) -> Step:
    """
    pre: is_sound(before)
    pre: latch.only_the_latch_holds_a_call_back(before, event)
    post: keeps_the_rules(before, event, *__return__)
    """
    return latch.step(before, event)


def takes_an_illegal_event(
    before: latch.State, event: latch.Reserve | latch.Count | latch.Vote
) -> bool:
    """
    pre: is_sound(before)
    pre: not latch.only_the_latch_holds_a_call_back(before, event)
    post: not __return__
    """
    return latch.MACHINE.transition(before, event) is not None
