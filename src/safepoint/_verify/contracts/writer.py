"""The writer machine's contracts. scripts/contracts.py writes this file from its declaration.

crosshair check --report_all safepoint._verify.contracts.writer
"""

# crosshair: analysis_kind=PEP316 per_condition_timeout=600 per_path_timeout=60

from typing import Any

from safepoint.machines import writer

Step = tuple[writer.State, tuple[Any, ...]]


def is_sound(state: writer.State) -> bool:
    return writer.flags_fit_the_phase(state)


def keeps_the_rules(before: writer.State, event: Any, after: writer.State, effects: Any) -> bool:
    return (
        writer.counts_only_what_landed(before, event, after, effects)
        and writer.one_write_at_a_time(before, event, after, effects)
        and writer.unsaved_records_go_back(before, event, after, effects)
        and writer.wanted_write_is_made(before, event, after, effects)
        and writer.failed_write_is_read_back(before, event, after, effects)
        and writer.closes_only_for_cause(before, event, after, effects)
        and (after is before or is_sound(after))
    )


def on_want(before: writer.State, event: writer.Want) -> Step:
    """
    pre: is_sound(before)
    pre: writer.answers_follow_their_requests(before, event)
    post: keeps_the_rules(before, event, *__return__)
    """
    return writer.step(before, event)


def on_begin(before: writer.State, event: writer.Begin) -> Step:
    """
    pre: is_sound(before)
    pre: writer.answers_follow_their_requests(before, event)
    post: keeps_the_rules(before, event, *__return__)
    """
    return writer.step(before, event)


def on_accept(before: writer.State, event: writer.Accept) -> Step:
    """
    pre: is_sound(before)
    pre: writer.answers_follow_their_requests(before, event)
    post: keeps_the_rules(before, event, *__return__)
    """
    return writer.step(before, event)


def on_decline(before: writer.State, event: writer.Decline) -> Step:
    """
    pre: is_sound(before)
    pre: writer.answers_follow_their_requests(before, event)
    post: keeps_the_rules(before, event, *__return__)
    """
    return writer.step(before, event)


def on_fail(before: writer.State, event: writer.Fail) -> Step:
    """
    pre: is_sound(before)
    pre: writer.answers_follow_their_requests(before, event)
    post: keeps_the_rules(before, event, *__return__)
    """
    return writer.step(before, event)


def on_read(before: writer.State, event: writer.Read) -> Step:
    """
    pre: is_sound(before)
    pre: writer.answers_follow_their_requests(before, event)
    post: keeps_the_rules(before, event, *__return__)
    """
    return writer.step(before, event)


def on_find(before: writer.State, event: writer.Find) -> Step:
    """
    pre: is_sound(before)
    pre: writer.answers_follow_their_requests(before, event)
    post: keeps_the_rules(before, event, *__return__)
    """
    return writer.step(before, event)


def on_give_up(before: writer.State, event: writer.GiveUp) -> Step:
    """
    pre: is_sound(before)
    pre: writer.answers_follow_their_requests(before, event)
    post: keeps_the_rules(before, event, *__return__)
    """
    return writer.step(before, event)


def takes_an_illegal_event(
    before: writer.State,
    event: writer.Want
    | writer.Begin
    | writer.Accept
    | writer.Decline
    | writer.Fail
    | writer.Read
    | writer.Find
    | writer.GiveUp,
) -> bool:
    """
    pre: is_sound(before)
    pre: not writer.answers_follow_their_requests(before, event)
    post: not __return__
    """
    return writer.MACHINE.transition(before, event) is not None
