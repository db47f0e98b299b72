"""What must hold of the managed loop's numbers: rules L3 to L7 and L10 of spec/loop.md."""

from collections.abc import Iterator
from typing import Any

from safepoint.machines._chart import Invariant, Legality, Observation, StepInvariant
from safepoint.machines.loop_types import (
    MAX_RECEIPTS,
    Answer,
    Complete,
    Effect,
    Phase,
    Refusal,
    Resume,
    Round,
    Start,
    State,
    Stop,
    Update,
    is_live,
    is_open,
    observe,
)

__all__: list[str] = []

_COMMANDS = (Start, Update, Stop)


def counters_within_bounds(state: State) -> bool:
    """At most one iteration is open, each took a round, and nothing is past its bound."""
    if state.phase is Phase.ABSENT:
        return state == State()
    return (
        0 <= state.completed <= state.started <= state.completed + 1
        and state.started <= state.max_iterations
        and state.started <= state.rounds <= state.max_rounds
        and 1 <= state.max_iterations <= state.max_rounds
    )


def revisions_in_order(state: State) -> bool:
    """Applied trails control only before the first iteration, or while an objective waits."""
    if state.phase is Phase.ABSENT:
        return True
    if not (
        0 <= state.applied <= state.control
        and 1 <= state.control <= state.revision
        and 0 <= state.admitted <= state.objective
        and state.objective >= 1
        and (state.admitted == 0) == (state.started == 0)
    ):
        return False
    if state.waiting:
        return state.applied < state.control and not state.stop_requested
    return state.started == 0 or state.applied == state.control


def receipts_are_bounded(state: State) -> bool:
    """Each control revision has a receipt. There are at most 64, or 65 after a stop."""
    limit = MAX_RECEIPTS + 1 if state.stop_requested else MAX_RECEIPTS
    return state.control <= state.receipts <= limit


def status_is_earned(state: State) -> bool:
    """A live loop belongs to the activation. A finished one has done all that was asked."""
    if state.phase is Phase.FINALIZING or state.phase is Phase.COMPLETED:
        done = state.completed == state.max_iterations and not state.waiting
        return done and (state.current or state.phase is Phase.COMPLETED)
    return state.current or state.phase is not Phase.RUNNING


def _accepted(kind: type, event: Any, effects: Any) -> bool:
    return type(event) is kind and Effect.ACCEPT in effects


def commands_compare_and_swap(before: State, event: Any, after: State, effects: Any) -> bool:
    """Only a command on the present revision is accepted, and a refusal changes nothing."""
    if not isinstance(event, _COMMANDS):
        return after.control == before.control and after.receipts == before.receipts
    if Effect.ACCEPT not in effects:
        return after == before
    if not event.same_generation or event.expected_revision != before.control:
        return False
    if isinstance(event, Start):
        return not before.current
    second_stop = isinstance(event, Stop) and before.stop_requested
    counted = after.control == before.control + (0 if second_stop else 1)
    return counted and after.receipts == before.receipts + 1


def refused_for_the_first_reason(before: State, event: Any, after: State, effects: Any) -> bool:
    """A command is accepted unless there is a reason to refuse it, and is told the first one."""
    if not isinstance(event, _COMMANDS):
        return isinstance(event, Round) or not effects
    return bool(effects == (next(_reasons(before, event), Effect.ACCEPT),))


def _reasons(state: State, event: Start | Update | Stop) -> Iterator[Refusal]:
    """Every reason to refuse the command, in the order of L3's table."""
    if not isinstance(event, Start):
        if state.receipts >= MAX_RECEIPTS and (isinstance(event, Update) or state.stop_requested):
            yield Refusal.RECEIPTS_FULL
        if state.phase is Phase.ABSENT:
            yield Refusal.ABSENT
    if not (event.same_generation and event.expected_revision == state.control):
        yield Refusal.STALE
    if isinstance(event, Start):
        if state.current:  # as every live generation is, so none is ever "not retired"
            yield Refusal.ALREADY_STARTED
        if event.spent < 0 or event.max_iterations < 1:
            yield Refusal.OVER_BUDGET
        if (
            event.max_iterations > event.ceiling_iterations
            or event.max_rounds > event.ceiling_rounds
        ):
            yield Refusal.OVER_BUDGET
        if event.max_rounds - event.spent < event.max_iterations:
            yield Refusal.OVER_BUDGET
        return
    if not state.current:
        yield Refusal.NOT_CURRENT
    if state.phase is not Phase.RUNNING:
        yield Refusal.NOT_RUNNING
    if isinstance(event, Update):
        yield from _reasons_against_a_change(state, event)


