"""The life of a sub-agent in one activation (T3, T5-T7): it ends once, and only when that is saved.

A child that stops without an end stays open. If its parent asked it to stop, it goes on when the
parent does. If it stopped by itself, for a question say, it waits until something frees it.
"""

from enum import StrEnum
from typing import Any, NamedTuple

from statemachine import State as Place
from statemachine import StateChart

from safepoint.machines._chart import Invariant, Legality, Machine, Observation, StepInvariant, stay

__all__: list[str] = []


class Phase(StrEnum):
    DORMANT = "dormant"  # its parent will start it
    LIVE = "live"
    STOPPING = "stopping"  # its parent has asked it to stop
    LEAVING = "leaving"  # it does nothing more, and its last records are being saved
    STOPPED = "stopped"
    ENDED = "ended"


class State(NamedTuple):
    phase: Phase = Phase.DORMANT
    recalled: bool = False  # it leaves because its parent asked; false unless leaving
    has_end: bool = False  # its end is recorded


class Start(NamedTuple):
    """Its parent starts it."""


class Recall(NamedTuple):
    """Its parent asks it to stop at its next safe point."""


class Halt(NamedTuple):
    """It stops, and stays open."""


class Finish(NamedTuple):
    """It completes, fails, or is stopped by a cancel or a limit of its own."""


class Cancel(NamedTuple):
    """A cancel is addressed to it."""


class Leave(NamedTuple):
    """Its last records are saved, or never will be."""


class Rouse(NamedTuple):
    """What held it up may have gone."""


class Effect(StrEnum):
    RUN = "run"
    REQUEST = "request"  # give the cancel to its cancel machine
    RECORD_END = "record_end"
    TOO_LATE = "too_late"
    REPORT = "report"  # tell its parent and its cancel handles


Result = tuple[State, tuple[Effect, ...]]


def has_ended(state: State, event: Cancel | Leave) -> bool:
    return state.has_end


def was_recalled(state: State, event: Leave) -> bool:
    return state.recalled


def run(state: State, event: Start) -> Result:
    return state, (Effect.RUN,)


def remember_recall(state: State, event: Halt) -> Result:
    return state._replace(recalled=True), ()


def record_end(state: State, event: Finish | Cancel) -> Result:
    return State(state.phase, False, True), (Effect.RECORD_END,)


def request(state: State, event: Cancel) -> Result:
    return state, (Effect.REQUEST,)


def too_late(state: State, event: Cancel) -> Result:
    return state, (Effect.TOO_LATE,)


def report(state: State, event: Leave) -> Result:
    return state._replace(recalled=False), (Effect.REPORT,)


class Chart(StateChart[Any]):
    dormant = Place(value=Phase.DORMANT, initial=True)
    live = Place(value=Phase.LIVE)
    stopping = Place(value=Phase.STOPPING)
    leaving = Place(value=Phase.LEAVING)
    stopped = Place(value=Phase.STOPPED)
    ended = Place(value=Phase.ENDED)

    start = live.from_(dormant, stopped, on=run)
    recall = stopping.from_(live, stopping) | leaving.to(leaving)
    halt = live.to(leaving) | stopping.to(leaving, on=remember_recall)
    finish = leaving.from_(live, stopping, on=record_end)
    cancel = (
        stay(live, stopping, on=request)
        | leaving.to(leaving, cond=has_ended)
        | leaving.from_(dormant, leaving, stopped, on=record_end)
        | ended.to(ended, on=too_late)
    )
    leave = (
        leaving.to(ended, cond=has_ended, on=report)
        | leaving.to(dormant, cond=was_recalled, on=report)
        | leaving.to(stopped, on=report)
    )
    rouse = stopped.to(dormant) | stay(dormant, leaving)


def observe(state: State) -> dict[str, Any]:
    """The observable fields, as JSON."""
    return {"phase": state.phase.value, "recalled": state.recalled, "has_end": state.has_end}


