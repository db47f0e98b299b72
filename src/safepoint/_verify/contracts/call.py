"""The call machine's contracts. scripts/contracts.py writes this file from its declaration.

crosshair check --report_all safepoint._verify.contracts.call
"""

# crosshair: analysis_kind=PEP316 per_condition_timeout=600 per_path_timeout=60

from typing import Any

from safepoint.machines import call

Step = tuple[call.State, tuple[Any, ...]]


def is_sound(state: call.State) -> bool:
    return call.no_outcome_until_done(state) and call.clearance_is_spent(state)


def keeps_the_rules(before: call.State, event: Any, after: call.State, effects: Any) -> bool:
    return (
        call.runs_only_when_marked(before, event, after, effects)
        and call.results_are_final(before, event, after, effects)
        and call.doubt_is_kept(before, event, after, effects)
        and call.doubt_blocks_reruns(before, event, after, effects)
        and call.only_people_allow(before, event, after, effects)
        and call.results_tell_the_truth(before, event, after, effects)
        and call.phase_follows_the_event(before, event, after, effects)
        and (after is before or is_sound(after))
    )


def on_mark(before: call.State, event: call.Mark) -> Step:
    """
    pre: is_sound(before)
    pre: call.takes_what_is_safe(before, event)
    post: keeps_the_rules(before, event, *__return__)
    """
    return call.step(before, event)


def on_withdraw(before: call.State, event: call.Withdraw) -> Step:
    """
    pre: is_sound(before)
    pre: call.takes_what_is_safe(before, event)
    post: keeps_the_rules(before, event, *__return__)
    """
    return call.step(before, event)


def on_begin(before: call.State, event: call.Begin) -> Step:
    """
    pre: is_sound(before)
    pre: call.takes_what_is_safe(before, event)
    post: keeps_the_rules(before, event, *__return__)
    """
    return call.step(before, event)


def on_finish(before: call.State, event: call.Finish) -> Step:
    """
    pre: is_sound(before)
    pre: call.takes_what_is_safe(before, event)
    post: keeps_the_rules(before, event, *__return__)
    """
    return call.step(before, event)


def on_abort(before: call.State, event: call.Abort) -> Step:
    """
    pre: is_sound(before)
    pre: call.takes_what_is_safe(before, event)
    post: keeps_the_rules(before, event, *__return__)
    """
    return call.step(before, event)


def on_ask(before: call.State, event: call.Ask) -> Step:
    """
    pre: is_sound(before)
    pre: call.takes_what_is_safe(before, event)
    post: keeps_the_rules(before, event, *__return__)
    """
    return call.step(before, event)


def on_answer(before: call.State, event: call.Answer) -> Step:
    """
    pre: is_sound(before)
    pre: call.takes_what_is_safe(before, event)
    post: keeps_the_rules(before, event, *__return__)
    """
    return call.step(before, event)


def on_settle(before: call.State, event: call.Settle) -> Step:
    """
    pre: is_sound(before)
    pre: call.takes_what_is_safe(before, event)
    post: keeps_the_rules(before, event, *__return__)
    """
    return call.step(before, event)


def takes_an_illegal_event(
    before: call.State,
    event: call.Mark
    | call.Withdraw
    | call.Begin
    | call.Finish
    | call.Abort
    | call.Ask
    | call.Answer
    | call.Settle,
) -> bool:
    """
    pre: is_sound(before)
    pre: not call.takes_what_is_safe(before, event)
    post: not __return__
    """
    return call.MACHINE.transition(before, event) is not None
