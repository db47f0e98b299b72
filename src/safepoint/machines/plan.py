"""Plan mode (R3, R4): the model may only look until a person approves its plan.

The model's events are never illegal. One that does not fit has the effect `REFUSE`, and changes
nothing.
"""

from enum import StrEnum
from typing import Any, NamedTuple

from statemachine import State as Place
from statemachine import StateChart

from safepoint.machines._chart import Legality, Machine, Observation, StepInvariant, stay

__all__ = [
    "Approve",
    "Effect",
    "Enter",
    "Move",
    "Phase",
    "Reject",
    "Submit",
    "initial",
    "observe",
    "step",
]


class Phase(StrEnum):
    OFF = "off"
    EXPLORING = "exploring"
    DESIGNING = "designing"
    REVIEWING = "reviewing"
    FINALIZING = "finalizing"
    AWAITING_APPROVAL = "awaiting_approval"


WORKING = (Phase.EXPLORING, Phase.DESIGNING, Phase.REVIEWING, Phase.FINALIZING)


class State(NamedTuple):
    phase: Phase = Phase.OFF


class Enter(NamedTuple):
    """The model or the host turns plan mode on."""


class Move(NamedTuple):
    """The model skips ahead or goes back."""

    to: Phase


class Submit(NamedTuple):
    """The model hands in a plan."""

    blank: bool = False


class Approve(NamedTuple):
    """A person accepts the plan."""


class Reject(NamedTuple):
    """A person refuses the plan, or moves on without answering."""


class Effect(StrEnum):
    REFUSE = "refuse"
    ASK = "ask"


def to_exploring(state: State, event: Move) -> bool:
    return event.to is Phase.EXPLORING


def to_designing(state: State, event: Move) -> bool:
    return event.to is Phase.DESIGNING


def to_reviewing(state: State, event: Move) -> bool:
    return event.to is Phase.REVIEWING


def to_finalizing(state: State, event: Move) -> bool:
    return event.to is Phase.FINALIZING


def is_blank(state: State, event: Submit) -> bool:
    return event.blank


def refuse(state: State, event: Any) -> tuple[State, tuple[Effect]]:
    return state, (Effect.REFUSE,)


def ask(state: State, event: Submit) -> tuple[State, tuple[Effect]]:
    return state, (Effect.ASK,)


class Chart(StateChart[Any]):
    off = Place(value=Phase.OFF, initial=True)
    exploring = Place(value=Phase.EXPLORING)
    designing = Place(value=Phase.DESIGNING)
    reviewing = Place(value=Phase.REVIEWING)
    finalizing = Place(value=Phase.FINALIZING)
    awaiting_approval = Place(value=Phase.AWAITING_APPROVAL)

    enter = off.to(exploring) | stay(
        exploring, designing, reviewing, finalizing, awaiting_approval, on=refuse
    )
    move = (
        exploring.from_(exploring, designing, reviewing, finalizing, cond=to_exploring)
        | designing.from_(exploring, designing, reviewing, finalizing, cond=to_designing)
        | reviewing.from_(exploring, designing, reviewing, finalizing, cond=to_reviewing)
        | finalizing.from_(exploring, designing, reviewing, finalizing, cond=to_finalizing)
        | stay(off, exploring, designing, reviewing, finalizing, awaiting_approval, on=refuse)
    )
    submit = awaiting_approval.from_(
        exploring, designing, reviewing, finalizing, unless=is_blank, on=ask
    ) | stay(off, exploring, designing, reviewing, finalizing, awaiting_approval, on=refuse)
    approve = awaiting_approval.to(off)
    reject = awaiting_approval.to(designing)


def gates(state: State, harmless: bool) -> bool:
    """Whether a call is refused. Read-only tools, built-in ones and sub-agents are harmless."""
    return not harmless and state.phase is not Phase.OFF


def observe(state: State) -> dict[str, Any]:
    """The observable fields, as JSON."""
    return {"phase": state.phase.value}


def only_approval_opens_the_gate(before: State, event: Any, after: State, effects: Any) -> bool:
    """Plan mode ends when a submitted plan is approved, and only then."""
    ended = before.phase is not Phase.OFF and after.phase is Phase.OFF
    return ended == (isinstance(event, Approve) and before.phase is Phase.AWAITING_APPROVAL)


def a_real_plan_asks(before: State, event: Any, after: State, effects: Any) -> bool:
    """A person is asked exactly when a plan that is not blank starts to await approval."""
    submitted = isinstance(event, Submit) and not event.blank and before.phase in WORKING
    entered = after.phase is Phase.AWAITING_APPROVAL and before.phase is not after.phase
    return entered == submitted and (Effect.ASK in effects) == submitted


def refusals_change_nothing(before: State, event: Any, after: State, effects: Any) -> bool:
    """An event is refused exactly if it does not fit the phase, which then stays as it was."""
    if isinstance(event, Move):
        fits = before.phase in WORKING and event.to in WORKING
    elif isinstance(event, Submit):
        fits = before.phase in WORKING and not event.blank
    else:
        fits = not isinstance(event, Enter) or before.phase is Phase.OFF
    return len(effects) <= 1 and (Effect.REFUSE in effects) != fits and (fits or after == before)


def goes_where_it_is_sent(before: State, event: Any, after: State, effects: Any) -> bool:
    """Planning begins with exploring, moves to the phase named, and designs again after a no."""
    if Effect.REFUSE in effects:
        return True
    return (
        (not isinstance(event, Enter) or after.phase is Phase.EXPLORING)
        and (not isinstance(event, Move) or after.phase is event.to)
        and (not isinstance(event, Reject) or after.phase is Phase.DESIGNING)
    )


def only_a_waiting_plan_is_answered(state: State, event: Any) -> bool:
    """The model's events are always legal, and a person's answer only while a plan awaits one."""
    return not isinstance(event, Approve | Reject) or state.phase is Phase.AWAITING_APPROVAL


def gate_is_shut_while_planning(state: State) -> bool:
    """A harmless call always passes, and any other only when plan mode is off."""
    planning = state.phase in WORKING or state.phase is Phase.AWAITING_APPROVAL
    return not gates(state, harmless=True) and gates(state, harmless=False) == planning


def reports_its_state(state: State) -> bool:
    """The report has the phase as it is."""
    return observe(state) == state._asdict()


MACHINE = Machine(
    "plan",
    Chart,
    State(),
    (Enter, Move, Submit, Approve, Reject),
    (
        StepInvariant("R4", only_approval_opens_the_gate),
        StepInvariant("R3", a_real_plan_asks),
        StepInvariant("R3", refusals_change_nothing),
        StepInvariant("R3", goes_where_it_is_sent),
        Legality("R3", only_a_waiting_plan_is_answered),
        Observation("R4", gate_is_shut_while_planning),
        Observation("R3", reports_its_state),
    ),
)
initial = MACHINE.initial
step = MACHINE.step
