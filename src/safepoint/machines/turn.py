"""The phases of an agent's turn (H1, H5, C9): what its history ends with, and where it may stop.

The engine and the journal's fold both step this machine, so a history that no provider would
accept can neither come about nor be loaded. Each open call has a `call` machine of its own.
"""

from enum import StrEnum
from typing import Any, NamedTuple

from statemachine import State as Place
from statemachine import StateChart

from safepoint.machines._chart import (
    Invariant,
    Legality,
    Machine,
    Observation,
    StepInvariant,
    cached,
    stay,
)

__all__: list[str] = []


class Phase(StrEnum):
    ANSWERED = "answered"  # or nothing was said yet: the model is owed no call
    READY = "ready"  # the history ends with a user message, or a whole batch of results
    STREAMING = "streaming"
    CALLING = "calling"  # calls of the last reply have no result
    PARTIAL = "partial"  # the history ends with a reply that was cut off


class Point(StrEnum):
    """The safe point at which the agent stands."""

    START = "start"  # none: nothing has happened in this activation
    NONE = "none"
    AFTER_MODEL = "after_model"
    AFTER_TOOLS = "after_tools"
    BOUNDARY = "boundary"  # both: after a final answer or a cut reply


class State(NamedTuple):
    phase: Phase = Phase.ANSWERED
    open: int = 0  # the calls that have no result
    point: Point = Point.START


class Activate(NamedTuple):
    """The agent starts for the first time in an activation."""


class Receive(NamedTuple):
    """A user message joins the history."""


class Round(NamedTuple):
    """A managed loop admits or refuses the next model call."""

    admitted: bool


class Stream(NamedTuple):
    """A model call begins."""


class Reply(NamedTuple):
    """A whole reply joins the history."""

    calls: int


class CutOff(NamedTuple):
    """The reply broke off."""

    kept_text: bool


class Begin(NamedTuple):
    """The body of a call begins."""


class Settle(NamedTuple):
    """A call gets its result."""


Result = tuple[State, tuple[()]]


def is_admitted(state: State, event: Round) -> bool:
    return event.admitted


def has_calls(state: State, event: Reply) -> bool:
    return event.calls > 0


def has_text(state: State, event: CutOff) -> bool:
    return event.kept_text


def is_last(state: State, event: Settle) -> bool:
    return state.open == 1


def to_start(state: State, event: Activate) -> Result:
    return State(state.phase, state.open, Point.START), ()


def leave_point(state: State, event: Stream | Begin) -> Result:
    return State(state.phase, state.open, Point.NONE), ()


def to_boundary(state: State, event: Round | Reply | CutOff) -> Result:
    return State(state.phase, 0, Point.BOUNDARY), ()


def open_calls(state: State, event: Reply) -> Result:
    return State(state.phase, event.calls, Point.AFTER_MODEL), ()


def close_call(state: State, event: Settle) -> Result:
    return State(state.phase, state.open - 1, state.point), ()


def close_batch(state: State, event: Settle) -> Result:
    return State(state.phase, 0, Point.AFTER_TOOLS), ()


class Chart(StateChart[Any]):
    answered = Place(value=Phase.ANSWERED, initial=True)
    ready = Place(value=Phase.READY)
    streaming = Place(value=Phase.STREAMING)
    calling = Place(value=Phase.CALLING)
    partial = Place(value=Phase.PARTIAL)

    activate = stay(answered, ready, calling, partial, on=to_start)
    receive = ready.from_(answered, ready, partial)
    round = stay(answered, ready, partial, cond=is_admitted) | answered.from_(
        answered, ready, partial, on=to_boundary
    )
    stream = ready.to(streaming, on=leave_point)
    reply = streaming.to(calling, cond=has_calls, on=open_calls) | streaming.to(
        answered, on=to_boundary
    )
    cut_off = streaming.to(partial, cond=has_text, on=to_boundary) | streaming.to(
        ready, on=to_boundary
    )
    begin = calling.to(calling, on=leave_point)
    settle = calling.to(ready, cond=is_last, on=close_batch) | calling.to(calling, on=close_call)


def is_after_model(state: State) -> bool:
    return state.point is Point.AFTER_MODEL or state.point is Point.BOUNDARY