def _reasons_against_a_change(state: State, event: Update) -> Iterator[Refusal]:
    if state.stop_requested:
        yield Refusal.ALREADY_STOPPED
    if state.waiting and event.names_objective:
        yield Refusal.OBJECTIVE_WAITS
    if event.max_iterations > state.max_iterations or event.max_rounds > state.max_rounds:
        yield Refusal.NOT_TIGHTER
    changed = state._replace(max_iterations=event.max_iterations, max_rounds=event.max_rounds)
    if not counters_within_bounds(changed):
        yield Refusal.NOT_TIGHTER
    if state.waiting or (event.names_objective and event.objective_differs):
        # The objective needs an iteration and a round of its own, after any that is open.
        rounds = state.rounds + state.started - state.completed
        if state.started + 1 > event.max_iterations or rounds + 1 > event.max_rounds:
            yield Refusal.NO_BUDGET_FOR_OBJECTIVE


def generation_starts_afresh(before: State, event: Any, after: State, effects: Any) -> bool:
    """A generation has the bounds asked for and the rounds spent, and nothing of the last."""
    if not _accepted(Start, event, effects):
        return isinstance(event, Resume) or after.current == before.current
    return after == State(
        Phase.RUNNING,
        current=True,
        revision=1,
        control=1,
        objective=1,
        rounds=event.spent,
        max_iterations=event.max_iterations,
        max_rounds=event.max_rounds,
        receipts=1,
    )


def each_change_has_a_revision(before: State, event: Any, after: State, effects: Any) -> bool:
    """The state revision rises by one exactly when something else changes."""
    if _accepted(Start, event, effects) or after == before:
        return True
    return after.revision == before.revision + 1 and after != before._replace(
        revision=after.revision
    )


def bounds_only_tighten(before: State, event: Any, after: State, effects: Any) -> bool:
    """Bounds never rise. An update sets them, and a resume brings them down to the ceilings."""
    if _accepted(Start, event, effects):
        return True
    bounds = (after.max_iterations, after.max_rounds)
    if after.max_iterations > before.max_iterations or after.max_rounds > before.max_rounds:
        return False
    if _accepted(Update, event, effects):
        return bounds == (event.max_iterations, event.max_rounds)
    if not (isinstance(event, Resume) and after.current):
        return bounds == (before.max_iterations, before.max_rounds)
    return _is_lowered(
        before.max_iterations, after.max_iterations, event.ceiling_iterations, (1, after.started)
    ) and _is_lowered(
        before.max_rounds, after.max_rounds, event.ceiling_rounds, (after.rounds, bounds[0])
    )


def _is_lowered(old: int, new: int, ceiling: int, floors: tuple[int, int]) -> bool:
    """No further than the ceiling demands, and as far as the floors allow."""
    if old <= ceiling:
        return new == old
    return new == ceiling or (new > ceiling and new in floors)


def rounds_are_charged(before: State, event: Any, after: State, effects: Any) -> bool:
    """A round is admitted exactly if no stop has come and the bounds allow it. It is paid once."""
    asked = isinstance(event, Round) and before.phase is Phase.RUNNING
    if not asked or before.stop_requested or event.host_stopped:
        return Effect.ADMIT not in effects and (
            isinstance(event, Start) or after.rounds == before.rounds
        )
    if event.again and before.started > before.completed:
        return Effect.ADMIT in effects and after.rounds == before.rounds
    if before.rounds < before.max_rounds and before.completed < before.max_iterations:
        return Effect.ADMIT in effects and after.rounds == before.rounds + 1
    return Effect.ADMIT not in effects and after.rounds == before.rounds


def iterations_open_and_close(before: State, event: Any, after: State, effects: Any) -> bool:
    """An admitted round opens an iteration if none is open, and a final answer completes it."""
    if _accepted(Start, event, effects):
        return True
    admits = Effect.ADMIT in effects
    opens = admits and before.started == before.completed
    closes = isinstance(event, Answer) and before.phase is Phase.RUNNING
    due = (Effect.OPEN, Effect.ADMIT) if opens else (Effect.ADMIT,) if admits else ()
    return (
        (not isinstance(event, Round) or effects == due)
        and after.started == before.started + (1 if opens else 0)
        and after.completed == (before.started if closes else before.completed)
    )


