"""The loop machine's contracts. scripts/contracts.py writes this file from its declaration.

crosshair check --report_all safepoint._verify.contracts.loop
"""

# crosshair: analysis_kind=PEP316 per_condition_timeout=600 per_path_timeout=60

from typing import Any

from safepoint.machines import loop, loop_invariants

Step = tuple[loop.State, tuple[Any, ...]]


def is_sound(state: loop.State) -> bool:
    return (
        loop_invariants.counters_within_bounds(state)
        and loop_invariants.revisions_in_order(state)
        and loop_invariants.receipts_are_bounded(state)
        and loop_invariants.status_is_earned(state)
    )


def keeps_the_rules(before: loop.State, event: Any, after: loop.State, effects: Any) -> bool:
    return (
        loop_invariants.commands_compare_and_swap(before, event, after, effects)
        and loop_invariants.refused_for_the_first_reason(before, event, after, effects)
        and loop_invariants.generation_starts_afresh(before, event, after, effects)
        and loop_invariants.each_change_has_a_revision(before, event, after, effects)
        and loop_invariants.bounds_only_tighten(before, event, after, effects)
        and loop_invariants.rounds_are_charged(before, event, after, effects)
        and loop_invariants.iterations_open_and_close(before, event, after, effects)
        and loop_invariants.ends_for_cause(before, event, after, effects)
        and loop_invariants.objective_changes_on_opening(before, event, after, effects)
        and loop_invariants.commands_apply_when_they_can(before, event, after, effects)
        and loop_invariants.first_stop_is_accepted(before, event, after, effects)
        and loop_invariants.resume_keeps_the_loop(before, event, after, effects)
        and (after is before or is_sound(after))
    )


def on_start(before: loop.State, event: loop.Start) -> Step:
    """
    pre: is_sound(before)
    post: keeps_the_rules(before, event, *__return__)
    """
    return loop.step(before, event)


def on_update(before: loop.State, event: loop.Update) -> Step:
    """
    pre: is_sound(before)
    post: keeps_the_rules(before, event, *__return__)
    """
    return loop.step(before, event)


def on_stop(before: loop.State, event: loop.Stop) -> Step:
    """
    pre: is_sound(before)
    post: keeps_the_rules(before, event, *__return__)
    """
    return loop.step(before, event)


def on_round(before: loop.State, event: loop.Round) -> Step:
    """
    pre: is_sound(before)
    post: keeps_the_rules(before, event, *__return__)
    """
    return loop.step(before, event)


def on_answer(before: loop.State, event: loop.Answer) -> Step:
    """
    pre: is_sound(before)
    post: keeps_the_rules(before, event, *__return__)
    """
    return loop.step(before, event)


def on_resume(before: loop.State, event: loop.Resume) -> Step:
    """
    pre: is_sound(before)
    post: keeps_the_rules(before, event, *__return__)
    """
    return loop.step(before, event)


def on_complete(before: loop.State, event: loop.Complete) -> Step:
    """
    pre: is_sound(before)
    post: keeps_the_rules(before, event, *__return__)
    """
    return loop.step(before, event)
