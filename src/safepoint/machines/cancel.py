"""Cancelling (C1-C5, C7, C8, T2): requests join, and only ever get stronger.

A request says where the run may stop: at once, or at a safe point. The machine keeps the join of
all requests and the earliest deadline, and says when the interrupt is due. Times are integers in
any one unit.
"""

from enum import StrEnum
from typing import Any, NamedTuple

from statemachine import State as Place
from statemachine import StateChart

from safepoint.machines._chart import Invariant, Legality, Machine, Observation, StepInvariant

__all__ = [
    "Effect",
    "Finished",
    "Inherit",
    "Request",
    "Stopped",
    "Tick",
    "initial",
    "observe",
    "step",
]


class Phase(StrEnum):
    RUNNING = "running"
    CANCELLING = "cancelling"
    HANDLED = "handled"
    DONE = "done"


class CancelOutcome(StrEnum):
    """What a cancel request came to."""

    CANCELLED = "cancelled"
    TIMED_OUT = "timed_out"
    ALREADY_ENDED = "already_ended"


class State(NamedTuple):
    phase: Phase = Phase.RUNNING
    after_model: bool = False
    after_tools: bool = False
    immediate: bool = False  # implies both safe points
    recursive: bool = False
    escalated: bool = False
    timed_out: bool = False
    armed: bool = False  # a deadline is set and has not fired
    deadline: int = 0  # zero unless armed


class Request(NamedTuple):
    """Someone asks for a stop. Naming no safe point means immediate."""

    after_model: bool = False
    after_tools: bool = False
    recursive: bool = False
    timeout: int = 0  # zero or less: none
    now: int = 0


class Inherit(NamedTuple):
    """The parent is cancelling recursively, in this mode."""

    after_model: bool
    after_tools: bool
    interrupted: bool


class Tick(NamedTuple):
    """The clock has reached `now`."""

    now: int


class Stopped(NamedTuple):
    """The run has stopped early."""


class Finished(NamedTuple):
    """The run has reached its end, or failed."""


class Effect(StrEnum):
    INTERRUPT = "interrupt"
    SET_TIMER = "set_timer"
    END = "end"


Result = tuple[State, tuple[Effect, ...]]


def is_immediate(state: State, event: Request) -> bool:
    return not (event.after_model or event.after_tools)


def brings_deadline_forward(state: State, event: Request) -> bool:
    if event.timeout <= 0 or state.immediate or state.timed_out:
        return False
    return not state.armed or event.now + event.timeout < state.deadline


def parent_interrupted(state: State, event: Inherit) -> bool:
    return event.interrupted


def is_due(state: State, event: Tick) -> bool:
    return state.armed and event.now >= state.deadline


def join(state: State, event: Request) -> Result:
    return state._replace(
        after_model=state.after_model or event.after_model,
        after_tools=state.after_tools or event.after_tools,
        recursive=state.recursive or event.recursive,
    ), ()


def join_with_deadline(state: State, event: Request) -> Result:
    joined, _ = join(state, event)
    return joined._replace(armed=True, deadline=event.now + event.timeout), (Effect.SET_TIMER,)


def go_immediate(state: State, event: Request) -> Result:
    was_waiting = state.phase is Phase.CANCELLING and not state.immediate
    return state._replace(
        after_model=True,
        after_tools=True,
        immediate=True,
        recursive=state.recursive or event.recursive,
        escalated=state.escalated or was_waiting,
    ), (Effect.INTERRUPT,)


def inherit_mode(state: State, event: Inherit) -> Result:
    return join(state, Request(event.after_model, event.after_tools, recursive=True))


def inherit_interrupt(state: State, event: Inherit) -> Result:
    after, effects = go_immediate(state, Request(recursive=True))
    return after._replace(escalated=True), effects


def time_out(state: State, event: Tick) -> Result:
    after = state._replace(escalated=True, timed_out=True, armed=False, deadline=0)
    return after, (Effect.INTERRUPT,)


def end(state: State, event: Stopped | Finished) -> Result:
    return state._replace(armed=False, deadline=0), (Effect.END,)