def is_after_tools(state: State) -> bool:
    return state.point is Point.AFTER_TOOLS or state.point is Point.BOUNDARY


def observe(state: State) -> dict[str, Any]:
    """The observable fields, as JSON."""
    return {"phase": state.phase.value, "open": state.open, "point": state.point.value}


def calls_are_open_only_while_calling(state: State) -> bool:
    """Calls lack their results in one phase, and in no other."""
    return state.open >= 0 and (state.open > 0) == (state.phase is Phase.CALLING)


def requests_end_on_input(before: State, event: Any, after: State, effects: Any) -> bool:
    """A model call begins only on a user message or a whole batch of results."""
    return after.phase is not Phase.STREAMING or before.phase is Phase.READY


def work_leaves_the_safe_point(before: State, event: Any, after: State, effects: Any) -> bool:
    """Once a model call or a body has begun, the agent stands at no safe point."""
    return not isinstance(event, Stream | Begin) or after.point is Point.NONE


def phase_tells_the_history(before: State, event: Any, after: State, effects: Any) -> bool:
    """The phase says what the history ends with. A refused round leaves the model owed no call."""
    refused = isinstance(event, Round) and not event.admitted
    if effects or not (refused or isinstance(event, Receive | Stream | Reply | CutOff | Settle)):
        return not effects and after.phase is before.phase
    answered = refused or (isinstance(event, Reply) and event.calls <= 0)
    return (
        (after.phase is Phase.ANSWERED) == answered
        and (after.phase is Phase.STREAMING) == isinstance(event, Stream)
        and (after.phase is Phase.PARTIAL) == (isinstance(event, CutOff) and event.kept_text)
    )


def each_call_gets_one_result(before: State, event: Any, after: State, effects: Any) -> bool:
    """A reply opens its calls, each result closes one, and nothing else does."""
    opened = event.calls if isinstance(event, Reply) and event.calls > 0 else 0
    return after.open == before.open + opened - (1 if isinstance(event, Settle) else 0)


def reaches_each_safe_point(before: State, event: Any, after: State, effects: Any) -> bool:
    """Calls in a reply give after-model, their last result after-tools, and any other end both."""
    if isinstance(event, Activate):
        return after.point is Point.START
    if after.open > before.open:
        return after.point is Point.AFTER_MODEL
    if before.open > after.open == 0:
        return after.point is Point.AFTER_TOOLS
    if isinstance(event, Reply | CutOff) or (isinstance(event, Round) and not event.admitted):
        return after.point is Point.BOUNDARY
    return isinstance(event, Stream | Begin) or after.point is before.point


def takes_only_a_valid_history(state: State, event: Any) -> bool:
    """Nothing comes between a request and its reply, or between a reply and its results."""
    if state.phase is Phase.STREAMING:
        return isinstance(event, Reply | CutOff)
    if state.open > 0:
        return isinstance(event, Activate | Begin | Settle)
    if isinstance(event, Stream):
        return state.phase is Phase.READY
    return isinstance(event, Activate | Receive | Round)


def boundary_serves_both_modes(state: State) -> bool:
    """Each safe point serves its own mode, a boundary both, and an activation's start neither."""
    served = (is_after_model(state), is_after_tools(state))
    return (
        (served == (True, False)) == (state.point is Point.AFTER_MODEL)
        and (served == (False, True)) == (state.point is Point.AFTER_TOOLS)
        and (served == (True, True)) == (state.point is Point.BOUNDARY)
    )


def reports_its_state(state: State) -> bool:
    """The report has each field as it is."""
    return observe(state) == state._asdict()


MACHINE = Machine(
    "turn",
    Chart,
    State(),
    (Activate, Receive, Round, Stream, Reply, CutOff, Begin, Settle),
    (
        Invariant("H1", calls_are_open_only_while_calling),
        StepInvariant("H5", requests_end_on_input),
        StepInvariant("C9", work_leaves_the_safe_point),
        StepInvariant("H5", phase_tells_the_history),
        StepInvariant("H1", each_call_gets_one_result),
        StepInvariant("C9", reaches_each_safe_point),
        Legality("H1", takes_only_a_valid_history),
        Observation("C9", boundary_serves_both_modes),
        Observation("H1", reports_its_state),
    ),
)
initial = MACHINE.initial
step = MACHINE.step
cached_step = cached(step)