def ends_for_cause(before: State, event: Any, after: State, effects: Any) -> bool:
    """A loop ends as stopped after a stop, and as exhausted if it had work left and no budget."""
    if isinstance(event, Complete) and before.phase is Phase.FINALIZING:
        return after.phase is Phase.COMPLETED
    if not (isinstance(event, (Round, Answer)) and before.phase is Phase.RUNNING):
        return after.phase is before.phase or _accepted(Start, event, effects)
    if before.stop_requested or event.host_stopped:
        return after.phase is Phase.STOPPED
    if isinstance(event, Round):
        ends = Effect.ADMIT not in effects
        is_short = before.waiting or before.rounds == before.max_rounds
    else:
        ends = before.completed < after.completed == before.max_iterations
        is_short = before.waiting
    if not ends:
        return after.phase is Phase.RUNNING
    return after.phase is (Phase.BUDGET_EXHAUSTED if is_short else Phase.FINALIZING)


def objective_changes_on_opening(before: State, event: Any, after: State, effects: Any) -> bool:
    """A new objective waits, and is adopted when an iteration opens. Only a stop discards it."""
    if _accepted(Start, event, effects):
        return True
    if Effect.OPEN in effects:
        revision = before.objective + 1 if before.waiting else before.objective
        return after.admitted == revision and after.objective == revision and not after.waiting
    brought = (
        _accepted(Update, event, effects) and event.names_objective and event.objective_differs
    )
    waits = (before.waiting or brought) and not _accepted(Stop, event, effects)
    return (
        after.waiting == waits
        and after.objective == before.objective
        and after.admitted == before.admitted
    )


def commands_apply_when_they_can(before: State, event: Any, after: State, effects: Any) -> bool:
    """A stop or an opening applies all commands. So does an update that need not wait for one."""
    if _accepted(Start, event, effects):
        return True
    applies = (
        Effect.OPEN in effects
        or _accepted(Stop, event, effects)
        or (_accepted(Update, event, effects) and not after.waiting and after.started > 0)
    )
    return after.applied == (after.control if applies else before.applied)


def first_stop_is_accepted(before: State, event: Any, after: State, effects: Any) -> bool:
    """However many receipts there are, a running loop can be stopped, and that is final."""
    if _accepted(Start, event, effects):
        return True
    asked = (
        isinstance(event, Stop)
        and before.phase is Phase.RUNNING
        and event.same_generation
        and event.expected_revision == before.control
    )
    return after.stop_requested == (before.stop_requested or asked)


def resume_keeps_the_loop(before: State, event: Any, after: State, effects: Any) -> bool:
    """A resume adopts the generation exactly if it is live."""
    return not isinstance(event, Resume) or after.current == is_live(before)


def takes_every_event(state: State, event: Any) -> bool:
    """A command that does not fit is refused with a code, and never as illegal."""
    return True


def reports_its_state(state: State) -> bool:
    """All of the state but its revision can be read back from the report."""
    seen = observe(state)
    read_back = State(
        seen["status"],
        seen["current"],
        state.revision,
        seen["control_revision"],
        seen["applied_revision"],
        seen["objective_revision"],
        seen["admitted_objective_revision"],
        seen["objective_waits"],
        seen["stop_requested"],
        seen["iterations_started"],
        seen["iterations_completed"],
        seen["rounds_started"],
        seen["max_iterations"],
        seen["max_total_rounds"],
        seen["receipts"],
    )
    return (
        read_back == state
        and is_live(state) == (seen["status"] in ("running", "finalizing"))
        and is_open(state) == (state.started != state.completed)
    )


PROPERTIES = (
    Invariant("L4", counters_within_bounds),
    Invariant("L4", revisions_in_order),
    Invariant("L7", receipts_are_bounded),
    Invariant("L6", status_is_earned),
    StepInvariant("L4", commands_compare_and_swap),
    StepInvariant("L3", refused_for_the_first_reason),
    StepInvariant("L4", generation_starts_afresh),
    StepInvariant("L4", each_change_has_a_revision),
    StepInvariant("L4", bounds_only_tighten),
    StepInvariant("L6", rounds_are_charged),
    StepInvariant("L6", iterations_open_and_close),
    StepInvariant("L6", ends_for_cause),
    StepInvariant("L5", objective_changes_on_opening),
    StepInvariant("L4", commands_apply_when_they_can),
    StepInvariant("L7", first_stop_is_accepted),
    StepInvariant("L10", resume_keeps_the_loop),
    Legality("L3", takes_every_event),
    Observation("L11", reports_its_state),
)
