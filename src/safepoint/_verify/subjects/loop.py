"""The bounds and known-bad variants of the managed loop's numeric core."""

from collections.abc import Iterator
from itertools import product
from typing import Any

from safepoint._verify.subject import FLAG, Bounds, MachineSubject, every
from safepoint._verify.variants import Variants
from safepoint.machines import IllegalEvent, loop
from safepoint.machines import loop_invariants as invariants
from safepoint.machines.loop import MAX_RECEIPTS, Phase, Refusal, Start, State, Stop, Update


def bounds(deep: bool) -> Bounds:
    iterations, rounds, receipts = (3, 6, 4) if deep else (2, 3, 3)
    runner = [
        *every(loop.Round, FLAG, FLAG),
        *every(loop.Answer, FLAG),
        *every(loop.Resume, (iterations, 1), (rounds, 1)),
        loop.Complete(),
    ]
    asked, one = list(product(range(iterations + 2), range(1, rounds + 2))), [(1, rounds)]

    def events(state: State) -> Iterator[Any]:
        yield from runner
        for same, revision in ((True, state.control + 1), (False, state.control)):
            yield Start(same, revision, 1, rounds, 0, iterations, rounds)
            yield Update(same, revision, state.max_iterations, state.max_rounds)
            yield Stop(same, revision)
        yield Stop(True, state.control)
        # Where a command is refused whatever its bounds, one pair of them will do.
        for wanted in one if state.current else asked:
            for spent in (0, 1):
                yield Start(True, state.control, *wanted, spent, iterations, rounds)
        for wanted in asked if state.phase is Phase.RUNNING else one:
            for objective in ((False, False), (True, False), (True, True)):
                yield Update(True, state.control, *wanted, *objective)

    nearly_full = loop.step(loop.initial, Start(True, 0, 2, 3, 0, 2, 3))[0]
    for control in range(1, MAX_RECEIPTS - 1):
        nearly_full = loop.step(nearly_full, Update(True, control, 2, 3))[0]
    return Bounds(
        f"{iterations} iterations, {rounds} rounds, 0..{receipts} or 63..65 receipts",
        events,
        keeps=lambda state: not receipts < state.receipts < MAX_RECEIPTS - 1,
        starts=[nearly_full],
    )


variants = Variants()


@variants.add(loop.judge_target, breaks=invariants.first_stop_is_accepted, fix="L7")
def full_receipts_block_a_stop(real: Any, state: State, event: Any) -> Any:
    return Refusal.RECEIPTS_FULL if state.receipts >= MAX_RECEIPTS else real(state, event)


@variants.add(loop.adopt, breaks=invariants.resume_keeps_the_loop, fix="L10")
def resume_disowns_the_loop(real: Any, state: State, event: Any) -> Any:
    return loop.retire(state, event)


@variants.add(loop.judge_target, breaks=invariants.receipts_are_bounded)
def update_takes_the_reserved_receipt(real: Any, state: State, event: Any) -> Any:
    return real(state._replace(receipts=state.receipts - 1), event)


@variants.add(loop.none_left_to_open, breaks=invariants.counters_within_bounds)
def one_iteration_too_many(real: Any, state: State, event: Any) -> Any:
    return state.started > state.max_iterations


@variants.add(loop.change, breaks=invariants.revisions_in_order)
def waiting_objective_counts_as_applied(real: Any, state: State, event: Update) -> Any:
    after, effects = real(state, event)
    return after._replace(applied=after.control), effects


@variants.add(loop.objective_waits, breaks=invariants.status_is_earned)
def completes_over_a_waiting_objective(real: Any, state: State, event: Any) -> Any:
    return False


@variants.add(loop.is_stale, breaks=invariants.commands_compare_and_swap)
def revision_is_not_compared(real: Any, state: State, event: Any) -> Any:
    return not event.same_generation


@variants.add(loop.judge_change, breaks=invariants.bounds_only_tighten)
def update_raises_the_rounds(real: Any, state: State, event: Update) -> Any:
    return real(state._replace(max_rounds=event.max_rounds), event)


@variants.add(loop.must_stop, breaks=invariants.rounds_are_charged)
def hosts_stop_is_ignored(real: Any, state: State, event: Any) -> Any:
    return state.stop_requested


@variants.add(loop.close_iteration, breaks=invariants.objective_changes_on_opening)
def answer_drops_the_waiting_objective(real: Any, state: State, event: Any) -> Any:
    return real(state._replace(waiting=False), event)


@variants.add(loop.judge_change, breaks=invariants.refused_for_the_first_reason)
def waiting_objective_blocks_new_bounds(real: Any, state: State, event: Update) -> Any:
    return Refusal.OBJECTIVE_WAITS if state.waiting else real(state, event)


@variants.add(loop.begin, breaks=invariants.generation_starts_afresh)
def rounds_before_the_start_are_free(real: Any, state: State, event: Start) -> Any:
    return real(state, event._replace(spent=0))


@variants.add(loop.charge, breaks=invariants.each_change_has_a_revision)
def charge_keeps_the_revision(real: Any, state: State, event: Any) -> Any:
    return real(state._replace(revision=state.revision - 1), event)


@variants.add(loop.open_iteration, breaks=invariants.iterations_open_and_close)
def iteration_opens_without_its_objective(real: Any, state: State, event: Any) -> Any:
    return real(state, event)[0], (loop.Effect.ADMIT,)


@variants.add(loop.step, breaks=invariants.ends_for_cause)
def spent_budget_counts_as_a_stop(real: Any, state: State, event: Any) -> Any:
    after, effects = real(state, event)
    is_spent = after.phase is Phase.BUDGET_EXHAUSTED
    return after._replace(phase=Phase.STOPPED) if is_spent else after, effects


@variants.add(loop.request_stop, breaks=invariants.commands_apply_when_they_can)
def stop_is_not_applied(real: Any, state: State, event: Stop) -> Any:
    after, effects = real(state, event)
    return after._replace(applied=state.applied), effects


@variants.add(loop.refuse, breaks=invariants.takes_every_event)
def refusal_is_an_error(real: Any, state: State, event: Any) -> Any:
    raise IllegalEvent("the command does not fit")


@variants.add(loop.observe, breaks=invariants.reports_its_state)
def waiting_objective_is_reported_as_in_force(real: Any, state: State) -> Any:
    return real(state._replace(objective=state.objective + state.waiting))


SUBJECT = MachineSubject(loop.MACHINE, loop.observe, bounds, variants)
