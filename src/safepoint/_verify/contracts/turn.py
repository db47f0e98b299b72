"""The turn machine's contracts. scripts/contracts.py writes this file from its declaration.

crosshair check --report_all safepoint._verify.contracts.turn
"""

# crosshair: analysis_kind=PEP316 per_condition_timeout=600 per_path_timeout=60

from typing import Any

from safepoint.machines import turn

Step = tuple[turn.State, tuple[Any, ...]]


def is_sound(state: turn.State) -> bool:
    return turn.calls_are_open_only_while_calling(state)


def keeps_the_rules(before: turn.State, event: Any, after: turn.State, effects: Any) -> bool:
    return (
        turn.requests_end_on_input(before, event, after, effects)
        and turn.work_leaves_the_safe_point(before, event, after, effects)
        and turn.phase_tells_the_history(before, event, after, effects)
        and turn.each_call_gets_one_result(before, event, after, effects)
        and turn.reaches_each_safe_point(before, event, after, effects)
        and (after is before or is_sound(after))
    )


def on_activate(before: turn.State, event: turn.Activate) -> Step:
    """
    pre: is_sound(before)
    pre: turn.takes_only_a_valid_history(before, event)
    post: keeps_the_rules(before, event, *__return__)
    """
    return turn.step(before, event)


def on_receive(before: turn.State, event: turn.Receive) -> Step:
    """
    pre: is_sound(before)
    pre: turn.takes_only_a_valid_history(before, event)
    post: keeps_the_rules(before, event, *__return__)
    """
    return turn.step(before, event)


def on_round(before: turn.State, event: turn.Round) -> Step:
    """
    pre: is_sound(before)
    pre: turn.takes_only_a_valid_history(before, event)
    post: keeps_the_rules(before, event, *__return__)
    """
    return turn.step(before, event)


def on_stream(before: turn.State, event: turn.Stream) -> Step:
    """
    pre: is_sound(before)
    pre: turn.takes_only_a_valid_history(before, event)
    post: keeps_the_rules(before, event, *__return__)
    """
    return turn.step(before, event)


def on_reply(before: turn.State, event: turn.Reply) -> Step:
    """
    pre: is_sound(before)
    pre: turn.takes_only_a_valid_history(before, event)
    post: keeps_the_rules(before, event, *__return__)
    """
    return turn.step(before, event)


def on_cut_off(before: turn.State, event: turn.CutOff) -> Step:
    """
    pre: is_sound(before)
    pre: turn.takes_only_a_valid_history(before, event)
    post: keeps_the_rules(before, event, *__return__)
    """
    return turn.step(before, event)


def on_begin(before: turn.State, event: turn.Begin) -> Step:
    """
    pre: is_sound(before)
    pre: turn.takes_only_a_valid_history(before, event)
    post: keeps_the_rules(before, event, *__return__)
    """
    return turn.step(before, event)


def on_settle(before: turn.State, event: turn.Settle) -> Step:
    """
    pre: is_sound(before)
    pre: turn.takes_only_a_valid_history(before, event)
    post: keeps_the_rules(before, event, *__return__)
    """
    return turn.step(before, event)


def takes_an_illegal_event(
    before: turn.State,
    event: turn.Activate
    | turn.Receive
    | turn.Round
    | turn.Stream
    | turn.Reply
    | turn.CutOff
    | turn.Begin
    | turn.Settle,
) -> bool:
    """
    pre: is_sound(before)
    pre: not turn.takes_only_a_valid_history(before, event)
    post: not __return__
    """
    return turn.MACHINE.transition(before, event) is not None