class Chart(StateChart[Any]):
    running = Place(value=Phase.RUNNING, initial=True)
    cancelling = Place(value=Phase.CANCELLING)
    handled = Place(value=Phase.HANDLED)
    done = Place(value=Phase.DONE)

    request = (
        cancelling.from_(running, cancelling, cond=is_immediate, on=go_immediate)
        | cancelling.from_(running, cancelling, cond=brings_deadline_forward, on=join_with_deadline)
        | cancelling.from_(running, cancelling, on=join)
        | handled.to(handled)
        | done.to(done)
    )
    inherit = (
        cancelling.from_(running, cancelling, cond=parent_interrupted, on=inherit_interrupt)
        | cancelling.from_(running, cancelling, on=inherit_mode)
        | handled.to(handled)
        | done.to(done)
    )
    tick = (
        running.to(running)
        | cancelling.to(cancelling, cond=is_due, on=time_out)
        | cancelling.to(cancelling)
        | handled.to(handled)
        | done.to(done)
    )
    stopped = (
        running.to(done, on=end)
        | cancelling.to(handled, on=end)
        | handled.to(handled)
        | done.to(done)
    )
    finished = done.from_(running, cancelling, on=end) | handled.to(handled) | done.to(done)


def is_final(state: State) -> bool:
    return state.phase is Phase.HANDLED or state.phase is Phase.DONE


def outcome(state: State) -> CancelOutcome | None:
    """What every handle reports, or None while the run goes on (C8)."""
    if state.phase is Phase.HANDLED:
        return CancelOutcome.TIMED_OUT if state.timed_out else CancelOutcome.CANCELLED
    return CancelOutcome.ALREADY_ENDED if state.phase is Phase.DONE else None


def mode_names(state: State) -> list[str]:
    if state.immediate:
        return ["immediate"]
    return ["after_model"] * state.after_model + ["after_tools"] * state.after_tools


def observe(state: State) -> dict[str, Any]:
    """The observable fields, as JSON."""
    return {
        "phase": state.phase.value,
        "mode": mode_names(state),
        "recursive": state.recursive,
        "escalated": state.escalated,
        "timed_out": state.timed_out,
        "deadline": state.deadline if state.armed else None,
        "outcome": outcome(state),
    }


def untouched_while_running(state: State) -> bool:
    """Until a request comes, nothing is set."""
    return state.phase is not Phase.RUNNING or state == State()


def flags_agree(state: State) -> bool:
    """Immediate holds both safe points, a timeout is an escalation, and a deadline is pending."""
    return (
        (not state.immediate or (state.after_model and state.after_tools))
        and (not state.timed_out or state.escalated)
        and (not state.escalated or state.immediate or state.timed_out)
        and (not state.armed or (state.phase is Phase.CANCELLING and not state.timed_out))
        and (state.armed or state.deadline == 0)
    )


def _asks(before: State, event: Any) -> bool:
    return isinstance(event, Request | Inherit) and before.phase in (
        Phase.RUNNING,
        Phase.CANCELLING,
    )


def _asks_for_the_interrupt(before: State, event: Any) -> bool:
    if not _asks(before, event):
        return False
    if isinstance(event, Inherit):
        return event.interrupted
    return not event.after_model and not event.after_tools


def ends_are_final(before: State, event: Any, after: State, effects: Any) -> bool:
    """The end comes once, when the run stops or finishes, and nothing changes after it."""
    if is_final(before):
        return after == before and not effects
    ends = isinstance(event, Stopped | Finished)
    return is_final(after) == ends and (Effect.END in effects) == ends


def handled_means_stopped_on_request(before: State, event: Any, after: State, effects: Any) -> bool:
    """Handled is entered exactly when the run stops early while cancelling."""
    entered = after.phase is Phase.HANDLED and before.phase is not Phase.HANDLED
    return entered == (before.phase is Phase.CANCELLING and isinstance(event, Stopped))


def mode_never_weakens(before: State, event: Any, after: State, effects: Any) -> bool:
    """The mode holds all that it held, and all that the event asked for."""
    asked = isinstance(event, Request | Inherit) and not is_final(before)
    return (
        (after.after_model or not (before.after_model or (asked and event.after_model)))
        and (after.after_tools or not (before.after_tools or (asked and event.after_tools)))
        and (after.immediate or not before.immediate)
    )


def recursion_never_ends(before: State, event: Any, after: State, effects: Any) -> bool:
    """Recursion is on exactly when it was on, is asked for, or is inherited."""
    asked = isinstance(event, Inherit) or (isinstance(event, Request) and event.recursive)
    return after.recursive == (before.recursive or (asked and not is_final(before)))


def earliest_deadline_holds(before: State, event: Any, after: State, effects: Any) -> bool:
    """Until it fires, the deadline is the earliest asked for before the mode was immediate."""
    if is_final(after) or after.timed_out:
        return True
    asked = [before.deadline] if before.armed else []
    if isinstance(event, Request) and not after.immediate and event.timeout > 0:
        asked.append(event.now + event.timeout)
    return after.armed and after.deadline == min(asked) if asked else not after.armed