def only_a_leaving_child_is_in_between(state: State) -> bool:
    """A child with an end is leaving or has ended, and does not come back for a recall."""
    if state.phase is Phase.LEAVING:
        return not (state.recalled and state.has_end)
    return not state.recalled and state.has_end == (state.phase is Phase.ENDED)


def ends_once(before: State, event: Any, after: State, effects: Any) -> bool:
    """The end is recorded in the one step that gives the child its end, which it then keeps."""
    recorded = Effect.RECORD_END in effects
    return after.has_end == (before.has_end or recorded) and not (recorded and before.has_end)


def reports_only_what_is_saved(before: State, event: Any, after: State, effects: Any) -> bool:
    """The parent hears of a child exactly when that child has left."""
    return (Effect.REPORT in effects) == isinstance(event, Leave)


def _works(state: State) -> bool:
    return state.phase is Phase.LIVE or state.phase is Phase.STOPPING


def works_from_start_to_stop(before: State, event: Any, after: State, effects: Any) -> bool:
    """A child runs once for each start, until it halts or finishes. A recall holds until then."""
    starts = isinstance(event, Start)
    works = starts or (_works(before) and not isinstance(event, Halt | Finish))
    asked = before.phase is Phase.STOPPING or isinstance(event, Recall)
    return (
        _works(after) == works
        and (after.phase is Phase.STOPPING) == (works and asked)
        and (Effect.RUN in effects) == starts
    )


def leaves_until_saved(before: State, event: Any, after: State, effects: Any) -> bool:
    """From a halt or an end until its records are saved, a child is leaving."""
    begins = isinstance(event, Halt) or Effect.RECORD_END in effects
    goes_on = before.phase is Phase.LEAVING and not isinstance(event, Leave)
    return (after.phase is Phase.LEAVING) == (begins or goes_on)


def comes_back_for_cause(before: State, event: Any, after: State, effects: Any) -> bool:
    """An open child is due to start again if it stopped for its parent, or has been roused."""
    if after.phase is Phase.LEAVING and not after.has_end:
        return after.recalled == (before.recalled or before.phase is Phase.STOPPING)
    if after.phase is Phase.DORMANT or after.phase is Phase.STOPPED:
        return (after.phase is Phase.DORMANT) == (before.recalled or isinstance(event, Rouse))
    return True


def no_cancel_is_lost(before: State, event: Any, after: State, effects: Any) -> bool:
    """A cancel reaches a child at work, ends an idle one, and is too late for an ended one."""
    cancels = isinstance(event, Cancel)
    ends = isinstance(event, Finish) or (cancels and not _works(before) and not before.has_end)
    return (
        (Effect.REQUEST in effects) == (cancels and _works(before))
        and (Effect.TOO_LATE in effects) == (cancels and before.phase is Phase.ENDED)
        and (Effect.RECORD_END in effects) == ends
        and len(effects) <= 1
    )


def takes_what_fits_its_life(state: State, event: Any) -> bool:
    """Only a child at rest starts, and only one at work stops. A cancel may come at any time."""
    if isinstance(event, Cancel):
        return True
    if _works(state):
        return isinstance(event, Recall | Halt | Finish)
    if state.phase is Phase.LEAVING:
        return isinstance(event, Recall | Rouse | Leave)
    return not state.has_end and isinstance(event, Start | Rouse)


def reports_its_state(state: State) -> bool:
    """The report has each field as it is."""
    return observe(state) == state._asdict()


MACHINE = Machine(
    "child",
    Chart,
    State(),
    (Start, Recall, Halt, Finish, Cancel, Leave, Rouse),
    (
        Invariant("T3", only_a_leaving_child_is_in_between),
        StepInvariant("T5", ends_once),
        StepInvariant("T6", reports_only_what_is_saved),
        StepInvariant("T6", works_from_start_to_stop),
        StepInvariant("T6", leaves_until_saved),
        StepInvariant("T3", comes_back_for_cause),
        StepInvariant("T5", no_cancel_is_lost),
        Legality("T6", takes_what_fits_its_life),
        Observation("T3", reports_its_state),
    ),
)
initial = MACHINE.initial
step = MACHINE.step