def times_out_on_time(before: State, event: Any, after: State, effects: Any) -> bool:
    """A timeout comes exactly when a tick reaches the deadline, and leaves the mode alone."""
    due = isinstance(event, Tick) and before.armed and event.now >= before.deadline
    return after.timed_out == (before.timed_out or due) and (
        not due or after.immediate == before.immediate
    )


def interrupts_when_due(before: State, event: Any, after: State, effects: Any) -> bool:
    """Asking for the interrupt or timing out sends it, and nothing else does."""
    due = _asks_for_the_interrupt(before, event) or after.timed_out != before.timed_out
    return len(effects) <= 1 and (Effect.INTERRUPT in effects) == due


def first_request_starts_cancelling(before: State, event: Any, after: State, effects: Any) -> bool:
    """A run that goes on is cancelling exactly if it has been asked to stop."""
    was_asked = before.phase is Phase.CANCELLING or _asks(before, event)
    return is_final(after) or (after.phase is Phase.CANCELLING) == was_asked


def mode_grows_only_on_request(before: State, event: Any, after: State, effects: Any) -> bool:
    """The mode is immediate exactly when that was asked for, and gains no safe point unasked."""
    if _asks_for_the_interrupt(before, event):
        return after.immediate
    asked = _asks(before, event)
    return (
        after.immediate == before.immediate
        and (not after.after_model or before.after_model or (asked and event.after_model))
        and (not after.after_tools or before.after_tools or (asked and event.after_tools))
    )


def escalates_for_cause(before: State, event: Any, after: State, effects: Any) -> bool:
    """A stop escalates by a timeout, an inherited interrupt, or an interrupt after a safe point."""
    awaited_a_safe_point = before.phase is Phase.CANCELLING and not before.immediate
    overtaken = _asks_for_the_interrupt(before, event) and (
        isinstance(event, Inherit) or awaited_a_safe_point
    )
    return after.escalated == (before.escalated or after.timed_out or overtaken)


def each_deadline_sets_its_timer(before: State, event: Any, after: State, effects: Any) -> bool:
    """A timer is set exactly when there is a new deadline."""
    is_new = after.armed and not (before.armed and before.deadline == after.deadline)
    return (Effect.SET_TIMER in effects) == is_new


def takes_every_event(state: State, event: Any) -> bool:
    """No request, tick or end is refused, however late it comes."""
    return True


def outcome_names_the_end(state: State) -> bool:
    """Done is already ended. Handled is timed out if a deadline fired, and else cancelled."""
    reported, handled = outcome(state), state.phase is Phase.HANDLED
    return (
        (reported is CancelOutcome.ALREADY_ENDED) == (state.phase is Phase.DONE)
        and (reported is CancelOutcome.TIMED_OUT) == (handled and state.timed_out)
        and (reported is CancelOutcome.CANCELLED) == (handled and not state.timed_out)
        and is_final(state) == (reported is not None)
    )


def reports_its_state(state: State) -> bool:
    """The state can be read back from the report, in which immediate stands for the whole mode."""
    seen = observe(state)
    mode, deadline = seen["mode"], seen["deadline"]
    read_back = State(
        seen["phase"],
        "after_model" in mode or "immediate" in mode,
        "after_tools" in mode or "immediate" in mode,
        mode == ["immediate"],
        seen["recursive"],
        seen["escalated"],
        seen["timed_out"],
        deadline is not None,
        deadline or 0,
    )
    return read_back == state and mode == sorted(set(mode)) and seen["outcome"] is outcome(state)


MACHINE = Machine(
    "cancel",
    Chart,
    State(),
    (Request, Inherit, Tick, Stopped, Finished),
    (
        Invariant("C1", untouched_while_running),
        Invariant("C5", flags_agree),
        StepInvariant("C8", ends_are_final),
        StepInvariant("C1", handled_means_stopped_on_request),
        StepInvariant("C2", mode_never_weakens),
        StepInvariant("C7", recursion_never_ends),
        StepInvariant("C4", earliest_deadline_holds),
        StepInvariant("C4", times_out_on_time),
        StepInvariant("C5", interrupts_when_due),
        StepInvariant("C1", first_request_starts_cancelling),
        StepInvariant("C2", mode_grows_only_on_request),
        StepInvariant("C5", escalates_for_cause),
        StepInvariant("C4", each_deadline_sets_its_timer),
        Legality("C3", takes_every_event),
        Observation("C8", outcome_names_the_end),
        Observation("C2", reports_its_state),
    ),
)
initial = MACHINE.initial
step = MACHINE.step
